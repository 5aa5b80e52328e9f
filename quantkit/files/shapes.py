"""The one check of the shape that a file gives itself, in its header or its name, against the one wanted."""

import math
from itertools import accumulate
from operator import mul

from quantkit.errors import Hint, Message
from quantkit.files.names import Shape

_LAYOUTS = {3: ("hwc:chw", "chw:hwc"), 4: ("nhwc:nchw", "nchw:nhwc")}
_LETTERS = "abcdefghijklmnopqrstuvwxyz"


def contradiction(own: Shape, wanted: Shape, *, is_models: bool, is_from_name: bool) -> Message | None:
    """What is wrong with reading a tensor of shape `own` as `wanted`, or None.

    Axes of length 1 do not count, and neighbouring axes may be merged or split: neither moves an element.
    A caller's own shape is a deliberate reshape, so it is doubted only if it looks like a transposition.
    """
    if math.prod(own) != math.prod(wanted) or not all(own):
        return None  # a wrong count has its own error, and a name that gets the count wrong is no shape
    own_cuts, wanted_cuts = ({1, *accumulate(shape, mul)} for shape in (own, wanted))
    if own_cuts <= wanted_cuts or wanted_cuts <= own_cuts:
        return None
    is_transposed = sorted(_long_axes(own)) == sorted(_long_axes(wanted))
    if not (is_models or is_transposed):
        return None
    whose = f"the shape in its name, {own}," if is_from_name else f"its shape {own}"
    fault = f"contradicts the model's {wanted}" if is_models else f"is read as {wanted} with no element moved"
    if not is_transposed:
        return Message(f"{whose} {fault}; check that it is this tensor's file")
    return Message(
        f"{whose} {fault}; to transpose it, convert it with ", Hint("layout", _layout(own, wanted))
    )


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _layout(own: Shape, wanted: Shape) -> str | None:
    """A layout that turns `own` into `wanted`, if their sizes leave no doubt or it is a usual one."""
    if sorted(own) != sorted(wanted) or len(own) > len(_LETTERS):
        return None
    for layout in _LAYOUTS.get(len(own), ()):
        before, after = layout.split(":")
        if tuple(own[before.index(letter)] for letter in after) == wanted:
            return layout
    if len(set(own)) < len(own):
        return None
    return f"{_LETTERS[: len(own)]}:{''.join(_LETTERS[own.index(size)] for size in wanted)}"
