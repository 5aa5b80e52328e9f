"""Noticing that the emulator's threads will wait for one another for ever, as after damage to its memory.

No time limit would serve, since a large network takes it many minutes. But it is busy all that while.
"""

from collections import deque
from pathlib import Path

from quantkit.npu.errors import DriverTimeoutError

LOOK_INTERVAL = 1.0  # seconds
_LOOKS = 5
_IDLE_TICKS = 2  # of the kernel's clock: what threads that only poll may use in that time


class DeadlockWatch:
    """Looks at a process every `LOOK_INTERVAL`, while it owes an answer."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}")
        self._ticks: deque[int] = deque(maxlen=_LOOKS)

    def look(self) -> None:
        """Raises if it has slept through the last several looks."""
        try:
            states = {_status(thread)[0] for thread in (self._folder / "task").iterdir()}
            self._ticks.append(sum(map(int, _status(self._folder)[11:13])))  # user and system time
        except OSError:  # a thread has just ended
            states = set()
        if states != {"S"}:  # one that waits for a core or a disk, or was stopped, has another letter
            self._ticks.clear()
        elif len(self._ticks) == _LOOKS and self._ticks[-1] - self._ticks[0] <= _IDLE_TICKS:
            raise DriverTimeoutError("the emulator has deadlocked: all its threads sleep, and none answers")


def _status(folder: Path) -> list[str]:
    """The fields after the program's name, which may itself hold spaces and brackets."""
    return (folder / "stat").read_bytes().rpartition(b")")[2].decode().split()
