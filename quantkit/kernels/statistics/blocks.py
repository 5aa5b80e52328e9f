"""How well a scale and a zero point suit each block. Each lane is a block, so no sum crosses lanes."""

from quantkit.element_types import ElementType
from quantkit.jit.compiler import INTEGER, Emitted, Kernel, reads, writes
from quantkit.jit.control import Buffer, Code, Index, Variable, loop
from quantkit.jit.lanes import Lanes
from quantkit.kernels.elementwise.small_floats import nearest_value

_LANES = 16


def errors(small_float: ElementType | None) -> Kernel:
    """For blocks of integer codes, or of this small float.

    `values` has a row for each place in a block, and a column for each block; the columns are a multiple of
    16. A block's codes, counted from its zero point, run from `lowest` to `highest`. With `r` a value's
    error in steps, the rows of `sums` get each block's sums of r * r, code * r and code * code.
    """

    def nearest_code(t: Lanes, low: Lanes, high: Lanes) -> Lanes:
        return (
            nearest_value(small_float, t) if small_float else t.function("rint").at_least(low).at_most(high)
        )

    def emit(
        _: Code, rows: Index, values: Buffer, scales: Buffer, lowest: Buffer, highest: Buffer, sums: Buffer
    ) -> None:
        blocks = scales.size
        with loop(0, blocks, _LANES) as block:
            scale, low, high = ((each + block).load(_LANES) for each in (scales, lowest, highest))
            reciprocal, totals = 1 / scale, [Variable(scale.like(0)) for _ in range(3)]
            with loop(0, rows) as row:
                t = (values + row * blocks + block).load(_LANES) * reciprocal
                code = nearest_code(t, low, high)
                error = t - code
                for total, term in zip(totals, (error * error, code * error, code * code), strict=True):
                    total.set(total.get() + term)
            for index, total in enumerate(totals):
                (sums + blocks * index + block).store(total.get())

    return Kernel(Emitted(emit), (INTEGER, *[reads("float32")] * 4, writes("float32")))
