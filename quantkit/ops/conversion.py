"""QUANTIZE from float32 and DEQUANTIZE, as plans: for a stream of tensors, and for the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from quantkit.arrays import FLOAT32, as_codes, as_numbers, as_reals
from quantkit.convert import cast_integers, encoding_runtime, is_integer_cast, loops, reference
from quantkit.element_types import element_type
from quantkit.encodings import Encoding, Plain, check_encoding
from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops.plan import Plan, Shaped, Spec, require_type
from quantkit.runtimes import Runtime, find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(frozen=True)
class _ConversionPlan(Plan):
    encoding: Encoding
    runtime: Runtime

    #: The input type, output type, shape and loop of the latest call. The next is likely to be the same.
    _latest: ClassVar[tuple[Any, Any, Any, Any]] = None, None, None, None

    def __post_init__(self) -> None:
        check_encoding(self.encoding, small_types=True, blocks=True)

    def __call__(self, x: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """The converted array, in `out` if that is given."""
        # An image converts in a few microseconds, so a call like the latest one goes straight to the kernel.
        source, target, shape, loop = self._latest
        if type(x) is np.ndarray and x.dtype is source and x.shape == shape:
            try:
                if (
                    type(out) is np.ndarray
                    and out.dtype is target
                    and out.shape == shape
                    and not loop.fill_given(out, x)
                ):
                    return out
                if out is None:
                    return loop.run(None, x)
            except ValueError:  # an array is strided or read-only
                pass
        return self._convert(x, out)

    def _convert(self, x: ArrayLike, out: np.ndarray | None) -> np.ndarray:
        """A call with any arguments."""
        raise NotImplementedError

    def _types(self) -> tuple[np.dtype[Any], np.dtype[Any]]:
        """Of the input and of the output."""
        raise NotImplementedError

    def _new_loop(self, shape: Shape) -> Loop:
        raise NotImplementedError

    @cached_property
    def _loop(self) -> Callable[[Shape], Loop]:
        return lru_cache(maxsize=16)(self._new_loop)

    def _run(self, x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        loop = self._loop(x.shape)
        vars(self)["_latest"] = *self._types(), x.shape, loop
        return loop.run(out, x)

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        (x,), (source, target) = inputs, self._types()
        require_type(x, source.name)
        if not isinstance(self.encoding, Plain):
            self.encoding.as_affine().check_shape(x.shape)
        return (Spec(x.shape, target),)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return self._loop(inputs[0].shape).steps(outputs[0], inputs[0])


@dataclass(frozen=True)
class QuantizePlan(_ConversionPlan):
    """Real values to codes, called as `plan(x, out=None)`. `prepare_quantize` makes one."""

    def _types(self) -> tuple[np.dtype[Any], np.dtype[Any]]:
        return FLOAT32, self.encoding.dtype

    def _new_loop(self, shape: Shape) -> Loop:
        return loops.quantizing_loop(self.encoding, self.runtime, shape)

    def _convert(self, x: ArrayLike, out: np.ndarray | None) -> np.ndarray:
        x = as_numbers(x, small_types=True)
        if is_integer_cast(self.encoding) and x.dtype.kind in "iu":
            return cast_integers(x, self.encoding.dtype, out)
        if (runtime := loops.runtime_for_input(x, self.encoding, self.runtime)) is not self.runtime:
            return loops.quantizing_loop(self.encoding, runtime, x.shape).run(out, as_reals(x))
        return self._run(as_reals(x), out)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        runtime = loops.runtime_for_input(inputs[0], self.encoding, self.runtime)
        return reference.quantize(as_reals(inputs[0]), self.encoding, runtime)


@dataclass(frozen=True)
class DequantizePlan(_ConversionPlan):
    """Codes to float32 values, called as `plan(q, out=None)`. `prepare_dequantize` makes one."""

    def _types(self) -> tuple[np.dtype[Any], np.dtype[Any]]:
        return self.encoding.dtype, FLOAT32

    def _new_loop(self, shape: Shape) -> Loop:
        return loops.dequantizing_loop(self.encoding, self.runtime, shape)

    def _convert(self, x: ArrayLike, out: np.ndarray | None) -> np.ndarray:
        return self._run(as_codes(x, self.encoding.dtype), out)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        codes = as_codes(inputs[0], self.encoding.dtype)
        return reference.dequantize(codes, self.encoding, self.runtime)


def prepare_quantize(
    encoding: Encoding, runtime: str = "vnn", *, saturate: bool | None = None
) -> QuantizePlan:
    """`quantize` with its `encoding`, `runtime` and `saturate` settled, for many tensors in a row.

    Call the plan as `plan(x, out=None)`. It gives what `quantize` gives, for any shape, and is quickest when
    one call after another fills an `out` of the same shape. It can be pickled, and shared among threads.

    >>> plan = qk.prepare_quantize(qk.Affine("uint8", 0.5, 3), runtime="tflite")
    >>> frame = np.empty(3, np.uint8)
    >>> plan([-1.0, 0.25, 500.0], out=frame)
    array([  1,   4, 255], dtype=uint8)
    """
    return QuantizePlan(encoding, encoding_runtime(encoding, runtime, saturate))


def prepare_dequantize(encoding: Encoding, runtime: str = "vnn") -> DequantizePlan:
    """`dequantize` with its `encoding` and `runtime` settled. Call the plan as `plan(q, out=None)`.

    >>> plan = qk.prepare_dequantize(qk.Affine("uint8", 0.5, 3))
    >>> plan([1, 4, 255])
    array([ -1. ,   0.5, 126. ], dtype=float32)
    """
    return DequantizePlan(encoding, find_runtime(runtime))


def quantize(node: Node, runtime: Runtime) -> Plan:
    """The table's cell for a QUANTIZE whose input is float32."""
    return QuantizePlan(_encoding_of(node.output), runtime)


def dequantize(node: Node, runtime: Runtime) -> Plan:
    """The table's cell for DEQUANTIZE, from codes or from a narrower float type."""
    return DequantizePlan(_encoding_of(node.input(0)), runtime)


def _encoding_of(tensor: Tensor) -> Encoding:
    if tensor.encoding is None and not element_type(tensor.dtype).is_float:
        raise InvalidValueError(f"tensor {tensor.name!r} ({tensor.dtype}) is not quantized")
    return tensor.encoding or Plain(tensor.dtype)
