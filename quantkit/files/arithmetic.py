"""A runtime's arithmetic on the elements of one file, with a warning where the default surprises."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from quantkit.convert import dequantize, quantize
from quantkit.encodings import Encoding, Plain
from quantkit.errors import Hint, warn
from quantkit.files.description import TensorDescription
from quantkit.files.reader import Reader

_IEEE_RUNTIME = "onnx"
_FLOAT16 = Plain("float16")


class Arithmetic:
    """Turns a file's codes into real values and back. Call `report` after the last of them.

    Unless the caller named a runtime, each result is also worked out as IEEE's float16 or the model's own
    runtime would have it, and `report` tells of any difference.
    """

    def __init__(self, reader: Reader, tensor: TensorDescription) -> None:
        self._name, self._tensor, self._is_ieee = reader.name, tensor, reader.is_ieee
        self._float16_differences = Counter[str]()
        self._rounding_differences = 0

    @property
    def decoding_runtime(self) -> str:
        """The runtime for the file's own elements. NumPy's float16, and its like, is IEEE's by definition."""
        return self._tensor.named_runtime or (_IEEE_RUNTIME if self._is_ieee else self._tensor.runtime)

    def decode(self, codes: np.ndarray, encoding: Encoding) -> np.ndarray:
        """The real values of the file's `codes`."""
        values = dequantize(codes, encoding, runtime=self.decoding_runtime)
        # The default on a device's bits may surprise, and so may a named runtime on IEEE's.
        if encoding == _FLOAT16 and self._is_ieee == (self._tensor.named_runtime is not None):
            ieee = dequantize(codes, encoding, runtime=_IEEE_RUNTIME)
            self._float16_differences["read"] += _count_unlike(values, ieee)
        return values

    def encode(self, codes_under: Callable[[str], np.ndarray], target: Encoding) -> np.ndarray:
        """Codes of `target`, from a function that computes them under the runtime that it is given."""
        codes = codes_under(self._tensor.runtime)
        if self._tensor.named_runtime is None:
            if target == _FLOAT16:
                self._float16_differences["written"] += _count_unlike(codes, codes_under(_IEEE_RUNTIME))
            elif self._tensor.models_runtime is not None and not isinstance(target, Plain):
                self._rounding_differences += _count_unlike(codes, codes_under(self._tensor.models_runtime))
        return codes

    def report(self) -> None:
        """Warn of the differences that were seen."""
        runtime, models_runtime = self._tensor.runtime, self._tensor.models_runtime
        for verb, count in self._float16_differences.items():
            _warn_of_float16(self._name, count, verb, runtime)
        if count := self._rounding_differences:
            warn(
                f"{self._name}: {_counted(count, 'code')} rounded as {runtime} does, and otherwise than the "
                "model's own runtime would; for that one's codes, give ",
                Hint("runtime", models_runtime),
            )


def check_float16(name: object, given: np.ndarray, result: np.ndarray, runtime: str) -> None:
    """Warn if `runtime` turned `given` into float16, or out of it, otherwise than IEEE does."""
    if result.dtype == np.float16:
        ieee, verb = quantize(given, _FLOAT16, runtime=_IEEE_RUNTIME), "written"
    else:
        ieee, verb = dequantize(given, _FLOAT16, runtime=_IEEE_RUNTIME), "read"
    _warn_of_float16(name, _count_unlike(result, ieee), verb, runtime)


def _warn_of_float16(name: object, count: int, verb: str, runtime: str) -> None:
    if count:
        warn(
            f"{name}: {_counted(count, 'float16 value')} {verb} as {runtime} does, with no subnormal, "
            "infinity or NaN, and not as IEEE does; for IEEE's, give ",
            Hint("runtime", _IEEE_RUNTIME),
        )


def _count_unlike(one: np.ndarray, other: np.ndarray) -> int:
    """Zeros of either sign are alike, and so are all NaNs."""
    with np.errstate(invalid="ignore"):
        return int(np.count_nonzero((one != other) & ((one == one) | (other == other))))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun} was" if count == 1 else f"{count} {noun}s were"
