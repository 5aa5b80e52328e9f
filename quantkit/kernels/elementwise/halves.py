"""float16 and bfloat16. Codes travel as their uint16 bits."""

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import HAS_FLOAT16
from quantkit.kernels.elementwise.loop import elementwise
from quantkit.kernels.elementwise.rows import Access
from quantkit.runtimes import Float16

_SMALLEST_NORMAL, _LARGEST = 2.0**-14, 65504.0
_DROPPED_BITS = 13  # float32 has 23 mantissa bits and float16 has 10
_REBIAS = (127 - 15) << 23  # the difference of their exponents' biases, where float32 has its exponent


def _shifted_to_even(bits: Lanes, shift: int) -> Lanes:
    """`bits / 2**shift`, rounded to nearest with ties to even."""
    return (bits + ((bits >> shift) & 1) + ((1 << shift - 1) - 1)) >> shift


def _ieee_bits(x: Lanes) -> Lanes:
    if HAS_FLOAT16:
        return x.astype("float16").view("uint16")
    size = abs(x)
    bits = size.view("uint32")
    normal = _shifted_to_even(bits - _REBIAS, _DROPPED_BITS).at_most(0x7C00)
    # In float32 the last bit of 0.5 is worth 2**-24, one step of a subnormal float16. So adding 0.5 rounds
    # to whole steps, and leaves their number in the low bits.
    subnormal = (size + 0.5).view("uint32") - x.like(0.5).view("uint32")
    nan = ((bits >> _DROPPED_BITS) & 0x3FF) | 0x7E00
    magnitude = x.is_nan().select(nan, (size < _SMALLEST_NORMAL).select(subnormal, normal))
    return (magnitude | ((x.view("uint32") >> 16) & 0x8000)).astype("uint16")


def encode_float16(style: Float16, x: Lanes) -> Lanes:
    if style is Float16.IEEE:
        return _ieee_bits(x)
    size = abs(x)
    if style is Float16.FINITE:
        size = (size >= _SMALLEST_NORMAL).select(size.at_most(_LARGEST), 0)
    else:
        # Limited as an integer, because Arm's minimum lets a signalling NaN through.
        limited = size.view("uint32").at_most(size.like(_LARGEST).view("uint32"))
        truncated = (limited & -(1 << _DROPPED_BITS)).view("float32")
        size = (size < _SMALLEST_NORMAL).select(0, truncated)
    return _ieee_bits(size.with_sign_of(x))


def _finite_value(code: Lanes) -> Lanes:
    """Builds the float32's two halves in 16-bit lanes, which takes half as many instructions."""
    is_zero = (code & 0x7C00).equals(0)
    high = ((code.view("int16") >> 16 - _DROPPED_BITS).view("uint16") & 0x8FFF) + (_REBIAS >> 16)
    high, low = is_zero.select(code & 0x8000, high), is_zero.select(0, code << _DROPPED_BITS)
    return low.pick([i // 2 + i % 2 * code.count for i in range(2 * code.count)], high).view("float32")


def decode_float16(style: Float16, code: Lanes) -> Lanes:
    if style is Float16.FINITE:
        return _finite_value(code)
    if HAS_FLOAT16:
        return code.view("float16").astype("float32")
    bits = code.astype("uint32")
    magnitude = bits & 0x7FFF
    normal = (magnitude << _DROPPED_BITS) + _REBIAS
    subnormal = (magnitude.view("int32").astype("float32") * 2.0**-24).view("uint32")
    special = (magnitude > 0x7C00).select(normal | 0x7FC00000, 0x7F800000)
    size = (magnitude < 0x400).select(subnormal, (magnitude < 0x7C00).select(normal, special))
    return (size | ((bits & 0x8000) << 16)).view("float32")


def rounded_to_float16(x: Lanes) -> Lanes:
    """Still as float32."""
    return decode_float16(Float16.IEEE, _ieee_bits(x))


def encode_bfloat16(x: Lanes) -> Lanes:
    bits = x.view("uint32")
    return x.is_nan().select(((bits >> 16) & 0x8000) | 0x7FC0, _shifted_to_even(bits, 16)).astype("uint16")


def decode_bfloat16(code: Lanes) -> Lanes:
    return (code.astype("uint32") << 16).view("float32")


def encode(style: Float16 | None, access: Access) -> Kernel:
    """float32 to float16 in this style, or to bfloat16 for None."""
    return elementwise(
        lambda _, x: encode_float16(style, x) if style else encode_bfloat16(x), "uint16", ["float32"], access
    )


def decode(style: Float16 | None, access: Access) -> Kernel:
    """The reverse of `encode`."""
    return elementwise(
        lambda _, q: decode_float16(style, q) if style else decode_bfloat16(q), "float32", ["uint16"], access
    )


def copy(access: Access) -> Kernel:
    """float32 stored as itself."""
    return elementwise(lambda _, x: x, "float32", ["float32"], access)
