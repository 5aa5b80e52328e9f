"""Output stages: how a convolution's sums become codes. Runtimes differ here, and nowhere else in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError, check_choice
from quantkit.kernels.matrix.packing import Stage
from quantkit.ops.multipliers import MAX_SHIFT, MIN_SHIFT, scaled_in_numpy
from quantkit.ops.plan import require_type
from quantkit.runtimes import MULTIPLIER_ROUNDINGS


@dataclass(frozen=True, kw_only=True, eq=False)
class OutputStage:
    """Scales each sum, adds the zero point, and limits the result. Channels are the last axis."""

    #: The type that sums wrap in.
    sums_dtype: ClassVar[str] = "int32"

    dtype: np.dtype[Any]
    zero_point: int
    activation_min: int
    activation_max: int
    #: One for all channels, or one for each.
    multiplier: np.ndarray

    def __post_init__(self) -> None:
        require_type(np.empty(0, self.dtype), "int8", "uint8", "int16", "uint16", what="its output")
        low, high = code_range(self.dtype)
        if not (low <= self.zero_point <= high and low <= self.activation_min <= self.activation_max <= high):
            raise InvalidValueError(f"its zero point and activation range must be codes of {self.dtype}")

    def __call__(self, sums: np.ndarray) -> np.ndarray:
        """The codes, in plain NumPy."""
        codes = self.scaled(sums.astype(self.sums_dtype)) + self.zero_point
        return np.clip(codes, self.activation_min, self.activation_max).astype(self.dtype)

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        """Whole numbers of steps from the zero point."""
        raise NotImplementedError

    def formula(self) -> tuple[str, list[Any]]:
        """The function in `kernels.matrix.stages` that equals `scaled`, and its int32 arguments."""
        raise NotImplementedError

    def for_kernel(self) -> Stage:
        limits = self.zero_point, self.activation_min, self.activation_max
        return Stage(*self.formula(), self.sums_dtype, self.dtype.name, *limits)


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedPointStage(OutputStage):
    """TFLite's: `sum * multiplier * 2**(shift - 31)`, with double or single rounding."""

    shift: np.ndarray
    rounding: str = "double"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rounding", self.rounding, MULTIPLIER_ROUNDINGS)
        if (
            not MIN_SHIFT <= np.min(self.shift) <= np.max(self.shift) <= MAX_SHIFT
            or np.min(self.multiplier) < 0
        ):
            raise InvalidValueError(f"its scales give a multiplier of 2^{MAX_SHIFT} or more, which overflows")

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        if self.rounding == "single":
            return scaled_in_numpy(sums, self.multiplier, self.shift, "single")
        shifted = sums << np.maximum(self.shift, 0).astype(np.int32)  # in int32, where it may wrap
        return scaled_in_numpy(shifted, self.multiplier, np.minimum(self.shift, 0), "double")

    def formula(self) -> tuple[str, list[Any]]:
        shift = np.where(self.multiplier == 0, -1, self.shift)  # a dead channel has 0 for both
        if shift.max() < 0:
            is_rectified = self.rounding == "double" and self.activation_min >= self.zero_point
            return f"{self.rounding}_rounding" + "_rectified" * is_rectified, [self.multiplier, shift]
        if self.rounding == "single":
            return "any_shift", [self.multiplier, 0, 31 - shift, 0]
        nudge = np.where(shift < 0, 1 << 30, 0)
        return "any_shift", [self.multiplier, np.maximum(shift, 0), 31 - np.minimum(shift, 0), nudge]


@dataclass(frozen=True, kw_only=True, eq=False)
class WideFixedPointStage(FixedPointStage):
    """TFLite's for int16 codes with 64-bit sums: a multiplier of 15 bits, and one rounding."""

    sums_dtype: ClassVar[str] = "int64"

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.max(self.shift) > 14:
            raise InvalidValueError("its scales give a multiplier of 2^14 or more, which overflows")

    def _short_multiplier(self) -> np.ndarray:
        return np.minimum(self.multiplier.astype(np.int64) + (1 << 15) >> 16, 0x7FFF)

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        return (sums * self._short_multiplier() >> 14 - self.shift) + 1 >> 1

    def formula(self) -> tuple[str, list[Any]]:
        return "any_shift", [self._short_multiplier(), 0, 15 - self.shift, 0]


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatStage(OutputStage):
    """XNNPACK's and ONNX Runtime's: `float32(sum) * multiplier` in float32, with ties to even."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.all(np.isfinite(self.multiplier)):
            raise InvalidValueError("its scales give a multiplier that is beyond float32")

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.rint(sums.astype(np.float32) * self.multiplier.astype(np.float32))

    def formula(self) -> tuple[str, list[Any]]:
        return "in_float32", [np.asarray(self.multiplier, np.float32).view(np.int32)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Float64Stage(OutputStage):
    """That of LiteRT's reference dense layer: `sum * multiplier` in float64, with ties away from zero."""

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        steps = sums * self.multiplier
        return np.trunc(steps) + np.trunc(2 * np.fmod(steps, 1))

    def formula(self) -> tuple[str, list[Any]]:
        bits = np.asarray(self.multiplier, np.float64).view(np.int64)
        return "in_float64", [bits.astype(np.int32), bits >> 32]


@dataclass(frozen=True, kw_only=True, eq=False)
class WideFloat64Stage(Float64Stage):
    """The same for int16 codes with 64-bit sums."""

    sums_dtype: ClassVar[str] = "int64"
