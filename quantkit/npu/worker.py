"""The driver in a process of its own.

The emulator serves one target a process, and aborts on some networks. Hardware takes the same path.
"""

import logging
import math
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any

import quantkit_openvx as vx
from quantkit.npu import deadlock
from quantkit.npu.errors import DriverCrashError, DriverError, DriverTimeoutError
from quantkit_openvx.driver import SAFE_FOR_IMAGES, VARIABLE

log = logging.getLogger("quantkit.npu")


def honour_vnn_debug() -> None:
    """With VNN_DEBUG=1, as in the vendor's tools, show this package's log even if nobody has set one up."""
    if os.environ.get("VNN_DEBUG", "0") not in ("", "0"):
        log.setLevel(logging.DEBUG)
        if not log.hasHandlers():
            log.addHandler(logging.StreamHandler())


def find_driver() -> vx.Driver:
    """The driver that networks run on, or an error that says how to get one."""
    try:
        return vx.find_driver()
    except vx.DriverError as error:
        raise DriverError(str(error)) from None


def describe_driver(driver: vx.Driver) -> str:
    """Load the driver, and return the name and version that it reports."""
    worker = Worker(driver)
    try:
        return worker.call("start", None)[0]
    finally:
        worker.close()


class Worker:
    """A running `_server.Session`. It ends when it is closed or collected, or when this process does."""

    def __init__(self, driver: vx.Driver, patience: float | None = None, *, has_images: bool = False) -> None:
        """`patience` is the most seconds that an answer may take.

        `has_images` says that the network to be loaded has an image among its parameters.
        """
        scratch = tempfile.mkdtemp(prefix="quantkit-npu-")  # its working folder, for what a driver dumps
        self._output = Path(scratch, "driver.log")
        self._logged, self._is_emulated = 0, driver.emulated
        self._parent = os.getpid()
        self._connection, theirs = socket.socketpair()
        self._connection.settimeout(patience)  # whatever socket.setdefaulttimeout was given
        arguments = Path(__file__).with_name("_server.py"), theirs.fileno(), self._parent, scratch
        with theirs, self._output.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=_environment(driver, has_images),
                start_new_session=True,  # Ctrl-C in a notebook or a prompt must spare idle networks
            )
        resources = self._parent, self._process, scratch, self._connection
        self.close = weakref.finalize(self, _stop, *resources)

    @property
    def usable(self) -> bool:
        """False once it has ended, and in a forked copy of its parent."""
        return self.close.alive and self._parent == os.getpid() and self._process.poll() is None

    def call(self, method: str, *arguments: object) -> Any:
        """Have the session do something, and wait for its answer."""
        if not self.close.alive:
            raise DriverError("the driver's process was closed")
        try:
            request = pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)
            self._connection.sendall(request, socket.MSG_NOSIGNAL)
            succeeded, answer = self._reply()
        except (EOFError, ConnectionError):
            error = DriverCrashError(_describe_end(self._process.wait(), self._new_output()))
            self.close()
            raise error from None
        except TimeoutError:
            seconds = self._connection.gettimeout()
            self.close()
            raise DriverTimeoutError(f"the driver gave no answer in {seconds:g} seconds") from None
        except BaseException:
            self.close()  # after Ctrl-C, the next request would get this one's answer
            raise
        if not succeeded:
            raise DriverError(answer + _last_words(self._new_output()))
        if log.isEnabledFor(logging.DEBUG):
            self._new_output()
        return answer

    def _watch_until_reply(self) -> None:
        """Only for the emulator: a board's driver sleeps whenever its NPU works."""
        watch, waiting = deadlock.DeadlockWatch(self._process.pid), select.poll()
        waiting.register(self._connection, select.POLLIN)
        deadline = time.monotonic() + (self._connection.gettimeout() or math.inf)
        while not waiting.poll(1000 * max(0, min(deadlock.LOOK_INTERVAL, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise TimeoutError
            watch.look()

    def _reply(self) -> Any:
        if self._is_emulated:
            self._watch_until_reply()
        # Not through a buffered file, whose lock a forked child would inherit from a waiting thread.
        return pickle.loads(self._receive(int.from_bytes(self._receive(8), "little")))

    def _receive(self, size: int) -> bytearray:
        received = bytearray(size)
        rest = memoryview(received)
        while rest:
            if not (count := self._connection.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return received

    def _new_output(self) -> list[str]:
        """The lines that the driver has printed since this was last asked. They are logged too."""
        try:
            with self._output.open("rb") as file:
                file.seek(self._logged)
                printed = file.read()
        except FileNotFoundError:  # temporary folders get swept under long-lived programs
            return []
        self._logged += len(printed)
        lines = [line.strip() for line in printed.decode(errors="replace").splitlines() if line.strip()]
        for line in lines:
            log.debug("driver: %r", line)
        return lines


def _environment(driver: vx.Driver, has_images: bool) -> dict[str, str]:
    settings = {
        VARIABLE: str(driver.library),
        "PYTHONPATH": os.pathsep.join(str(entry) or "." for entry in sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        **(SAFE_FOR_IMAGES if has_images else {}),
    }
    if driver.origin == "variable":  # an SDK as the vendor ships it finds its libraries no other way
        folders = str(driver.library.parent), os.environ.get("LD_LIBRARY_PATH")
        settings["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return {**os.environ, **settings}


def _stop(parent: int, process: subprocess.Popen[bytes], scratch: str, connection: socket.socket) -> None:
    if os.getpid() == parent:
        process.kill()
        process.wait()
        shutil.rmtree(scratch, ignore_errors=True)
    connection.close()


def _describe_end(status: int, output: list[str]) -> str:
    if status >= 0:
        return f"the driver's process ended with status {status}{_last_words(output)}"
    verb = {signal.SIGABRT: "aborted", signal.SIGKILL: "was killed, perhaps for lack of memory"}
    cause = verb.get(signal.Signals(-status), f"crashed with {signal.Signals(-status).name}")
    return f"the driver {cause}{_last_words(output)}"


def _last_words(output: list[str]) -> str:
    telling = [line for line in output if "assert" in line.lower()] or output
    return f" ({telling[-1][:200]})" if telling else ""
