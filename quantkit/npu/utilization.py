"""How much of an NPU's multiply-accumulate capacity a run used."""

from pathlib import Path

CLOCK_FILE = Path("/sys/kernel/debug/gc/clk")
#: Multiply-accumulates a cycle of the STM32MP2's NPU, which nbg-benchmark assumes.
DEFAULT_MACS_PER_CYCLE = 768


def read_clock() -> int | None:
    """The NPU's clock in Hz, from a first line such as "gpu0 mc clock: 800000000 HZ."; None if unknown."""
    try:
        clock = int(CLOCK_FILE.read_bytes().partition(b"\n")[0].split()[3])
    except (OSError, IndexError, ValueError):
        return None
    return clock if clock > 0 else None


def mac_utilization(million_macs: float, seconds: float, clock: float, macs_per_cycle: int) -> float:
    """The share, from 0 to 1, of the cycles' multiply-accumulates that the network needed."""
    return million_macs * 1e6 / (macs_per_cycle * clock * seconds)
