"""What every prepared operator can do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.jit.steps import Step, run_steps

if TYPE_CHECKING:
    from quantkit.graph import Node, Tensor


class Shaped(Protocol):
    """An array, a graph's tensor or a `Spec`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class Spec(NamedTuple):
    """The shape and type of an array that does not exist yet."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Plan:
    """An operator with its parameters turned into the numbers that firmware holds.

    A subclass is a frozen dataclass of those numbers, so `dataclasses.replace` gives a changed plan, and it
    checks them in `__post_init__`. It defines `results`, `reference` and `_steps`.
    """

    #: Which of a node's inputs come with each call. The others are constants, and are part of the plan.
    operands: ClassVar[slice] = slice(0, 1)
    #: Whether the output is the input's own bytes, so that both can share one buffer.
    is_view: ClassVar[bool] = False

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        """The outputs' shapes and types. Kernels take raw pointers, so this refuses unfit inputs."""
        raise NotImplementedError

    def reference(self, *inputs: np.ndarray) -> Any:
        """The result in plain NumPy, to explain the kernel and to test it. Several outputs are a tuple."""
        raise NotImplementedError

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        """`bind`, once the buffers are checked. It must not read them: they are filled later."""
        raise NotImplementedError

    def operands_of(self, node: Node) -> list[Tensor]:
        """The tensors that a call takes."""
        return [node.input(position) for position in range(len(node.inputs))[self.operands]]

    def check(self, inputs: Sequence[Shaped], outputs: Sequence[Shaped]) -> None:
        """Refuse outputs that are not what these inputs give."""
        results = self.results(*inputs)
        if len(results) != len(outputs):
            raise InvalidValueError(f"it gives {len(results)} outputs, and {len(outputs)} are declared")
        for result, output in zip(results, outputs, strict=True):
            if result != (output.shape, output.dtype):
                raise InvalidValueError(
                    f"it gives {result.dtype} of shape {result.shape}, "
                    f"but its output is declared as {output.dtype} of shape {output.shape}"
                )

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        """Steps that fill `outputs` from whatever `inputs` then hold. All are contiguous; none overlap."""
        self.check(inputs, outputs)
        assert all(array.flags.c_contiguous for array in (*inputs, *outputs))
        return self._steps(inputs, outputs)

    def evaluate(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Every output, as a new array."""
        arrays = [np.asarray(array, order="C") for array in inputs]
        outputs = tuple(np.empty(*result) for result in self.results(*arrays))
        run_steps(self._steps(arrays, outputs))
        return outputs

    def __getstate__(self: Any) -> dict[str, Any]:
        # Only the fields: what a plan has cached may be bound to this process's machine code.
        return {field.name: getattr(self, field.name) for field in fields(self)}


def require_type(tensor: Shaped, *names: str, what: str = "its input") -> None:
    """Refuse a tensor whose type is none of these."""
    if tensor.dtype.name not in names or not tensor.dtype.isnative:
        raise InvalidTypeError(f"{what} is {tensor.dtype}, and must be {' or '.join(names)}")


def per_tensor(tensor: Tensor) -> tuple[float, int]:
    """The scale and zero point of a tensor that must have exactly one of each."""
    if tensor.encoding is None:
        raise InvalidValueError(f"tensor {tensor.name!r} ({tensor.dtype}) is not quantized")
    if tensor.encoding.axis is None:
        return tensor.encoding.scale, tensor.encoding.zero_point
    scales, zero_points = np.ravel(tensor.encoding.scale), np.ravel(tensor.encoding.zero_point)
    if scales.size > 1:
        raise InvalidValueError(f"this operator takes one scale a tensor, not {scales.size}")
    return scales.item(), zero_points.item()
