"""Element-wise operators with two inputs."""

import operator
from collections.abc import Callable

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.kernels.elementwise.loop import Constants, elementwise
from quantkit.kernels.elementwise.rows import Access
from quantkit.kernels.onnx.codings import Coding

_ON_REALS: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
    "MINIMUM": Lanes.at_most,
    "MAXIMUM": Lanes.at_least,
    "PRELU": lambda x, slope: (x > 0).select(x, x * slope),
}


def _codings(constants: Constants) -> list[Coding]:
    """The first constants are the codings of a, b and the output."""
    return [Coding(*constants.take(len(Coding._fields), "float32")) for _ in range(3)]


def in_float(name: str, a_type: str, b_type: str, dtype: str, access: Access) -> Kernel:
    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        first, second, result = _codings(constants)
        return result.held(_ON_REALS[name](first.real(a), second.real(b)), dtype)

    return elementwise(formula, dtype, (a_type, b_type), access)


def add(swapped: bool, a_type: str, b_type: str, dtype: str, access: Access) -> Kernel:
    """QLinearAdd. Further constants: the factors of a and of b, and the offset."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        first, second, result = _codings(constants)
        a_factor, b_factor, total = constants.take(3, "float32")
        for codes, coding, factor in [(b, second, b_factor), (a, first, a_factor)][:: -1 if swapped else 1]:
            total = (codes.astype("float32") + coding.offset).fma(factor, total)
        return result.nearest_code(total, dtype)

    return elementwise(formula, dtype, (a_type, b_type), access)


def mul(a_type: str, b_type: str, dtype: str, access: Access) -> Kernel:
    """QLinearMul. A further constant: the factor."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        first, second, result = _codings(constants)
        (factor,) = constants.take(1, "float32")
        product = (a.astype("float32") - first.zero_point) * (b.astype("float32") - second.zero_point)
        return result.nearest_code(product * factor + result.zero, dtype)

    return elementwise(formula, dtype, (a_type, b_type), access)
