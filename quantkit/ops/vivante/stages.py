"""How a Vivante NPU turns a convolution's sums into codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.ops.output_stage import FloatStage

# With a multiplier this large, every sum that float32 cannot hold saturates an 8-bit output.
_SATURATES_LARGE_SUMS = 2.0**-15


def leading_bits(values: Any, bits: int) -> np.ndarray:
    """Floats with all but their first `bits` significant bits cut off."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.trunc(np.ldexp(fractions, bits)), exponents - bits)


@dataclass(frozen=True, kw_only=True, eq=False)
class EngineStage(FloatStage):
    """The convolution engine's: the exact product of the sum and a float32, rounded once, ties to even."""

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        # The product has up to 55 bits, which float64 could round onto a tie. Beyond these limits of the
        # shift, a result is zero or saturates whatever the shift is.
        fractions, exponents = np.frexp(self.multiplier.astype(np.float64))
        product, shift = sums * (fractions * 2**24).astype(np.int64), np.clip(24 - exponents, 1, 57)
        return product + (np.int64(1) << shift - 1) - 1 + (product >> shift & 1) >> shift

    def formula(self) -> tuple[str, list[Any]]:
        in_float32 = self.dtype.itemsize == 1 and np.min(self.multiplier) >= _SATURATES_LARGE_SUMS
        return "exact_for_small_sums" if in_float32 else "exact", super().formula()[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class ShaderStage(FloatStage):
    """The shader cores': `float32(sum) * multiplier + zero_point`, step by step in float32, ties to even."""

    def scaled(self, sums: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            steps = sums.astype(np.float32) * self.multiplier.astype(np.float32)
        return np.rint(steps + np.float32(self.zero_point)) - self.zero_point

    def formula(self) -> tuple[str, list[Any]]:
        return "with_zero_point_in_float32", [*super().formula()[1], self.zero_point]
