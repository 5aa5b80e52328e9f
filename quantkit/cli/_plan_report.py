"""An operator's prepared integers as a table."""

from quantkit.cli._console import table_lines
from quantkit.firmware.plan_report import OFFSETS, TENSORS, PlanReport


def plan_table(report: PlanReport) -> list[str]:
    integers = report.integers()
    by_tensor: list[list[object]] = [["scale", *report.scales().values()]]
    for name in "zero_point", "offset", "multiplier", "shift":
        cells = [integers.pop(f"{tensor}_{name}", None) for tensor in TENSORS]
        if cells != [None] * len(cells):
            by_tensor.append([name, *cells])
    lines = [report.title(), "", *table_lines(("", *TENSORS), _labelled(by_tensor), align="<>>>"), ""]
    lines += [*table_lines(None, _labelled(list(integers.items())), align="<>"), "", OFFSETS]
    if report.context:
        lines += ["", "Xtensa context, in the DSP's order:"]
        lines += table_lines(None, _labelled(list(report.context._asdict().items())))
    return lines


def _labelled(rows: list) -> list[list[object]]:
    return [[name.replace("_", " "), *cells] for name, *cells in rows]
