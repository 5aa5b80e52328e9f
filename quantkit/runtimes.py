"""One record per runtime. The kernels are built from these; docs/runtimes.md has the evidence."""

from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from quantkit.chips import CHIPS, Chip, find_chip
from quantkit.element_types import element_type
from quantkit.errors import check_choice


class Scaling(StrEnum):
    """How a real value `x` is divided by the scale `s`."""

    DIVIDE = auto()  # x / s
    DIVIDE_IN_FLOAT16 = auto()  # x / s, rounded to float16
    RECIPROCAL = auto()  # x * (1 / s)
    FUSED = auto()  # fma(x, 1 / s, z), with one rounding


class ZeroPoint(StrEnum):
    """When the zero point `z` is added."""

    BEFORE = auto()  # added in float32, before rounding
    AFTER = auto()  # added to the rounded integer


class FloatRounding(StrEnum):
    """How the scaled value `t` becomes a whole number."""

    AWAY = auto()  # to nearest, ties away from zero
    EVEN = auto()  # to nearest, ties to even
    ADD_HALF = auto()  # trunc(t + copysign(0.5, t)) in float32, so 0.49999997 becomes 1
    ADD_HALF_EVEN = auto()  # the same, but exact ties go to even
    TRUNCATE = auto()


class NanCode(StrEnum):
    """The code that NaN gets."""

    ZERO = auto()
    ZERO_POINT = auto()
    LOWEST = auto()
    HIGHEST = auto()


class Float16(StrEnum):
    """How float16 is encoded and decoded."""

    IEEE = auto()
    FINITE = auto()  # rounds to nearest; no subnormal, infinity or NaN in either direction
    TRUNCATED = auto()  # encodes by truncation, with no subnormal, infinity or NaN; decodes as IEEE


class Float8(StrEnum):
    """Whose way it is with NaN, and with values that overflow an 8-bit float and do not saturate."""

    ML_DTYPES = auto()
    TORCH = auto()  # a NaN in float8_e5m2 has every mantissa bit set, not only the first
    ONNX_RUNTIME = auto()  # as torch, and the first values past the largest are special: see docs/types.md


class Rule(NamedTuple):
    """How a real value becomes an integer code. Every rule saturates."""

    scaling: Scaling
    zero_point: ZeroPoint
    rounding: FloatRounding
    nan: NanCode


class Runtime(NamedTuple):
    """What one runtime computes."""

    rule: Rule
    float16: Float16 = Float16.IEEE
    rule_for_32_bits: Rule | None = None
    #: Its encoder reads an int8 zero point as if it were a uint8.
    int8_zero_point_is_unsigned: bool = False
    #: Its column of the operator table, a module in `ops/columns`. None if it only converts tensors.
    operators: str | None = None
    #: How its operators round when they scale an integer by a TFLite multiplier.
    rounding: str = "double"
    #: Whether `requantize` uses its QUANTIZE operator between integer types. If not, it goes through float32.
    requantizes_integers: bool = False
    #: Where tensors with a scale for each channel have a kernel of their own, that kernel's rule.
    rule_per_axis: Rule | None = None
    #: The fewest channels that go to that kernel. A .tflite file cannot tell one channel from no axis.
    fewest_channels: int = 1
    #: The 8-bit floats in which too large a value becomes infinity or NaN. The others saturate.
    overflowing_floats: tuple[str, ...] = ()
    float8: Float8 = Float8.ML_DTYPES
    #: Its rule when both the values and the scales of blocks are float16, if it has one for that.
    rule_for_float16: Rule | None = None
    #: The Vivante NPU whose operators it computes.
    chip: Chip | None = None

    @property
    def npu(self) -> Chip:
        """The `chip` of a runtime that must have one."""
        assert self.chip is not None
        return self.chip

    def rule_for(self, dtype: str, channels: int = 0) -> Rule:
        """The rule for codes of the named type. `channels` is 0 if the encoding has no axis."""
        if self.rule_for_32_bits and element_type(dtype).bits == 32:
            return self.rule_for_32_bits
        return self.rule_per_axis if self.rule_per_axis and channels >= self.fewest_channels else self.rule

    def zero_point_mask(self, dtype: str) -> int:
        """The bits of the zero point that the encoder reads."""
        return 0xFF if self.int8_zero_point_is_unsigned and dtype == "int8" else -1


