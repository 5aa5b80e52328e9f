"""The fast kernels for two 8-bit inputs."""

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes, join
from quantkit.jit.target import REGISTER_BYTES, high_product, saturate
from quantkit.kernels.elementwise.loop import Constants, elementwise
from quantkit.kernels.elementwise.rows import Access


def linear(two_sided: bool, activates: bool, dtype: str, access: Access) -> Kernel:
    """`((a * A + b * B + bias) >> shift) + zero point`, within the activation range if it `activates`.

    The constants come in that order, with one more after the bias: `two_sided` adds it to sums from 0 up.
    """

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        a_factor, b_factor, bias, extra, shift, zero_point, lowest, highest = constants.take(8)
        total = a.astype("int32") * a_factor + b.astype("int32") * b_factor + bias
        if two_sided:
            total = (total < 0).select(total, total + extra)
        code = saturate(total >> shift, dtype, zero_point)
        return code.at_least(lowest.astype(dtype)).at_most(highest.astype(dtype)) if activates else code

    return elementwise(formula, dtype, (dtype, dtype), access)


def small_ratio(keyed_by_a: bool, dtype: str, access: Access) -> Kernel:
    """`(a * A + b * B + bias) // divisor + offset` in 16 bits, where a table says which way each tie goes.

    The constants begin with two tables of 256 bits, for totals from `centre` up and for those below. A set
    bit takes 1 from the total for that code of a, or b. It divides by a product with `65536 / divisor`.
    """

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        words, key = constants.take(16), (a if keyed_by_a else b).view("uint8")
        numbers = (each.pick([0] * -(-a.count // 2)).astype("int16") for each in constants.take(8))
        a_factor, b_factor, bias, centre, reciprocal, offset, lowest, highest = numbers
        bits = (_bit(constants, words, first, key) for first in (0, 8))
        codes = []
        for a_half, b_half, above, below in zip(*map(_widened, (a, b, *bits)), strict=True):
            total = a_half * a_factor + b_half * b_factor + bias
            total = total - (total < centre).select(below, above)
            quotient = high_product(total.view("uint16"), reciprocal.view("uint16")).view("int16")
            codes.append((quotient + offset).at_least(lowest).at_most(highest))
        return codes[0].astype(dtype) if a.count == 1 else (codes[0] & 255 | codes[1] << 8).view(dtype)

    return elementwise(formula, dtype, (dtype, dtype), access)


def _widened(codes: Lanes) -> list[Lanes]:
    """The even bytes and then the odd ones, as int16. No byte crosses a register, which would be slow."""
    if codes.count == 1:
        return [codes.astype("int16")]
    pairs = codes.view("int16" if codes.dtype.kind == "i" else "uint16")
    return [(pairs << 8 >> 8).view("int16"), (pairs >> 8).view("int16")]


def _bit(constants: Constants, words: list[Lanes], first: int, key: Lanes) -> Lanes:
    """Each key's bit, as 0 or 1, in the table of 8 words from `words[first]`.

    A key's top bit picks a half of the table, its low four bits a byte, and the other three a bit. That suits
    x86's shuffle, which picks from 16 bytes by the low four bits, and gives 0 if the top bit is set.
    """
    if REGISTER_BYTES < 32 or key.count != REGISTER_BYTES:
        byte = constants.bytes_at(((key & 15) | (key >> 7 << 4)).astype("int32") + 4 * first)
        return byte >> (key >> 4 & 7) & 1

    def shuffle(table: Lanes, indices: Lanes) -> Lanes:
        name = "llvm.x86.avx512.pshuf.b.512" if REGISTER_BYTES == 64 else "llvm.x86.avx2.pshuf.b"
        repeated = table.pick([*range(16)] * (key.count // 16))
        return Lanes(key.builder, key.call(name, key.value.type, repeated.value, indices.value), "uint8")

    low, high = (
        join([word.pick([0]) for word in words[at : at + 4]]).view("uint8") for at in (first, first + 4)
    )
    masks = key.view("uint64").like(0x8040201008040201).view("uint8")
    return ((shuffle(low, key) | shuffle(high, key ^ 128)) & shuffle(masks, key >> 4 & 7)).function("umin", 1)


def look_up(dtype: str, access: Access) -> Kernel:
    """The constants are the result for every pair, a's byte counting most."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        high, low = (code.view("uint8").astype("int32") for code in (a, b))
        return constants.bytes_at((high << 8) | low).view(dtype)

    return elementwise(formula, dtype, (dtype, dtype), access)
