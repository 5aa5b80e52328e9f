"""What lets a formula on `Lanes` run on one value, inside code that users compile themselves."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from quantkit.arrays import keeps_subnormals
from quantkit.errors import InvalidTypeError, QuantkitError
from quantkit.jit.lanes import Lanes

Function = TypeVar("Function", bound=Callable[..., Any])

# Said outright, because Numba otherwise hands the caller's fast-math down.
_EXACT = {"fastmath": False}
_ONE_NUMBER = "quantkit.scalar takes single Python or NumPy numbers, of up to 64 bits and not float16"


def compiled(function: Callable[..., Any]) -> Any:
    return numba.njit(**_EXACT)(function)


def on_one_lane(formula: Callable[..., Lanes], result: str, *dtypes: str) -> Any:
    """A compiled `formula`. Its arguments are converted to `dtypes` first."""
    kinds = [numba.from_dtype(np.dtype(dtype)) for dtype in dtypes]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = []
        for index, (given, kind, dtype) in enumerate(zip(signature.args[0], kinds, dtypes, strict=True)):
            value = context.cast(builder, builder.extract_value(arguments[0], index), given, kind)
            lane = Lanes.splat(builder, value, dtype, 1)
            # LLVM would otherwise narrow a float64 straight to float16, with a helper that Numba lacks.
            lanes.append(lane.function("arithmetic.fence") if dtype == "float32" else lane)
        return formula(*lanes).first()

    @intrinsic
    def apply(_: Any, values: Any) -> Any:
        # Numba would convert an array of any rank, by reading its first element.
        if any(getattr(kind, "ndim", 0) for kind in values):
            raise TypingError(_ONE_NUMBER)
        return numba.from_dtype(np.dtype(result))(values), emit

    return compiled(lambda *values: apply(values))


def also_in_njit(function: Function) -> Function:
    """Runs `function` as it is for Python, and compiles it where @njit code calls it."""

    @keeps_subnormals
    @wraps(function)
    def public(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except (TypingError, NotImplementedError, OverflowError) as error:  # how Numba refuses an argument
            raise InvalidTypeError(_ONE_NUMBER) from error

    overload(public, jit_options=_EXACT, strict=False, prefer_literal=True)(lambda *_, **__: function)
    return cast(Function, public)


def specialised(factory: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that builds compiled code from names. In @njit code it runs at compile time."""
    build = cache(factory)

    def choose(*names: Any) -> Any:
        return build(*names)

    @overload(choose, strict=False, prefer_literal=True)
    def while_compiling(*names: Any) -> Any:
        try:
            function = build(*map(_constant, names))
        except QuantkitError as error:
            raise TypingError(str(error)) from None
        return lambda *_: function

    return choose


def _constant(kind: Any) -> str:
    if isinstance(kind, types.StringLiteral):
        return kind.literal_value
    if isinstance(kind, types.Omitted):
        return kind.value
    if isinstance(kind, types.NumberClass | types.DType):
        return str(kind.dtype)
    raise TypingError("in @njit code, a type, runtime or rounding must be a constant, such as 'uint8'")