_VNN = Runtime(Rule(Scaling.DIVIDE, ZeroPoint.BEFORE, FloatRounding.AWAY, NanCode.ZERO), Float16.FINITE)
_TFLITE_RULE = Rule(Scaling.DIVIDE, ZeroPoint.AFTER, FloatRounding.AWAY, NanCode.ZERO_POINT)

RUNTIMES = MappingProxyType(
    {
        "vnn": _VNN,
        "nbg-benchmark": _VNN._replace(int8_zero_point_is_unsigned=True),
        "ovxlib": Runtime(
            Rule(Scaling.DIVIDE, ZeroPoint.AFTER, FloatRounding.ADD_HALF_EVEN, NanCode.ZERO),
            Float16.TRUNCATED,
        ),
        "vx-delegate": Runtime(Rule(Scaling.DIVIDE, ZeroPoint.BEFORE, FloatRounding.AWAY, NanCode.HIGHEST)),
        "tflite": Runtime(
            _TFLITE_RULE,
            operators="tflite",
            requantizes_integers=True,
        ),
        "xnnpack": Runtime(
            Rule(Scaling.RECIPROCAL, ZeroPoint.AFTER, FloatRounding.EVEN, NanCode.ZERO_POINT),
            operators="xnnpack",
            requantizes_integers=True,
            rule_per_axis=_TFLITE_RULE,  # XNNPACK declines the node, and LiteRT's own kernel runs it
            fewest_channels=2,
        ),
        "onnx": Runtime(
            Rule(Scaling.DIVIDE, ZeroPoint.AFTER, FloatRounding.EVEN, NanCode.LOWEST),
            operators="onnx",
            float8=Float8.ONNX_RUNTIME,
            rule_for_float16=Rule(
                Scaling.DIVIDE_IN_FLOAT16, ZeroPoint.AFTER, FloatRounding.EVEN, NanCode.LOWEST
            ),
        ),
        "torch": Runtime(
            Rule(Scaling.FUSED, ZeroPoint.BEFORE, FloatRounding.EVEN, NanCode.HIGHEST),
            rule_for_32_bits=Rule(Scaling.RECIPROCAL, ZeroPoint.BEFORE, FloatRounding.EVEN, NanCode.LOWEST),
            rule_per_axis=Rule(Scaling.RECIPROCAL, ZeroPoint.BEFORE, FloatRounding.EVEN, NanCode.ZERO),
            overflowing_floats=("float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
            float8=Float8.TORCH,
        ),
        "acl": Runtime(Rule(Scaling.DIVIDE, ZeroPoint.AFTER, FloatRounding.ADD_HALF, NanCode.ZERO_POINT)),
    }
)

# A variant follows a colon, wherever a runtime is named.
VARIANTS = MappingProxyType(
    {
        "tflite:single": RUNTIMES["tflite"]._replace(operators="tflite_single", rounding="single"),
        "tflite:legacy": RUNTIMES["tflite"]._replace(operators="tflite_legacy"),
        "tflite:legacy:single": RUNTIMES["tflite"]._replace(
            operators="tflite_legacy_single", rounding="single"
        ),
        # The host converts between real values and codes, just as it does around a compiled network.
        **{chip.runtime: _VNN._replace(operators="vivante", chip=chip) for chip in CHIPS.values()},
    }
)
_BY_NAME = {**RUNTIMES, **VARIANTS}

# How TFLite rounds when it scales an integer: twice, or once in TFLITE_SINGLE_ROUNDING builds.
MULTIPLIER_ROUNDINGS = ("double", "single")

# An unquantized cast is the same under every runtime: this rule, with scale 1 and zero point 0.
CAST = Rule(Scaling.RECIPROCAL, ZeroPoint.AFTER, FloatRounding.TRUNCATE, NanCode.ZERO_POINT)


def find_runtime(name: str, rounding: str = "double") -> Runtime:
    """The record of the named runtime. With "single" `rounding`, `tflite` means `tflite:single`."""
    if isinstance(name, str) and name.partition(":")[0] == "vivante":
        name = find_chip(name.partition(":")[2]).runtime
    check_choice("runtime", name, _BY_NAME)
    check_choice("rounding", rounding, MULTIPLIER_ROUNDINGS)
    return _BY_NAME.get(f"{name}:{rounding}", _BY_NAME[name])
