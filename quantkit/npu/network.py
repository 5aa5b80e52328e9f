"""`Network`: a compiled network, ready to run."""

from __future__ import annotations

import os
import shlex
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np

from quantkit.chips import CHIPS
from quantkit.encodings import as_integer
from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.models import TensorInfo, read_model
from quantkit.models.values import check_real, decode, input_elements, stored_type
from quantkit.npu.description import describe
from quantkit.npu.errors import DriverCrashError, DriverError
from quantkit.npu.worker import Worker, find_driver, honour_vnn_debug, log
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    import quantkit_openvx as vx


@dataclass(frozen=True)
class Measurement:
    """What `Network.measure` found."""

    #: The last run's outputs.
    outputs: list[np.ndarray]
    #: The driver's time for each run, without conversions or copies.
    seconds: tuple[float, ...]
    #: The most bytes that the driver's process has had resident.
    peak_memory: int


class Network:
    """A compiled network (.nb) on the board's NPU, or on the vendor's emulator of the NPU it was built for.

    The driver runs in a process of its own, which ends with `close`, a `with` block, garbage collection or
    this program. If it crashes or is interrupted, the next run starts another. Threads take turns.

    Args:
        path: The network's file.
        runtime: Whose arithmetic converts between real values and codes. The network itself is the NPU's.

    Attributes:
        inputs, outputs: A `TensorInfo` for each, with `name`, `shape`, `dtype` and `encoding`.
        target: The id of the NPU that the network was built for.
        emulated: Whether it runs on the emulator, whose times say nothing of a board's.
        verify_seconds: How long the driver took to verify the graph.

    The driver can compile a small network itself. This one adds two tensors:

    >>> import quantkit_openvx as vx
    >>> graph = vx.Graph(context := vx.Context())
    >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(0.5, 100)) for _ in range(3))
    >>> node = graph.add(a, b, total)
    >>> size = Path("add.nb").write_bytes(graph.generate([a, b], [total]))
    >>> with qk.Network("add.nb") as network:
    ...     network.inputs[0].shape, network.inputs[0].dtype, hex(network.target)
    ((2,), 'uint8', '0xba')
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    verify_seconds: float

    def __init__(self, path: str | os.PathLike[str], *, runtime: str = "vnn") -> None:
        find_runtime(runtime)
        honour_vnn_debug()
        self._model = read_model(path, format="nb")
        self.path, self.runtime = Path(path), runtime
        self.name, self.target = self._model.name, self._model.target
        self._file = self.path.resolve()
        if not self._file.is_file():
            raise InvalidValueError(f"{path}: the driver cannot load a network from a pipe; save it first")
        self._signature = _signature(self._file)
        self._driver = find_driver()
        self.emulated = self._driver.emulated
        self._lock = threading.RLock()
        self._closed = False
        _open_networks.add(self)
        with self._explaining_failures():
            self._start()

    def run(self, *inputs: ArrayLike, raw: bool = False) -> list[np.ndarray]:
        """Run once, and return a list with an array for each output.

        Args:
            inputs: An array for each input, or one list of them. Each has the tensor's shape, or is flat.
            raw: False takes and gives real values. True takes and gives the codes themselves.

        >>> with qk.Network("add.nb") as network:
        ...     network.run([1.0, 2.0], [0.5, -4.0])[0].tolist()
        ...     network.run([102, 104], [101, 92], raw=True)[0].tolist()
        [1.5, -2.0]
        [103, 96]
        """
        return self._execute(inputs, raw, 1, None)[0]

    def measure(
        self,
        *inputs: ArrayLike,
        raw: bool = False,
        loops: int = 1,
        warmup: int = 0,
        progress: Callable[[int], object] | None = None,
    ) -> Measurement:
        """As `run`, but return a `Measurement`: the outputs, each run's time, and the driver's memory.

        Args:
            loops: How many runs are timed.
            warmup: How many untimed runs come before them.
            progress: Called now and then with the number of runs since its last call.

        >>> with qk.Network("add.nb") as network:
        ...     timing = network.measure([1.0, 2.0], [0.5, -4.0], loops=3, warmup=1)
        >>> len(timing.seconds), timing.outputs[0].tolist()
        (3, [1.5, -2.0])
        """
        if as_integer("loops", loops) < 1 or as_integer("warmup", warmup) < 0:
            raise InvalidValueError(
                f"loops must be at least 1 and warmup at least 0, not {loops} and {warmup}"
            )
        with self._lock:
            outputs, seconds = self._execute(inputs, raw, int(warmup + loops), progress)
            return Measurement(outputs, tuple(seconds[warmup:]), self._worker.call("peak_memory"))

    def close(self) -> None:
        """End the driver's process."""
        with self._lock:
            self._closed = True
            self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a Network cannot be copied or pickled; open its path again")

    def __repr__(self) -> str:
        return f"<{'closed ' * self._closed}Network {str(self.path)!r} for target 0x{self.target:X}>"

    def _start(self) -> None:
        kinds = {info.kind for info in (*self._model.inputs, *self._model.outputs)}
        worker = Worker(self._driver, has_images="image" in kinds)
        try:
            worker.call("start", self.target)
            parameters, self.verify_seconds = worker.call("load", str(self._file))
            self.inputs = self._describe(parameters, "input", self._model.inputs)
            self.outputs = self._describe(parameters, "output", self._model.outputs)
        except BaseException:
            worker.close()
            raise
        self._worker = worker

    def _describe(
        self, parameters: Sequence[vx.Parameter], side: str, listed: Sequence[TensorInfo]
    ) -> tuple[TensorInfo, ...]:
        """The driver's account of the inputs or outputs, with the names that only the file has."""
        specs = [parameter.spec for parameter in parameters if parameter.direction == side]
        if len(specs) != len(listed):
            raise DriverError(f"the driver finds {len(specs)} {side}s where the file lists {len(listed)}")
        for index, spec in enumerate(specs):
            log.debug("%s %d, %r: %s, %d bytes", side, index, listed[index].name, spec, spec.nbytes)
        return tuple(describe(spec, info.name) for spec, info in zip(specs, listed, strict=True))

    def _execute(
        self, inputs: Sequence[ArrayLike], raw: bool, loops: int, progress: Callable[[int], object] | None
    ) -> tuple[list[np.ndarray], list[float]]:
        elements = input_elements(self.path, self.inputs, inputs, self.runtime, raw=raw)
        for index, info in enumerate(() if raw else self.outputs):
            with self._naming(f"output {index}"):
                check_real(info)
        seconds: list[float] = []
        results = None
        with self._lock, self._explaining_failures():
            if self._closed:
                raise InvalidValueError(f"{self.path}: the network is closed")
            if not self._worker.usable:
                self._restart()
            while results is None:
                batch, results = self._worker.call("run", None if seconds else elements, loops - len(seconds))
                seconds += batch
                if progress:
                    progress(len(batch))
        outputs = []
        for info, result in zip(self.outputs, results, strict=True):
            codes = result.view(stored_type(info))
            outputs.append(codes if raw else decode(info, codes, self.runtime))
        return outputs, seconds

    def _restart(self) -> None:
        self._worker.close()
        if _signature(self._file) != self._signature:
            raise DriverError("the driver must load the file again, but it has changed; open it anew")
        self._start()

    @contextmanager
    def _naming(self, place: str) -> Iterator[None]:
        try:
            yield
        except (InvalidValueError, InvalidTypeError) as error:
            raise type(error)(f"{self.path}, {place}: {error}") from None

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except DriverError as error:
            crashed = self.emulated and isinstance(error, DriverCrashError)
            raise type(error)(
                f"{self.path}: ", error, self._way_round_the_emulator() if crashed else ""
            ) from None

    def _way_round_the_emulator(self) -> str:
        advice = f"\nThe vendor's emulator cannot run every network for target 0x{self.target:X}. "
        if (chip := CHIPS.get(self.target or 0)) is None:
            return advice + "Unless the file is damaged, try a board, or compile it for another target."
        source = self.path.with_suffix(".tflite")
        model = shlex.quote(str(source)) if source.is_file() else "MODEL.tflite"
        runtime = f"vivante:{chip.alias}" if chip.alias else chip.runtime
        return (
            f"{advice}For this NPU's output without it, run the model that the network was compiled from:"
            f"\n    quantkit run -m {model} -i INPUT --runtime {runtime}"
        )


_open_networks: weakref.WeakSet[Network] = weakref.WeakSet()


def _renew_locks() -> None:
    """A forked child has only the thread that forked, so a lock that another held would never be released."""
    for network in _open_networks:
        network._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def _signature(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
