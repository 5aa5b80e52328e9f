"""`replay`: a board's layers against the model's arithmetic, with the first wrong one and its cause."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_numbers
from quantkit.comparison.pair import is_constant
from quantkit.comparison.replay.blame import Investigation, compare_dump, exact, wrong_size
from quantkit.comparison.replay.dumps import gather_dumps
from quantkit.comparison.replay.placing import Placed, place_dumps
from quantkit.comparison.replay.report import Replay, ReplayedLayer
from quantkit.comparison.replay.walk import (
    Prepared,
    Tensors,
    Walk,
    agrees,
    best_walks,
    largest_error,
    run_through,
)
from quantkit.comparison.tensor_files import collected_warnings
from quantkit.comparison.tensors import check_tolerance
from quantkit.element_types import element_type
from quantkit.errors import Hint, InvalidValueError, QuantkitError, warn
from quantkit.files.names import is_stream
from quantkit.files.options import IMAGE_OPTIONS, ReadOptions
from quantkit.graph import Node
from quantkit.interpreter import Interpreter
from quantkit.interpreter.operations import prepare_graph
from quantkit.models import ModelSource, read_graph
from quantkit.models.element_files import load_elements
from quantkit.models.values import as_elements, check_input_count, encode
from quantkit.node_trace import read_node_trace
from quantkit.ops.table import Evidence, runtimes_with
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from quantkit.files.names import FilePath

__all__ = ["Replay", "ReplayedLayer", "replay"]

_PC_RUNTIME = "xnnpack"
_INPUT_ROUNDINGS = "vnn", "tflite", "onnx", "xnnpack"


def replay(
    model: ModelSource,
    board: Any,
    *inputs: ArrayLike | FilePath,
    runtime: str | None = None,
    tolerance: float = 0,
    partial: bool = False,
    strict: bool = False,
    trace: FilePath | None = None,
    pair_by: str | None = None,
    board_dtype: DTypeLike | None = None,
    **reading: Any,
) -> Replay:
    """Check a board's layers against the model, and find the first wrong operator and its fault.

    Each layer is computed from the board's own inputs to it, so errors do not pile up, and a second bug
    shows as well as the first. A cause is given only if it reproduces every code of the wrong layer.

    Args:
        model: A quantized .tflite or .onnx model: its path, or its bytes.
        board: What the board computed: any of its layers, or only its output. Give the path of a folder
            of dumps, of a log or of one file; a dict of arrays by operator index or by tensor name; a
            list of `Layer`; or one array. Integers are codes, and floats are real values.
        inputs: A file or an array for each input of the model. Integers are codes here too. They may be
            left out if the board dumped them.
        runtime: The one runtime to compare with. By default all that suit the model are tried.
        tolerance: Pass layers that are within this many codes.
        partial: Compare a dump that was cut short as far as it goes, and do not refuse it.
        strict: Do not pass if there is a warning.
        trace: The vx-delegate's `vx_node_trace_db.json`, for dumps with `_uid_<n>_` in their names.
        pair_by: How to read names that are ambiguous: "operator", "operator-from-1", "tensor", "name"
            or "order".
        board_dtype: The type of the board's files, if it is not each tensor's own: "float32" for raw
            real values.
        reading: The other keywords of `load`. Those of images are for the inputs, and the rest for the board.

    >>> x = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 3), np.int8)
    >>> layers = qk.Interpreter("model.tflite").trace(x, raw=True)
    >>> layers[0].outputs[0][:, -1] = 0  # a loop that stops one row early
    >>> report = qk.replay("model.tflite", layers[:1], x)
    >>> report.first_bad, report.causes[0].kind, report.causes[0].detail
    (0, 'unwritten', 'leaves the last row of 4 unwritten, holding 0')
    """
    check_tolerance(tolerance)
    options = ReadOptions(**reading).checked()
    own = Interpreter(model, runtime)
    suitable = _suitable_runtimes(own.graph.format)
    with collected_warnings() as warnings:
        given = _given_inputs(own, inputs, options, own.runtime)
        dtype = None if board_dtype is None else element_type(board_dtype).name
        dumps, paired = place_dumps(
            gather_dumps(board, options.without(IMAGE_OPTIONS), dtype),
            own.graph,
            cache(lambda: run_through(own.operations, given)),
            nodes=() if trace is None else read_node_trace(trace),
            pair_by=pair_by,
            partial=partial,
        )
        dumped = {each.id: dumps[each.id] for each in own.graph.inputs if each.id in dumps}
        boards_own = {id: dump.as_input() for id, dump in dumped.items() if dump.is_whole}

        models, remarks = list(_prepared_for([] if runtime else suitable, own)), []
        walks = best_walks(models, given | boards_own, dumps, tolerance)
        if walks[0].differing and not dumped:
            for name, other in _rounded_otherwise(own, inputs, options, given):
                if (found := best_walks(models, other, dumps, tolerance))[0].mismatch < walks[0].mismatch:
                    given, walks = other, found
                    remarks = [f"The input's real values were rounded to codes as {name} rounds them."]
        best, start = walks[0], given | boards_own
        checked_inputs = list(_checked_inputs(own, given, dumps, partial))
        investigation = Investigation(walks, dumps, suitable, partial, tolerance)
        investigation.run()
        layers = list(_layers(best, investigation))
        _warn_of_gaps(best, layers, dumps)
        if given and not dumped and not (layers[0].passed or layers[0].causes):
            remarks.append("The very first dump is wrong, so check that the board had this same input.")

    runtimes = [each.model.runtime for each in walks if not each.differing]
    is_puzzling = runtimes and _PC_RUNTIME not in runtimes and own.graph.format == "tflite"
    pc = next((each for each in models if each.runtime == _PC_RUNTIME and is_puzzling), None)
    return Replay(
        runtimes=runtimes,
        tried=[each.runtime for each in models],
        runtime=best.model.runtime,
        layers=layers,
        inputs=checked_inputs,
        operators=len({node.index for node in own.graph.nodes} - {None}),
        paired=paired,
        pc_difference=pc and _on_the_pc(pc, start, dumps),
        remarks=[*remarks, *_on_unverified(best, layers)],
        warnings=warnings,
        strict=bool(strict),
    )


def _suitable_runtimes(format: str) -> list[str]:
    """Those that run convolutions. Models are converted for the others, but ONNX Runtime takes only ONNX."""
    names = [name for name in runtimes_with("CONV_2D") if name != "onnx" or format == "onnx"]
    return sorted(names, key=lambda name: not name.startswith(format))


def _prepared_for(names: Sequence[str], own: Interpreter) -> Iterator[Prepared]:
    """The model under its own runtime, and then under each of these that can run it."""
    yield Prepared(own.runtime, own.graph, own.operations)
    graph = cache(lambda: read_graph(own.file))  # reading takes longer than preparing
    for name in names:
        try:
            if name != own.runtime:
                yield Prepared(name, *prepare_graph(graph(), find_runtime(name), name))
        except QuantkitError:
            pass  # it cannot run this model


def _given_inputs(
    own: Interpreter, inputs: Sequence[Any], options: ReadOptions, runtime: str
) -> dict[int, np.ndarray]:
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple) and len(inputs[0]) == len(own.inputs):
        inputs = (
            inputs[0]
            if all(np.ndim(each) or isinstance(each, str | os.PathLike) for each in inputs[0])
            else inputs
        )
    if inputs:
        check_input_count(own.file.path or "the model", len(own.inputs), len(inputs))
    for_images = ReadOptions(**{name: getattr(options, name) for name in IMAGE_OPTIONS})
    given = {}
    for tensor, info, each in zip(own.graph.inputs, own.inputs, inputs, strict=False):
        if isinstance(each, str | os.PathLike):
            elements = load_elements(info, each, runtime, for_images)
        else:
            array = as_numbers(each)
            are_codes = array.dtype.kind in "iu" and tensor.dtype.kind in "iu"
            elements = as_elements(info, array) if are_codes else encode(info, array, runtime)
        given[tensor.id] = elements.reshape(tensor.shape)
    return given


def _rounded_otherwise(
    own: Interpreter, inputs: Sequence[Any], options: ReadOptions, given: Tensors
) -> Iterator[tuple[str, dict[int, np.ndarray]]]:
    """Inputs that were given as real values, as each other runtime rounds them. Photos have many ties."""
    if any(isinstance(each, str | os.PathLike) and is_stream(each) for each in inputs):
        return  # it cannot be read again
    seen = [given]
    for name in (each for each in _INPUT_ROUNDINGS if each != own.runtime):
        with collected_warnings():  # they were given the first time
            other = _given_inputs(own, inputs, options, name)
        if not any(all(np.array_equal(each[id], other[id], equal_nan=True) for id in given) for each in seen):
            seen.append(other)
            yield name, other


def _checked_inputs(
    own: Interpreter, given: Tensors, dumps: Mapping[int, Placed], partial: bool
) -> Iterator[ReplayedLayer]:
    """The inputs that the board dumped, against those that were given."""
    for at, tensor in enumerate(own.graph.inputs):
        if tensor.id in dumps and tensor.id in given:
            dump = dumps[tensor.id]
            is_same = agrees(given[tensor.id], dump.values) and (dump.is_whole or partial)
            report = None if is_same else compare_dump(given[tensor.id], dump, partial, 0)
            causes = exact(report) if report else ()
            yield ReplayedLayer(
                None, f"input {at}", tensor.name, dump.label, dump.values.size, report, causes
            )


def _layers(best: Walk, investigation: Investigation) -> Iterator[ReplayedLayer]:
    def named(node: Node) -> tuple[int | None, str]:
        return node.index, node.label or node.operator

    last_index = 0
    for node in best.model.graph.nodes:
        # A step that the reader added, such as a change of layout, counts as the operator before it.
        last_index = last_index if node.index is None else node.index
        for dump in (investigation.dumps[each.id] for each in node.outputs if each.id in investigation.dumps):
            finding, computed = investigation.findings.get(dump.tensor.id), best.computed.get(dump.tensor.id)
            if not (dump.is_whole or finding or (investigation.partial and dump.values.size)):
                raise wrong_size(dump)
            count = 0 if computed is None else min(dump.values.size, computed.size)
            layer = ReplayedLayer(last_index, named(node)[1], dump.tensor.name, dump.label, count)
            if finding is None:
                yield layer
                continue
            in_doubt = tuple(named(each) for each in finding.in_doubt if each.index is not None)
            yield replace(
                layer,
                comparison=finding.comparison,
                causes=finding.causes,
                in_doubt=in_doubt,
                is_inside=finding.is_inside,
                clues=finding.clues,
                only_the_dump=finding.only_the_dump,
            )


def _warn_of_gaps(best: Walk, layers: list[ReplayedLayer], dumps: Mapping[int, Placed]) -> None:
    """Warn of whatever would make a pass mean less than it seems to."""
    inputs = Hint("inputs", flag="-i")
    compared = [dump for id, dump in dumps.items() if id in best.computed]
    if not compared:
        if not layers:
            raise InvalidValueError("the board dumped only the model's input, and no layer")
        raise InvalidValueError("nothing can be compared without the model's input; give it with ", inputs)
    if unknown := [layer.index for layer in layers if not layer.count]:
        warn(
            f"operator {unknown[0]} was not compared, since the model's input is not known; give it with ",
            inputs,
        )
    graph = best.model.graph
    covered = {dump.tensor.id for dump in compared}
    for node in reversed(graph.nodes):
        if any(each.id in covered for each in node.outputs):
            covered |= {each.id for each in node.inputs if each}
    if unseen := [
        node for node in graph.nodes if node.index is not None and node.outputs[0].id not in covered
    ]:
        rest = f" and {len(unseen) - 1} more" * (len(unseen) > 1)
        warn(f"layers are missing: no dump comes after {unseen[0]}{rest}, so a fault there would not show")
    if all(is_constant(dump.values) for dump in compared) and not best.differing:
        warn("every dump is constant, so a board that computed nothing might pass as well")


def _on_unverified(best: Walk, layers: list[ReplayedLayer]) -> Iterator[str]:
    """Where our own arithmetic for this runtime is not known to be exact, a difference may be ours."""
    doubted = {index for layer in layers if not layer.passed for index, _ in layer.in_doubt}
    cells = {
        each.node.label or each.node.operator: each.cell
        for each in best.model.operations
        if each.node.index in doubted and each.cell.evidence is not Evidence.VERIFIED
    }
    for name, cell in cells.items():
        yield f"quantkit's {name} for {best.model.runtime} is {cell.evidence}: {cell.note}."


def _on_the_pc(pc: Prepared, start: Tensors, dumps: Mapping[int, Placed]) -> str | None:
    """How a whole run under LiteRT's default kernels differs from the dumps, if it does."""
    tensors = run_through(pc.operations, start)
    written = [(node, each.id) for node in pc.graph.nodes for each in node.outputs if each.id in tensors]
    differing = [
        (node, id) for node, id in written if id in dumps and not agrees(tensors[id], dumps[id].values)
    ]
    if not differing:
        return None
    (first, _), (last, id) = differing[0], differing[-1]
    codes = dumps[id].values
    count = np.count_nonzero(tensors[id].reshape(-1)[: codes.size] != codes)
    since = f" from {first} on" * (first is not last)
    return (
        f"LiteRT's default kernels round differently{since}, which changes "
        f"{count:,} of the {codes.size:,} codes of {last}, by up to {largest_error(tensors[id], codes):.6g}"
    )
