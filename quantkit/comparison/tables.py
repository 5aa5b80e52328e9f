"""Tables in the text of a report."""

from collections.abc import Sequence


def table_lines(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Aligned columns. `align` has "<" or ">" for each of the first, and the rest are aligned left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align.ljust(len(widths), "<"), widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]
