"""Numbers as C source."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from quantkit.errors import InvalidTypeError

_LINE_LENGTHS = {1: 20, 2: 12, 4: 8, 8: 4}  # in elements, by their size


def literal(value: Any) -> str:
    """A macro's value: an integer, a float32, a quoted word, or for a tuple an initializer in braces."""
    text = _bare(value)
    return f"({text})" if text.startswith("-") else text


def _bare(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_bare, value))}}}"
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return f"{np.float32(value)!s}f".replace("inff", "INFINITY").replace("nanf", "NAN")
    return str(int(value))


def defines(prefix: str, values: Mapping[str, str]) -> list[str]:
    """A `#define PREFIX_NAME` for each value, with the values in one column."""
    width = max(map(len, values), default=0)
    return [f"#define {prefix}_{name.upper():<{width}}  {value}" for name, value in values.items()]


def c_type(dtype: np.dtype[Any]) -> str:
    """The C type of elements. Floats of other widths are written as `float`, and truth values as bytes."""
    if dtype.kind not in "iufb":
        raise InvalidTypeError(f"C has no type for {dtype}")
    return {"f": "float", "b": "uint8_t"}.get(dtype.kind, f"{dtype.name}_t")


def array_lines(name: str, values: np.ndarray) -> Iterator[str]:
    """The definition of a flat array that is private to each file that includes it."""
    yield f"static const {c_type(values.dtype)} {name}[{values.size}] = {{"
    numbers, length = values.ravel().tolist(), _LINE_LENGTHS[values.itemsize]
    spell = str if values.dtype.kind in "iu" else _bare
    for start in range(0, len(numbers), length):
        yield f"    {', '.join(map(spell, numbers[start : start + length]))},"
    yield "};"
