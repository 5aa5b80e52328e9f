"""`diff` on two folders: one row a layer."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from quantkit.cli._console import note, print_json, print_table, progress, report_error, say
from quantkit.cli._diff_files import FileComparer
from quantkit.cli._options import TensorDescription, option
from quantkit.errors import InvalidValueError, QuantkitError

if TYPE_CHECKING:
    from quantkit.comparison.layers import Layer, Pairing
    from quantkit.comparison.report import Comparison
    from quantkit.layout import TraceNode
    from quantkit.models import Model, TensorInfo


@dataclass(frozen=True)
class FolderOptions:
    """How to pair and name layers."""

    map: Annotated[
        str | None,
        option(
            "--map", "FILE", help="Lines of EXPECTED ACTUAL [TENSOR] that pair the files.", group="Folders"
        ),
    ] = None
    trace: Annotated[
        str | None,
        option("--trace", "FILE", help="vx_node_trace_db.json, to name each TFLite node.", group="Folders"),
    ] = None


class LayerReading(NamedTuple):
    """A layer, and what the trace and the model know of it."""

    layer: "Layer"
    node: "TraceNode | None"
    tensor: "TensorInfo | None"
    #: The node's place in the model.
    operator: int | None


class FolderReport(NamedTuple):
    """`rows` are the layers as JSON has them. Only the first beyond tolerance keeps its tensors."""

    rows: list[dict[str, Any]]
    pairing: "Pairing"
    first_name: str | None
    first_report: "Comparison | None"

    @property
    def status(self) -> int:
        return 2 if any(row["error"] for row in self.rows) else int(self.first_report is not None)


def compare_folders(
    folders: tuple[Path, Path],
    comparer: FileComparer,
    tensor: TensorDescription,
    options: FolderOptions,
    like: str | None,
) -> FolderReport:
    """`like` is a model in which to look up each layer's own tensor."""
    from quantkit.comparison.layers import pair_layers

    mapping = None if options.map is None else Path(options.map)
    pairing = pair_layers(*folders, mapping, any_name=comparer.reading.in_format is not None)
    if pairing.left_out:
        more = f" and {len(pairing.left_out) - 1} more" * (len(pairing.left_out) > 1)
        note(f"left out {pairing.left_out[0]}{more}: for other extensions, give --in-format")
    if not pairing.layers:
        raise InvalidValueError(
            f"none of the {len(pairing.only_expected)} tensor files in {folders[0]} has the name of "
            f"one of the {len(pairing.only_actual)} in {folders[1]}; pair them with --map FILE"
        )
    plans = _plans(pairing.layers, options.trace, like)
    if any(plan.tensor for plan in plans):
        # The first output's parameters would be wrong for a layer that the model does not name.
        tensor = tensor._replace(shape=None, model_tensor=None)
        if strangers := [plan.layer.name for plan in plans if plan.tensor is None]:
            note(f"{like} has no tensor for {', '.join(strangers)}; a third column in --map can name it")

    rows, first_name, first_report = [], None, None
    with progress("layers", len(plans)) as advance:
        for plan in plans:
            row = _describe(plan)
            paths = str(folders[0] / plan.layer.expected), str(folders[1] / plan.layer.actual)
            try:
                report = comparer.compare(paths, _own_tensor(tensor, plan.tensor), say_how=False)
            except (QuantkitError, OSError) as error:
                report_error(str(error))
                row |= {"passed": False, "error": str(error)}
            else:
                row |= {"error": None, **report.to_dict()}
                if not report.passed and first_report is None:
                    first_name, first_report, row["first_beyond_tolerance"] = plan.layer.name, report, True
            rows.append(row)
            advance(1)
    return FolderReport(rows, pairing, first_name, first_report)


