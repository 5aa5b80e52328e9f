"""One ADD, SUB or MUL of a model, to compute or to print on its own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from quantkit.errors import Hint, InvalidValueError, QuantkitError, check_choice
from quantkit.firmware.plan_report import PlanReport
from quantkit.graph import Graph, Node, Tensor
from quantkit.models import ModelSource, open_model, read_graph
from quantkit.ops.binary import BinaryPlan
from quantkit.ops.table import prepare, runtime_for

_MOST_INDICES_LISTED = 20


class ModelOperator(NamedTuple):
    """`report.plan(a, b)` computes it."""

    report: PlanReport
    #: Those of a and b, in the model's own layout.
    shapes: tuple[tuple[int, ...], ...]
    #: The codes of a and b, where the model holds them.
    constants: tuple[np.ndarray | None, ...]


def find_operator(
    model: ModelSource, operator: str, index: int | None = None, *, runtime: str | None = None
) -> ModelOperator:
    """The plan of one of a model's element-wise operators.

    Args:
        model: A .tflite or .onnx model, as for `Interpreter`.
        operator: "add", "sub" or "mul".
        index: Its place among all the model's operators. Only a model with several of this kind needs it.
        runtime: Whose arithmetic. None is the format's own.

    >>> report, shapes, _ = find_operator("model.tflite", "add")
    >>> report.plan.left_shift, shapes
    (20, ((1, 4, 4, 8), (1, 4, 4, 8)))
    """
    check_choice("operator", operator, ("add", "sub", "mul"))
    file = open_model(model)
    graph = read_graph(file)
    runtime = graph.format if runtime is None else runtime
    record, where = runtime_for(operator.upper(), runtime), f"{file.path}: " if file.path else ""
    node = _chosen(graph, operator.upper(), index, where)
    try:
        plan = prepare(node, record).plan
        plan.check(plan.operands_of(node), node.outputs)
    except QuantkitError as error:
        raise InvalidValueError(f"{where}{node}: ", error) from None
    operands = node.input(0), node.input(1)
    encodings = tuple(tensor.encoding for tensor in (*operands, node.output) if tensor.encoding)
    if not isinstance(plan, BinaryPlan) or len(encodings) != 3:
        raise InvalidValueError(
            f"{where}{node}: under {runtime} it has mixed types or works in floats, "
            "so it runs only as part of the model"
        )
    report = PlanReport(operator, runtime, node.attributes.get("activation", "none"), encodings, plan)
    arrays = [_as_declared(tensor) for tensor in operands]
    constants = (
        array if tensor.is_constant else None for tensor, array in zip(operands, arrays, strict=True)
    )
    return ModelOperator(report, tuple(array.shape for array in arrays), tuple(constants))


def _chosen(graph: Graph, operator: str, index: int | None, where: str) -> Node:
    candidates = [node for node in graph.nodes if node.operator == operator and node.index is not None]
    matching = [node for node in candidates if index in (None, node.index)]
    if len(matching) == 1:
        return matching[0]
    listed = ", ".join(str(node.index) for node in candidates[:_MOST_INDICES_LISTED])
    listed += ", ..." * (len(candidates) > _MOST_INDICES_LISTED)
    choices = ("for ", Hint("index", flag="--operator"), f" choose from {listed}")
    if index is None:
        fault = f"the model has {len(candidates) or 'no'} {operator} operators"
        raise InvalidValueError(where, fault, *(("; ", *choices) if candidates else ()))
    other = next((node for node in graph.nodes if node.index == index), None)
    fault = f"{other} is no {operator}; " if other else f"there is no operator {index}; "
    raise InvalidValueError(where, fault, *(choices if candidates else ["the model has none"]))


def _as_declared(tensor: Tensor) -> np.ndarray:
    """A constant's codes in the model's layout, and for any other tensor a stand-in of that shape."""
    array = tensor.values if tensor.is_constant else np.broadcast_to(0, tensor.shape)
    return array if tensor.declared_axes is None else array.transpose(tensor.declared_axes)
