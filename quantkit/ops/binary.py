"""What the plans of element-wise operators with two inputs share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes
from quantkit.element_types import code_range, element_type, type_name
from quantkit.errors import InvalidTypeError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import broadcast_shape
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops.checks import CODE_TYPES, require_range
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.ops.shortcuts import Binary, exact_shortcut

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

OPERAND_TYPES = CODE_TYPES
# On fewer pairs than this, the call itself takes about as long as the runtime's own steps.
_SHORTEST_FOR_A_SHORTCUT = 1 << 12
_WORTH_A_SEARCH = 1 << 21


@dataclass(frozen=True, kw_only=True)
class BinaryPlan(Plan):
    """An operator of two tensors of codes of `dtype`, called as `plan(a, b, out=None)`.

    Zero points are the tensors' own, not the negated offsets of TFLite's structs. The activation range is
    in codes, and defaults to the whole type.
    """

    operands = slice(0, 2)

    dtype: Any
    a_zero_point: int
    b_zero_point: int
    out_zero_point: int
    activation_min: int = None  # type: ignore[assignment]
    activation_max: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        vars(self)["dtype"] = element_type(self.dtype, OPERAND_TYPES).dtype
        low, high = code_range(self.dtype)
        for name, default in ("activation_min", low), ("activation_max", high):
            if getattr(self, name) is None:
                vars(self)[name] = default
        require_range(self, low, high, "a_zero_point", "b_zero_point", "out_zero_point", "activation_min")
        require_range(self, self.activation_min, high, "activation_max")
        if (subtract := getattr(self, "subtract", False)) not in (False, True):
            raise InvalidTypeError(f"subtract must be True or False, not {subtract!r}")

    def __call__(self, a: ArrayLike, b: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """The result's codes. `a` and `b` are codes, which broadcast as in NumPy. `out` may be one of them.

        >>> qk.prepare_add(*[qk.Affine("int8", 0.5)] * 3)([1, 127], [2])
        array([  3, 127], dtype=int8)
        """
        a, b = as_codes(a, self.dtype), as_codes(b, self.dtype)
        return self._runner(a.shape, b.shape)(out, a, b)

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        for operand in inputs:
            require_type(operand, self.dtype.name)
        a, b = inputs
        return (Spec(broadcast_shape(a.shape, b.shape), self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        a, b = (codes.astype(np.int64) for codes in inputs)
        codes = self._combine(a - self.a_zero_point, b - self.b_zero_point) + self.out_zero_point
        return np.clip(codes, self.activation_min, self.activation_max).astype(self.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        shapes = [x.shape for x in inputs]  # a model runs many times, so here the search is made at once
        kernel = self._fastest if self._has_use_for_shortcut(*shapes) else self._exact_kernel()
        return kernel.loop(*shapes).steps(outputs[0], *inputs)

    def _combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The heart of `reference`. Inputs and result are int64, and count from their zero points."""
        raise NotImplementedError

    def _exact_kernel(self) -> Binary:
        """The kernel that takes the runtime's own steps."""
        raise NotImplementedError

    def _slopes(self) -> tuple[float, float] | None:
        """Output codes for each code of a and of b, if the operator is linear."""
        return None

    def _codes(self) -> tuple[int, ...]:
        return (
            self.a_zero_point,
            self.b_zero_point,
            self.out_zero_point,
            self.activation_min,
            self.activation_max,
        )

    @cached_property
    def _fastest(self) -> Binary:
        """For 8-bit codes. Finding it takes about as long as `_WORTH_A_SEARCH` pairs take without it."""
        return exact_shortcut(self.reference, self.dtype, self._slopes(), *self._codes())

    def _has_use_for_shortcut(self, *shapes: Shape) -> bool:
        return self.dtype.itemsize == 1 and prod(broadcast_shape(*shapes)) >= _SHORTEST_FOR_A_SHORTCUT

    @cached_property
    def _runner(self) -> Callable[[Shape, Shape], Callable[..., np.ndarray]]:
        """For two shapes, `Loop.run`. Large inputs get a shortcut once they would have repaid the search."""
        pairs = 0

        @lru_cache(maxsize=64)
        def runner(*shapes: Shape) -> Callable[..., np.ndarray]:
            nonlocal pairs
            if not self._has_use_for_shortcut(*shapes):
                return self._exact_kernel().loop(*shapes).run
            size = prod(broadcast_shape(*shapes))
            if pairs + size >= _WORTH_A_SEARCH:
                pairs = _WORTH_A_SEARCH
                return self._fastest.loop(*shapes).run
            exact = self._exact_kernel().loop(*shapes)

            def run_and_count(*arrays: Any) -> np.ndarray:
                nonlocal pairs
                pairs += size
                if pairs + size >= _WORTH_A_SEARCH:
                    runner.cache_clear()
                return exact.run(*arrays)

            return run_and_count

        return runner

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "dtype": self.dtype.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, dtype=np.dtype(state["dtype"]))


def operand_parameters(node: Node) -> tuple[list[float], dict[str, Any]]:
    """The scales of a, b and the output, and the type and zero points as a plan's fields."""
    a, b, out = node.input(0), node.input(1), node.output
    scales, zero_points = zip(*map(per_tensor, (a, b, out)), strict=True)
    if not a.dtype == b.dtype == out.dtype or type_name(a.dtype) not in OPERAND_TYPES:
        raise InvalidTypeError(
            f"{node.operator.lower()} needs one type throughout, from {', '.join(OPERAND_TYPES)}; "
            f"a is {a.dtype}, b is {b.dtype} and the output is {out.dtype}"
        )
    names = "dtype", "a_zero_point", "b_zero_point", "out_zero_point"
    return list(scales), dict(zip(names, (out.dtype, *zero_points), strict=True))