def _plans(layers: list["Layer"], trace: str | None, like: str | None) -> list[LayerReading]:
    from quantkit.layout import find_node, read_node_trace
    from quantkit.models import read_model

    nodes = [] if trace is None else read_node_trace(trace)
    model = None if like is None else read_model(like)
    by_name: dict[str, list[TensorInfo]] = {}
    for tensor in model.tensors if model else ():
        by_name.setdefault(_as_file_name(tensor.name), []).append(tensor)

    plans = []
    for layer in layers:
        node = None if layer.uid is None else find_node(nodes, layer.uid)
        output = _output_of(node, model)
        named = by_name.get(_as_file_name(layer.name), [])
        if layer.tensor is not None:
            if model is None:
                raise InvalidValueError(
                    f"--map names the tensor {layer.tensor!r}: give --like without --tensor"
                )
            own: TensorInfo | None = model.find(layer.tensor)
        elif len(named) == 1:
            own = named[0]
        else:  # a node's earlier operations write tensors that the model does not have
            own = output if node and layer.uid == max(node.op_uids) else None
        operators = model.operators if model and output else ()
        index = next((each.index for each in operators if any(out is output for out in each.outputs)), None)
        plans.append(LayerReading(layer, node, own, index))
    if trace is not None and not any(plan.node for plan in plans):
        note(f"{trace} lists none of the layers; it needs the board's names, with _uid_<n>_ in them")
    return plans


def _as_file_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name)


def _output_of(node: "TraceNode | None", model: "Model | None") -> "TensorInfo | None":
    if (
        node
        and node.outputs
        and model
        and model.format == "tflite"
        and 0 <= node.outputs[0] < len(model.tensors)
    ):
        return model.tensors[node.outputs[0]]
    return None


def _own_tensor(default: TensorDescription, tensor: "TensorInfo | None") -> TensorDescription:
    if tensor is None:
        return default
    is_fixed = tensor.shape is not None and min(tensor.shape, default=0) >= 0
    return default._replace(dtype=tensor.dtype, shape=tensor.shape if is_fixed else None, model_tensor=tensor)


def _describe(plan: LayerReading) -> dict[str, Any]:
    layer, node = plan.layer, plan.node
    return {
        "name": layer.name,
        "expected_file": layer.expected,
        "actual_file": layer.actual,
        "tensor": plan.tensor and plan.tensor.name,
        "node": node
        and {
            "operator": node.operator,
            "index": plan.operator,
            "inputs": node.inputs,
            "outputs": node.outputs,
        },
        "first_beyond_tolerance": False,
    }


def print_folders(report: FolderReport, *, json: bool) -> None:
    rows, pairing = report.rows, report.pairing
    unpaired = {"expected": pairing.only_expected, "actual": pairing.only_actual}
    if json:
        summary = {"passed": report.status == 0, "first_beyond_tolerance": report.first_name}
        print_json({**summary, "layers": rows, "unpaired": unpaired})
        return
    header = ["layer", "TFLite node", "read as", "differing", "worst", "SQNR dB", "cosine", "cause", ""]
    table = [header, *map(_cells, rows)]
    has_nodes = any(row["node"] for row in rows)
    table = table if has_nodes else [[cells[0], *cells[2:]] for cells in table]
    print_table(table[0], table[1:], align="<<<>>>>" if has_nodes else "<<>>>>")
    say()
    for side, names in unpaired.items():
        for name in names:
            say(f"unpaired, only in {side}: {name}")
    failed = sum(bool(row["error"]) for row in rows)
    beyond = sum(not row["passed"] for row in rows) - failed
    say(f"{beyond} of {len(rows)} layers beyond tolerance" + (f", {failed} not compared" if failed else ""))
    if report.first_report is not None:
        say()
        say(f"The first is {report.first_name}:")
        print_comparison(report.first_report)


def print_comparison(report: "Comparison") -> None:
    for line in str(report).splitlines():
        say(line)


def _cells(row: dict[str, Any]) -> list[str]:
    node = ""
    if known := row["node"]:
        where = (
            f"node {known['index']}" if known["index"] is not None else f"outputs {list(known['outputs'])}"
        )
        node = f"{known['operator']} ({where})"
    if row["error"]:
        return [row["name"], node, *[""] * 6, "not compared"]
    in_codes = row["max_code_error"] is not None
    return [
        row["name"],
        node,
        f"{row['expected']['holds']}/{row['actual']['holds']}",
        f"{row['differing']} of {row['count']}",
        str(row["max_code_error"]) if in_codes else f"{row['max_error']:#.3g}",
        f"{row['sqnr_db']:.1f}",
        f"{row['cosine']:.6f}",
        row["causes"][0]["kind"] if row["causes"] else "",
        "<- first beyond tolerance" if row["first_beyond_tolerance"] else "" if row["passed"] else "beyond",
    ]
