"""One record per runtime. The kernels are built from these; docs/runtimes.md has the evidence."""

from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from quantkit.element_types import element_type
from quantkit.errors import check_choice


class Scaling(StrEnum):
    DIVIDE = auto()  # x / s
    RECIPROCAL = auto()  # x * (1 / s)
    FUSED = auto()  # fma(x, 1 / s, z), with one rounding


class ZeroPoint(StrEnum):
    BEFORE = auto()  # added in float32, before rounding
    AFTER = auto()  # added to the rounded integer


class Rounding(StrEnum):
    AWAY = auto()  # to nearest, ties away from zero
    EVEN = auto()  # to nearest, ties to even
    ADD_HALF = auto()  # trunc(t + copysign(0.5, t)) in float32, so 0.49999997 becomes 1
    ADD_HALF_EVEN = auto()  # the same, but exact ties go to even
    TRUNCATE = auto()


class NanCode(StrEnum):
    ZERO = auto()
    ZERO_POINT = auto()
    LOWEST = auto()
    HIGHEST = auto()


class Float16(StrEnum):
    IEEE = auto()
    FINITE = auto()  # rounds to nearest; no subnormal, infinity or NaN in either direction
    TRUNCATED = auto()  # encodes by truncation, with no subnormal, infinity or NaN; decodes as IEEE


class Rule(NamedTuple):
    """How a real value becomes an integer code. Every rule saturates."""

    scaling: Scaling
    zero_point: ZeroPoint
    rounding: Rounding
    nan: NanCode


class Runtime(NamedTuple):
    """What one runtime computes."""

    rule: Rule
    float16: Float16 = Float16.IEEE
    rule_for_32_bits: Rule | None = None
    int8_zero_point_is_unsigned: bool = False
    has_integer_operators: bool = False  # its own requantize, add, sub and mul

    def rule_for(self, dtype: str) -> Rule:
        """The rule for codes of the named type."""
        return (self.rule_for_32_bits or self.rule) if element_type(dtype).bits == 32 else self.rule

    def zero_point_mask(self, dtype: str) -> int:
        """The bits of the zero point that the encoder reads."""
        return 0xFF if self.int8_zero_point_is_unsigned and dtype == "int8" else -1


_VNN = Runtime(Rule(Scaling.DIVIDE, ZeroPoint.BEFORE, Rounding.AWAY, NanCode.ZERO), Float16.FINITE)

RUNTIMES = MappingProxyType(
    {
        "vnn": _VNN,
        "nbg-benchmark": _VNN._replace(int8_zero_point_is_unsigned=True),
        "ovxlib": Runtime(
            Rule(Scaling.DIVIDE, ZeroPoint.AFTER, Rounding.ADD_HALF_EVEN, NanCode.ZERO), Float16.TRUNCATED
        ),
        "vx-delegate": Runtime(Rule(Scaling.DIVIDE, ZeroPoint.BEFORE, Rounding.AWAY, NanCode.HIGHEST)),
        "tflite": Runtime(
            Rule(Scaling.DIVIDE, ZeroPoint.AFTER, Rounding.AWAY, NanCode.ZERO_POINT),
            has_integer_operators=True,
        ),
        "xnnpack": Runtime(
            Rule(Scaling.RECIPROCAL, ZeroPoint.AFTER, Rounding.EVEN, NanCode.ZERO_POINT),
            has_integer_operators=True,
        ),
        "onnx": Runtime(Rule(Scaling.DIVIDE, ZeroPoint.AFTER, Rounding.EVEN, NanCode.LOWEST)),
        "torch": Runtime(
            Rule(Scaling.FUSED, ZeroPoint.BEFORE, Rounding.EVEN, NanCode.HIGHEST),
            rule_for_32_bits=Rule(Scaling.RECIPROCAL, ZeroPoint.BEFORE, Rounding.EVEN, NanCode.LOWEST),
        ),
        "acl": Runtime(Rule(Scaling.DIVIDE, ZeroPoint.AFTER, Rounding.ADD_HALF, NanCode.ZERO_POINT)),
    }
)

# How TFLite rounds when it scales an integer: twice, or once in TFLITE_SINGLE_ROUNDING builds.
ROUNDINGS = ("double", "single")

# An unquantized cast is the same under every runtime: this rule, with scale 1 and zero point 0.
CAST = Rule(Scaling.RECIPROCAL, ZeroPoint.AFTER, Rounding.TRUNCATE, NanCode.ZERO_POINT)


def find_runtime(name: str) -> Runtime:
    """The record of the named runtime."""
    check_choice("runtime", name, RUNTIMES)
    return RUNTIMES[name]
