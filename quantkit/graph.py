"""A model as the interpreter sees it: tensors, and the nodes that compute them, in order.

Every format is described in TFLite's terms. Operators have its names and its order of inputs, images are
NHWC, and attributes are the fields of its schema's options in snake case, with choices in lower case
(`padding="same"`). Only `fused_activation_function` has a shorter name, `activation`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from quantkit.encodings import Affine, Encoding, check_encoding
from quantkit.errors import InvalidValueError


@dataclass(frozen=True, eq=False)
class Tensor:
    """One tensor of a graph, with a fixed shape."""

    #: Its number in the graph. For a TFLite model that is its index in the file.
    id: int
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: None for floats, indices and shapes.
    encoding: Affine | None = None
    #: For a constant, reads its values. They stay in the mapped file until somebody needs them.
    read: Callable[[], np.ndarray] | None = field(default=None, repr=False)
    #: Where the model has another layout than ours, `array.transpose(declared_axes)` is the model's.
    declared_axes: tuple[int, ...] | None = None
    #: The type that the file has, if that packs several codes into a byte. `values` has one in each.
    packed_type: str | None = None

    @property
    def is_constant(self) -> bool:
        return self.read is not None

    @cached_property
    def values(self) -> np.ndarray:
        """A constant's elements, contiguous and in its shape. Do not write to them."""
        if self.read is None:
            raise InvalidValueError(f"tensor {self.name!r} must be a constant, and is computed at run time")
        return self.read()


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. An optional input that is left out is None."""

    operator: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: Its place among the model's own operators. None if the reader added it, as to change a layout.
    index: int | None = None
    #: What the model's format calls the operator, if that is another name.
    label: str | None = None

    @classmethod
    def between(
        cls,
        operator: str,
        inputs: Sequence[Encoding],
        output: Encoding,
        shape: tuple[int, ...] = (),
        **attributes: Any,
    ) -> Node:
        """A node of no model, for an element-wise operator. Only per-channel parameters need the `shape`."""
        tensors = []
        for id, encoding in enumerate([*inputs, output]):
            check_encoding(encoding)
            tensors.append(Tensor(id, f"tensor {id}", shape, encoding.dtype, encoding.as_affine()))
        return cls(operator, tuple(tensors[:-1]), (tensors[-1],), attributes)

    def input(self, position: int) -> Tensor:
        """An input that must be there."""
        tensor = self.optional_input(position)
        if tensor is None:
            raise InvalidValueError(f"input {position} is missing")
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def output(self) -> Tensor:
        """The only output."""
        if len(self.outputs) != 1:
            raise InvalidValueError(f"it has {len(self.outputs)} outputs, and must have one")
        return self.outputs[0]

    def __str__(self) -> str:
        name = self.label or self.operator
        return name if self.index is None else f"operator {self.index} ({name})"


@dataclass(frozen=True, eq=False)
class Graph:
    """What a model computes. Nodes are in the order in which they run."""

    #: The file's format, which is also the name of the runtime that runs it by default.
    format: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...] = field(repr=False)
