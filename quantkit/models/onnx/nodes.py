"""The model's own nodes: who makes and who uses each tensor, and where quantization parameters lie."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import Any, NamedTuple

from quantkit.errors import FileFormatError
from quantkit.models.onnx.protobuf import names, onnx, text

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_DOMAINS = ("", "ai.onnx", "com.microsoft")


class Use(NamedTuple):
    """The names of a tensor of codes and of its parameters, as one node has them."""

    codes: str
    scale: str
    #: Empty if it is left out, which means zero.
    zero_point: str
    axis: int | None = None
    block_size: int = 0

    @property
    def blocked(self) -> bool:
        return self.block_size > 0


class _IntegerForm(NamedTuple):
    """A QOperator node. Each operand is three inputs in a row: codes, scale and zero point."""

    #: The float operator that it stands for.
    type: str
    operands: tuple[int, ...]
    #: Where the output's scale is. Its zero point follows.
    output: int
    bias: int | None = None


_INTEGER_FORMS = {
    "QLinearConv": _IntegerForm("Conv", (0, 3), 6, bias=8),
    "QGemm": _IntegerForm("Gemm", (0, 3), 7, bias=6),
    "QLinearConcat": _IntegerForm("Concat", (), 0),  # any number of operands follow
    "QLinearWhere": _IntegerForm("Where", (1, 4), 7),
    **{f"QLinear{name}": _IntegerForm(name, (0, 3), 6) for name in ("MatMul", "Add", "Mul")},
    **{
        f"QLinear{name}": _IntegerForm(name, (0,), 3)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")
    },
}


@dataclass(eq=False)
class Op:
    """One node of the file."""

    index: int
    #: Its `op_type`. That of an unknown domain has the domain before it.
    label: str
    inputs: list[str]
    outputs: list[str]
    proto: Any

    @classmethod
    def read(cls, index: int, node: Any) -> Op:
        label = (
            text(node.op_type) if node.domain in _DOMAINS else ".".join(names([node.domain, node.op_type]))
        )
        return cls(index, label, names(node.input), names(node.output), node)

    @property
    def integer_form(self) -> _IntegerForm | None:
        return _INTEGER_FORMS.get(self.label)

    @property
    def type(self) -> str:
        """The operator, with QOperator's names as the float ones that they stand for."""
        return self.integer_form.type if self.integer_form else self.label

    @cached_property
    def attributes(self) -> dict[str, Any]:
        try:
            values = {text(each.name): onnx.helper.get_attribute_value(each) for each in self.proto.attribute}
        except ValueError:
            raise FileFormatError(f"the file is damaged: {self} has an attribute of no known type") from None
        return {name: text(value) if isinstance(value, bytes) else value for name, value in values.items()}

    def integer(self, name: str, default: int) -> int:
        value = self.attributes.get(name, default)
        if not isinstance(value, int):
            raise FileFormatError(f"the file is damaged: the {name} of {self} is not an integer")
        return value

    def input(self, position: int) -> str:
        """An input's name, which is empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def operand_uses(self) -> list[Use]:
        """The codes that it reads."""
        if self.label == DEQUANTIZE:
            return [self._use(self.input(0), 1, self.integer("axis", 1))]
        if (form := self.integer_form) is None:
            return []
        weights_axis = {"Conv": 0, "MatMul": -1, "Gemm": 1 - self.integer("transB", 0)}.get(form.type)
        starts = form.operands or range(2, len(self.inputs), 3)
        return [self._use(self.input(at), at + 1, weights_axis if at == 3 else None) for at in starts]

    def output_use(self) -> Use | None:
        """The codes that it writes."""
        output = self.outputs[0] if self.outputs else ""
        if self.label == QUANTIZE:
            return self._use(output, 1, self.integer("axis", 1))
        form = self.integer_form
        if form is None or (form.type == "Gemm" and not self.input(form.output)):  # QGemm may give floats
            return None
        return self._use(output, form.output, None)

    def uses(self) -> list[Use]:
        return [*self.operand_uses(), *filter(None, [self.output_use()])]

    def _use(self, codes: str, scale_at: int, axis: int | None) -> Use:
        if not (codes and self.input(0) and self.input(scale_at) and self.outputs and self.outputs[0]):
            raise FileFormatError(f"the file is damaged: a {self.label} node lacks an input or its output")
        return Use(codes, self.input(scale_at), self.input(scale_at + 1), axis, self.integer("block_size", 0))

    def __str__(self) -> str:
        return f"operator {self.index} ({self.label})"


class Wiring:
    """The main graph's nodes, and the tensors that join them."""

    def __init__(self, graph: Any) -> None:
        self.ops = [Op.read(index, node) for index, node in enumerate(graph.node)]
        self.outputs = names(each.name for each in graph.output)
        self._connect()

    def _connect(self) -> None:
        self.producers = {name: op for op in self.ops for name in op.outputs if name}
        self.consumers: dict[str, list[Op]] = defaultdict(list)
        for op in self.ops:
            for name in filter(None, op.inputs):
                self.consumers[name].append(op)

    def only_consumer(self, name: str) -> Op | None:
        """The node that takes this tensor as its first input, if nothing else needs the tensor."""
        users = self.consumers[name]
        is_only = len(users) == 1 and name not in self.outputs and users[0].inputs[0] == name
        return users[0] if is_only and users[0].outputs else None

    def simplify(self) -> None:
        """Put the nodes in an order in which they can run, and leave out those that only rename."""
        kept: list[Op] = []
        aliases: dict[str, str] = {}
        for op in self._in_order():
            op.inputs = [aliases.get(name, name) for name in op.inputs]
            if op.label == "Identity" and op.inputs and op.outputs and op.outputs[0] not in self.outputs:
                aliases[op.outputs[0]] = op.inputs[0]
            else:
                kept.append(op)
        self.ops = kept
        self._connect()

    def _in_order(self) -> Iterator[Op]:
        if len(self.producers) < sum(bool(name) for op in self.ops for name in op.outputs):
            raise FileFormatError("the file is damaged: two operators write the same tensor")
        waiting = [sum(name in self.producers for name in op.inputs) for op in self.ops]
        ready = [index for index, count in enumerate(waiting) if not count]
        while ready:
            op = self.ops[heappop(ready)]
            yield op
            for user in (user for name in op.outputs for user in self.consumers[name]):
                waiting[user.index] -= 1
                if not waiting[user.index]:
                    heappush(ready, user.index)
        if stuck := [op for op in self.ops if waiting[op.index]]:
            raise FileFormatError(
                f"the file is damaged: its operators form a cycle, which {stuck[0]} waits for"
            )
