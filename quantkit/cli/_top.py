"""The Top-k printout of the boards' tools, with names from a labels file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from quantkit.cli._console import say, warn
from quantkit.comparison.ranking import top_k
from quantkit.errors import FileFormatError
from quantkit.files import read_text


def read_labels(path: str | Path) -> list[str]:
    """The names in a labels file: line N, counting from 0, names index N."""
    text = read_text(path).rstrip()
    if not text:
        raise FileFormatError(f"{path}: the labels file is empty")
    return [line.strip() for line in text.split("\n")]


def ranked(values: np.ndarray, k: int, labels: Sequence[str] | None = None) -> list[dict[str, object]]:
    """The `k` largest values, each as its "index", "value" and, given labels, "label"."""
    indices, largest = top_k(values, k)
    rows: list[dict[str, object]] = [
        {"index": index, "value": value}
        for index, value in zip(indices.tolist(), largest.tolist(), strict=True)
    ]
    if labels is not None:
        if len(labels) != values.size:
            hint = "; is there a background class in only one?" if abs(len(labels) - values.size) == 1 else ""
            warn(f"there are {len(labels)} labels for {values.size} values, so the names may be wrong{hint}")
        for row, index in zip(rows, indices, strict=True):
            row["label"] = labels[index] if index < len(labels) else None
    return rows


def print_top(values: np.ndarray, k: int, labels: Sequence[str] | None = None) -> None:
    """Print the `k` largest values as the boards do. Integer codes print as integers."""
    rows = ranked(values, k, labels)
    style = "d" if values.dtype.kind in "iu" else "8.6f"
    say(f" --- Top{k} ---")
    for row in rows:
        say(f"{row['index']:3d}: {row['value']:{style}} {row.get('label') or ''}".rstrip())
