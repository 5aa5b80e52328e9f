"""A Vivante NPU's add, sub and mul in float32. `ops/vivante/arithmetic.py` has the same in NumPy."""

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import CONVERTIBLE, saturate, to_int32
from quantkit.kernels.elementwise.loop import Constants, elementwise
from quantkit.kernels.elementwise.rows import Access


def binary(name: str, dtype: str, access: Access) -> Kernel:
    """Constants: the zero points of a, b and the output, the activation range, and two float32 factors."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        a_zero_point, b_zero_point, zero_point, lowest, highest = constants.take(5)
        p, q = constants.take(2, "float32")
        a, b = (
            (a.astype("int32") - a_zero_point).astype("float32"),
            (b.astype("int32") - b_zero_point).astype("float32"),
        )
        z, zb = zero_point.astype("float32"), b_zero_point.astype("float32")
        t = {
            "shader_add": lambda: a * p + z + b * q,
            "shader_mul": lambda: a * b * p * q + z,
            "plain_add": lambda: a * p + b * q,
            "offset_add": lambda: a * p + (b + zb) * q - zb * q,
            "mul_scaling_a": lambda: a * p * b,
            "mul_scaling_b": lambda: b * p * a,
        }[name]()
        rounded = to_int32(t.at_least(-CONVERTIBLE).at_most(CONVERTIBLE), nearest=True)
        code = saturate(rounded, dtype, None if name.startswith("shader") else zero_point)
        return code.at_least(lowest.astype(dtype)).at_most(highest.astype(dtype))

    return elementwise(formula, dtype, (dtype, dtype), access)
