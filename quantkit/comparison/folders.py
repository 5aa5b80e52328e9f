"""`compare_folders`: two folders of layer dumps, with one comparison a layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from quantkit.comparison.file_pairs import FilePair, FilePairs, pair_files, stem
from quantkit.comparison.layer_names import PAIRINGS, Slot, match_names
from quantkit.comparison.tables import table_lines
from quantkit.comparison.tensor_files import SIDES, FileComparer
from quantkit.element_types import ELEMENT_TYPES
from quantkit.errors import Hint, InvalidValueError, Message, QuantkitError, QuantkitWarning, note
from quantkit.files.description import TensorDescription, describe
from quantkit.files.options import ReadOptions
from quantkit.node_trace import TraceNode, find_node, read_node_trace

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from quantkit.comparison.report import Comparison
    from quantkit.encodings import Encoding
    from quantkit.files.names import FilePath
    from quantkit.models import Model, TensorInfo

_MAP = Hint("mapping", flag="--map")
_MOST_NAMES_LISTED = 5


class FolderLayer(NamedTuple):
    """Two files, and what the trace and the model know of them."""

    files: FilePair
    tensor: TensorInfo | None = None
    node: TraceNode | None = None
    #: The index in the model of the operator that writes the tensor.
    operator: int | None = None


@dataclass(frozen=True, repr=False)
class FolderComparison:
    """How two folders of layer dumps differ. Printed, it is the text of `quantkit diff`."""

    #: Each layer's report as plain data, with `name`, `expected_file`, `actual_file`, `tensor` and `node`.
    #: If the two files could not be compared, `error` says why.
    layers: list[dict[str, Any]]
    #: How the files were paired with each other, and with the model's tensors.
    paired: str
    #: The names of the files that only "expected" has, and those that only "actual" has.
    unpaired: dict[str, list[str]]
    #: The name of the first layer beyond tolerance, and its whole report.
    first_beyond_tolerance: str | None
    first_report: Comparison | None
    warnings: list[QuantkitWarning] = field(default_factory=list)
    errors: list[Message] = field(default_factory=list)
    strict: bool = False

    @property
    def passed(self) -> bool:
        """Whether every pair was compared and passed. If `strict`, there must be no warning either."""
        return all(row["passed"] for row in self.layers) and not (self.strict and self.warnings)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, with the keys of `quantkit diff --json`."""
        names = "passed", "first_beyond_tolerance", "paired", "layers", "unpaired"
        warnings = [warning.for_command() for warning in self.warnings]
        return {name: getattr(self, name) for name in names} | {"warnings": warnings}

    def text(self) -> list[str]:
        """The lines that the command prints, which are without the warnings and errors."""
        rows = self.layers
        header = ["layer", "TFLite node", "read as", "differing", "worst", "SQNR dB", "cosine", "cause", ""]
        table, align = [header, *map(_cells, rows)], "<<<>>>>"
        if not any(row["node"] for row in rows):
            table, align = [[cells[0], *cells[2:]] for cells in table], align[1:]
        lines = [*table_lines(table, align), "", f"Paired {self.paired}."]
        if any(row.get("assumed_zero_point") is not None and row["differing"] for row in rows):
            lines.append("SQNR and cosine assume zero point 0 wherever the encoding is not known.")
        for side, names in self.unpaired.items():
            lines += [f"unpaired, only in {side}: {name}" for name in names]
        beyond = sum(not row["passed"] for row in rows) - len(self.errors)
        failed = f", {len(self.errors)} not compared" * bool(self.errors)
        lines.append(f"{beyond} of {len(rows)} layers beyond tolerance{failed}")
        if self.first_report is not None:
            lines += ["", f"The first is {self.first_beyond_tolerance}:", *self.first_report.text()]
        return lines

    def __repr__(self) -> str:
        remarks = [f"error: {each}" for each in self.errors] + [f"warning: {each}" for each in self.warnings]
        return "\n".join(self.text() + remarks)


