"""The fast kernels for two 8-bit inputs."""

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import saturate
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


def look_up(dtype: str, access: Access) -> Kernel:
    """The constants are the result for every pair, a's byte counting most."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        high, low = (code.view("uint8").astype("int32") for code in (a, b))
        return constants.bytes_at((high << 8) | low).view(dtype)

    return elementwise(formula, dtype, (dtype, dtype), access)
