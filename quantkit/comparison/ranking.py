"""The largest values of a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.arrays import as_numbers
from quantkit.encodings import as_integer
from quantkit.errors import InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["TopK", "top_k"]


class TopK(NamedTuple):
    """Flat indices and the values there, largest first."""

    indices: np.ndarray
    values: np.ndarray


def top_k(values: ArrayLike, k: int = 5) -> TopK:
    """The `k` largest values of a tensor, or all of them if it has fewer.

    Negative values rank, the lower index comes first on a tie, and NaN ranks below every number.
    """
    if as_integer("k", k) < 0:
        raise InvalidValueError(f"k must not be negative, but is {k}")
    flat = as_numbers(values).reshape(-1)
    keys = flat.astype(np.float32) if flat.dtype.name == "bfloat16" else flat
    is_nan = np.isnan(keys)
    numbers = keys[~is_nan]
    if 0 < k < numbers.size:
        numbers.partition(-int(k))
        last = numbers[-int(k)]
        above = np.flatnonzero(keys > last)
        chosen = np.concatenate([above, np.flatnonzero(keys == last)[: k - above.size]])
    else:
        chosen = np.flatnonzero(~is_nan)[:k]
    # A stable ascending sort, backwards at both ends: negating the keys would wrap integers.
    chosen = chosen[::-1]
    ranked = chosen[np.argsort(keys[chosen], kind="stable")[::-1]]
    indices = np.concatenate([ranked, np.flatnonzero(is_nan)[: k - ranked.size]])
    return TopK(indices, flat[indices])