class FolderComparer(NamedTuple):
    """Two folders, and how to compare their files. See `compare_folders`."""

    folders: tuple[Path, Path]
    comparer: FileComparer
    #: What is known of a layer that the model does not name.
    default: TensorDescription
    #: A model in which to look up each layer's own tensor.
    like: FilePath | None = None
    mapping: FilePath | None = None
    trace: FilePath | None = None
    pair_by: str | None = None

    def compare(self, watch: Callable[[list[FolderLayer]], Iterable[FolderLayer]] = iter) -> FolderComparison:
        """Compare every pair. `watch` is given the layers and gives them back, and may show progress."""
        mapping = None if self.mapping is None else Path(self.mapping)
        pairs = pair_files(*self.folders, mapping, any_name=self.comparer.reading.format is not None)
        pairs, layers = self._with_tensors(pairs)
        if not layers:
            raise InvalidValueError(
                f"none of the {len(pairs.only_expected)} tensor files in {self.folders[0]} has the name or "
                f"number of one of the {len(pairs.only_actual)} in {self.folders[1]}; pair them with ",
                _MAP._replace(value="FILE"),
            )
        warnings, errors, default = list(_warn_of_missing(pairs)), list[Message](), self.default
        if self.like is not None and not self._are_all_first_outputs(layers):
            # The first output's parameters would be wrong for a layer that the model does not name.
            default = default._replace(shape=None, model_tensor=None, alternatives=())
            if strangers := [layer.files.name for layer in layers if layer.tensor is None]:
                advice = "so they have no encoding; a third column in ", _MAP, " can name each one's tensor"
                warnings.append(
                    QuantkitWarning(f"{self.like} has no tensor for {_some(strangers)}, ", *advice)
                )

        rows, first_name, first_report = [], None, None
        for layer in watch(layers):
            row, name = _describe(layer), layer.files.name
            tensor = default if layer.tensor is None else default.with_model_tensor(layer.tensor)
            paths = self.folders[0] / layer.files.expected, self.folders[1] / layer.files.actual
            try:
                report = self.comparer.compare(paths, tensor._replace(alternatives=()))
            except (QuantkitError, OSError) as error:
                errors.append(Message(error))
                row |= {"passed": False, "error": errors[-1].for_command()}
            else:
                row |= {"error": None, **report.to_dict()}
                warnings += [QuantkitWarning(f"{name}: ", warning) for warning in report.warnings]
                if not report.passed and first_report is None:
                    first_name, first_report, row["first_beyond_tolerance"] = name, report, True
            rows.append(row)
        unpaired = {"expected": pairs.only_expected, "actual": pairs.only_actual}
        return FolderComparison(
            rows, pairs.how, unpaired, first_name, first_report, warnings, errors, self.comparer.strict
        )

    def _with_tensors(self, pairs: FilePairs) -> tuple[FilePairs, list[FolderLayer]]:
        """Each pair with its node and its tensor. The model may also pair files whose names differ."""
        nodes = [] if self.trace is None else read_node_trace(self.trace)
        if self.like is None:
            if named := next((pair.tensor for pair in pairs.pairs if pair.tensor is not None), None):
                raise InvalidValueError(
                    _MAP, f" names the tensor {named!r}: give ", Hint("like"), " without ", Hint("tensor")
                )
            layers = [FolderLayer(pair) for pair in pairs.pairs]
        else:
            from quantkit.models import read_model

            pairs, layers = self._in_model(pairs, read_model(self.like), nodes)
        layers = [
            layer if layer.files.uid is None else layer._replace(node=find_node(nodes, layer.files.uid))
            for layer in layers
        ]
        if self.trace is not None and not any(layer.node for layer in layers):
            note(f"{self.trace} lists none of the layers; it needs the board's names, with _uid_<n>_ in them")
        return pairs, layers

    def _in_model(
        self, pairs: FilePairs, model: Model, nodes: Sequence[TraceNode]
    ) -> tuple[FilePairs, list[FolderLayer]]:
        slots = _slots(model)
        # A guess from the numbers in the names gives way to what the model says of each file.
        sure = [pair for pair in pairs.pairs if not pair.by_number]
        found, ways = [], []
        for side, alone in enumerate((pairs.only_expected, pairs.only_actual)):
            names = [*dict.fromkeys(pair.files[side] for pair in pairs.pairs), *alone]
            matched, by = self._match(SIDES[side], names, model, slots, nodes)
            found.append({name: slot for name, slot in zip(names, matched, strict=True) if slot})
            ways += [PAIRINGS[by]] if by else []

        taken = [{pair.files[side] for pair in sure} for side in (0, 1)]
        free: dict[Slot, tuple[list[str], list[str]]] = {}
        for side, slots_by_name in enumerate(found):
            for name, slot in slots_by_name.items():
                if name not in taken[side]:
                    free.setdefault(slot, ([], []))[side].append(name)
        joined = [FilePair(one[0], other[0]) for one, other in free.values() if len(one) == len(other) == 1]
        if joined:
            pairs = pairs.with_pairs(sure + joined)._replace(how="through the model")

        writers = {id(model.tensors[slot.tensor]): slot.operator for slot in slots}
        layers = []
        for pair in pairs.pairs:
            own = found[0].get(pair.expected) or found[1].get(pair.actual)
            tensor = model.find(pair.tensor) if pair.tensor else own and model.tensors[own.tensor]
            node = None if pair.uid is None else find_node(nodes, pair.uid)
            traced = [slot.operator for slot in slots if node and slot.tensor in node.outputs]
            layers.append(FolderLayer(pair, tensor or None, operator=[writers.get(id(tensor)), *traced][-1]))
        if all(layer.operator is not None for layer in layers):
            layers.sort(key=lambda layer: layer.operator or 0)
        how = f", and with the model's tensors {' and '.join(dict.fromkeys(ways))}" * bool(ways)
        return pairs._replace(how=pairs.how + how), layers

    def _match(
        self, side: str, names: list[str], model: Model, slots: list[Slot], nodes: Sequence[TraceNode]
    ) -> tuple[list[Slot | None], str | None]:
        @cache
        def count(at: int, dtype: str) -> int:
            return self._count(side, names[at], self.default._replace(dtype=dtype, shape=None))

        def fits(at: int, slot: Slot) -> bool:
            return self._fits(count(at, model.tensors[slot.tensor].dtype), model.tensors[slot.tensor])

        matched, by = match_names(list(map(stem, names)), slots, fits, nodes=nodes, pair_by=self.pair_by)
        fitting = sum(slot is not None and fits(at, slot) for at, slot in enumerate(matched))
        # Numbers in names may count samples, not layers. A few of those would fit a layer by chance.
        is_chance = by not in ("name", "trace") and self.pair_by is None and 2 * fitting <= len(names) > 2
        return ([None] * len(names), None) if is_chance else (matched, by)

    def _count(self, side: str, name: str, tensor: TensorDescription) -> int:
        try:
            return self.comparer.size_of(self.folders[SIDES.index(side)] / name, side, tensor)
        except (QuantkitError, OSError):
            return -1  # comparing it will tell what is wrong

    def _fits(self, count: int, tensor: TensorInfo) -> bool:
        if tensor.shape is None or min(tensor.shape, default=0) < 0:
            return count > 0
        return 0 < count <= math.prod(tensor.shape) if self.comparer.partial else count == tensor.size

    def _are_all_first_outputs(self, layers: list[FolderLayer]) -> bool:
        """Whether the files are the model's output for several inputs, and so not its layers."""
        output = self.default.model_tensor
        if output is None or any(layer.tensor for layer in layers):
            return False
        counts = (self._count("expected", layer.files.expected, self.default) for layer in layers)
        if not all(self._fits(count, output) for count in counts):
            return False
        note(f"no file is named after a layer, so all are taken for the output {output.name!r}")
        return True


