"""The geometry of convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from quantkit_openvx.errors import UsageError
from quantkit_openvx.formats import whole_number

if TYPE_CHECKING:
    from quantkit_openvx.data import Tensor

Pair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[Pair]

_LARGEST = 2**16 - 1


class Window(NamedTuple):
    """Each field is (vertical, horizontal), and each padding (before, after)."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, ...], ...]
    dilation: tuple[int, ...]

    @classmethod
    def checked(cls, size: Pair, stride: Pair, padding: Padding, dilation: Pair) -> Window:
        return cls(
            _numbers("the size", size, 1),
            _numbers("the stride", stride, 1),
            tuple(_numbers("the padding", sides, 0) for sides in _two("the padding", padding)),
            _numbers("the dilation", dilation, 1),
        )

    def places(self, image: Sequence[int]) -> list[int]:
        """How many times it fits down and across an image of this height and width."""
        counts = [
            (length + sum(padding) - (size - 1) * dilation - 1) // stride + 1
            for length, size, stride, padding, dilation in zip(image, *self, strict=True)
        ]
        if min(counts) < 1:
            raise UsageError(f"a window of size {self.size} does not fit an image of size {tuple(image)}")
        return counts


def _two(what: str, value: Any) -> Sequence[Any]:
    if not isinstance(value, Sequence):
        return value, value
    if len(value) != 2:
        raise UsageError(f"{what} must be one number or a pair, not {value!r}")
    return value


def _numbers(what: str, value: Pair, lowest: int) -> tuple[int, ...]:
    return tuple(whole_number(what, number, lowest, _LARGEST) for number in _two(what, value))


def images(what: str, tensor: Tensor) -> tuple[int, ...]:
    """The shape of a tensor that must have four dimensions."""
    if len(tensor.shape) != 4:
        raise UsageError(f"{what} must have 4 dimensions, with height and width last, not {tensor.shape}")
    return tensor.shape


def check_shape(out: Tensor, shape: tuple[int, ...]) -> None:
    if out.shape != shape:
        raise UsageError(f"the layer gives shape {shape}, and its output tensor has {out.shape}")
