"""The largest values of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.arrays import as_numbers
from quantkit.encodings import as_integer
from quantkit.errors import InvalidValueError, warn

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

    Args:
        values: Numbers of any type and shape. The indices count through them in C order.
        k: How many to give.

    >>> indices, largest = qk.top_k([-3.0, 0.5, -1.0, 0.5], 3)
    >>> indices.tolist(), largest.tolist()
    ([1, 3, 2], [0.5, 0.5, -1.0])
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


class Ranking:
    """`top_k` of a tensor that comes a block at a time."""

    def __init__(self, k: int) -> None:
        self._k, self._count = k, 0
        self._best: TopK | None = None

    def add(self, block: np.ndarray) -> None:
        """Take the next values, in C order."""
        flat, best = block.reshape(-1), self._best
        if best is None:
            self._best = top_k(flat, self._k)
        else:
            # Once there are k numbers, only a larger one can enter. Nothing compares with NaN.
            is_full = best.values.size == self._k > 0 and best.values[-1] == best.values[-1]
            entrants = np.flatnonzero(flat > best.values[-1]) if is_full else np.arange(flat.size)
            # The earlier values stand first, and so win a tie.
            places, values = top_k(np.concatenate([best.values, flat[entrants]]), self._k)
            self._best = TopK(np.concatenate([best.indices, entrants + self._count])[places], values)
        self._count += flat.size

    def rows(self, labels: Sequence[str] | None = None) -> list[dict[str, object]]:
        """The largest so far, each as its "index", "value" and, given labels, "label"."""
        indices, values = (each.tolist() for each in self._best or top_k([]))
        rows = [{"index": index, "value": value} for index, value in zip(indices, values, strict=True)]
        if labels is not None:
            if len(labels) != self._count:
                doubt = "; is there a background class in only one?" * (abs(len(labels) - self._count) == 1)
                warn(
                    f"there are {len(labels)} labels for {self._count} values, so the names may be wrong",
                    doubt,
                )
            for row, index in zip(rows, indices, strict=True):
                row["label"] = labels[index] if index < len(labels) else None
        return rows


def ranked(values: np.ndarray, k: int, labels: Sequence[str] | None = None) -> list[dict[str, object]]:
    """`Ranking.rows` of a whole tensor."""
    ranking = Ranking(k)
    ranking.add(values)
    return ranking.rows(labels)