def compare_folders(
    expected: FilePath,
    actual: FilePath,
    encoding: DTypeLike | Encoding | None = None,
    *,
    like: FilePath | None = None,
    tensor: str | None = None,
    mapping: FilePath | None = None,
    trace: FilePath | None = None,
    pair_by: str | None = None,
    shape: Sequence[int] | None = None,
    runtime: str | None = None,
    expected_dtype: DTypeLike | None = None,
    actual_dtype: DTypeLike | None = None,
    tolerance: float = 0,
    top: int = 5,
    partial: bool = False,
    strict: bool = False,
    **reading: Any,
) -> FolderComparison:
    """Compare two folders of layer dumps, and find the first layer that differs.

    Files pair up by name, with or without the extension, or else by the number in their names.

    Args:
        expected, actual: The host's folder and the board's.
        like: A model, which gives each layer the encoding of its own tensor. A file's name tells which that
            is, by the operator's index (`L05.bin`), the tensor's name or the tensor's index.
        tensor: One tensor of the model, to serve for all the files.
        mapping: A file with lines of `EXPECTED ACTUAL [TENSOR]`, for files whose names tell nothing.
        trace: The vx-delegate's `vx_node_trace_db.json`, for names with `_uid_<n>_` in them.
        pair_by: How to read names that could mean several tensors, such as "operator" or "tensor".
        strict: Do not pass if there is a warning, as there is for a layer that one folder lacks.
        encoding, shape, runtime, expected_dtype, actual_dtype, tolerance, top, partial, reading: As for
            `compare_files`.

    >>> for folder, last in ("host", 4), ("board", 9):
    ...     Path(folder).mkdir()
    ...     qk.save(f"{folder}/conv1.npy", [1, 2])
    ...     qk.save(f"{folder}/conv2.npy", [3, last])
    >>> report = qk.compare_folders("host", "board")
    >>> report.passed, report.first_beyond_tolerance, report.first_report.max_code_error
    (False, 'conv2', 5)
    """
    default = describe(encoding, like=like, tensor=tensor, shape=shape, runtime=runtime)
    dtypes = expected_dtype, actual_dtype
    comparer = FileComparer.of(ReadOptions(**reading), dtypes, tolerance, top, partial, strict)
    folders, model = (Path(expected), Path(actual)), like if tensor is None else None
    return FolderComparer(folders, comparer, default, model, mapping, trace, pair_by).compare()


