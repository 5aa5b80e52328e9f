"""The Top-k printout of the boards' tools, with names from a labels file."""

from collections.abc import Sequence

import numpy as np

from quantkit.cli._console import say
from quantkit.comparison.ranking import ranked


def print_top(values: np.ndarray, k: int, labels: Sequence[str] | None = None) -> None:
    """Print the `k` largest values as the boards do. Integer codes print as integers."""
    print_ranked(ranked(values, k, labels), k)


def print_ranked(rows: Sequence[dict[str, object]], k: int) -> None:
    """The same, for values that are ranked already."""
    say(f" --- Top{k} ---")
    for row in rows:
        style = "d" if isinstance(row["value"], int) else "8.6f"
        say(f"{row['index']:3d}: {row['value']:{style}} {row.get('label') or ''}".rstrip())
