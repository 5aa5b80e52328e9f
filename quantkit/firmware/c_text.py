"""Numbers as C source."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def literal(number: Any) -> str:
    """An integer or a float32, safe to use as a macro's value."""
    text = f"{np.float32(number)!s}f" if isinstance(number, float | np.floating) else str(int(number))
    return f"({text})" if number < 0 else text


def defines(prefix: str, values: Mapping[str, str]) -> list[str]:
    """A `#define PREFIX_NAME` for each value, with the values in one column."""
    width = max(map(len, values), default=0)
    return [f"#define {prefix}_{name.upper():<{width}}  {value}" for name, value in values.items()]