def _slots(model: Model) -> list[Slot]:
    writers = {id(tensor): each for each in model.operators if not each.subgraph for tensor in each.outputs}
    inputs, outputs = (
        {id(each): at for at, each in enumerate(ends)} for ends in (model.inputs, model.outputs)
    )
    slots = []
    for index, tensor in enumerate(model.tensors):
        if tensor.dtype in ELEMENT_TYPES:
            writer = writers.get(id(tensor))
            operator: tuple[int | None, str] = (writer.index, writer.name) if writer else (None, "")
            slots.append(Slot(index, tensor.name, *operator, inputs.get(id(tensor)), outputs.get(id(tensor))))
    return slots


def _warn_of_missing(pairs: FilePairs) -> Iterable[QuantkitWarning]:
    if pairs.left_out:
        advice = "for other extensions, give ", Hint("format", flag="--in-format")
        note(f"left out {_some(pairs.left_out)}: ", *advice)
    for side, names in ("actual", pairs.only_expected), ("expected", pairs.only_actual):
        if names:
            count = f"{len(names)} layer{'s are' if len(names) > 1 else ' is'}"
            yield QuantkitWarning(f"{count} missing from {side}, and so not compared: {_some(names)}")


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES_LISTED
    return ", ".join(names[:_MOST_NAMES_LISTED]) + f" and {more} more" * (more > 0)


def _describe(layer: FolderLayer) -> dict[str, Any]:
    node = layer.node
    return {
        "name": layer.files.name,
        "expected_file": layer.files.expected,
        "actual_file": layer.files.actual,
        "tensor": layer.tensor and layer.tensor.name,
        "operator_index": layer.operator,
        "node": node
        and {
            "operator": node.operator,
            "index": layer.operator,
            "inputs": node.inputs,
            "outputs": node.outputs,
        },
        "first_beyond_tolerance": False,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    node = ""
    if known := row["node"]:
        where = f"outputs {list(known['outputs'])}" if known["index"] is None else f"node {known['index']}"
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
