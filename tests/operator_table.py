"""The table of evidence in docs/interpreter.md, from the operator table. Run this module to rewrite it."""

import re
from collections import defaultdict
from pathlib import Path

from quantkit.ops.table import column, runtimes_with
from quantkit.runtimes import find_runtime

PAGE = Path(__file__).parents[1] / "docs" / "interpreter.md"
TABLE = re.compile(r"^\| Operators \|.*?\n\n", re.MULTILINE | re.DOTALL)


def evidence(cell):
    """A cell that hands some nodes on to a less certain one is only partly verified."""
    found = set()
    while cell:
        found.add(str(cell.evidence))
        cell = cell.otherwise
    return " or ".join(sorted(found, reverse=True)) or "-"


def table():
    columns = {
        name.partition(":")[0]: column(find_runtime(name)) for name in reversed(runtimes_with("CONV_2D"))
    }
    columns = dict(
        sorted(columns.items(), key=lambda item: ["tflite", "xnnpack", "onnx", item[0]].index(item[0]))
    )
    rows = defaultdict(list)
    for operator in sorted({operator for cells in columns.values() for operator in cells}):
        rows[tuple(evidence(cells.get(operator)) for cells in columns.values())].append(operator)
    lines = [["Operators", *(f"`{name}`" for name in columns)], ["---"] * (1 + len(columns))]
    lines += [[", ".join(operators), *cells] for cells, operators in sorted(rows.items(), reverse=True)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
