"""Graphs and their nodes: running an imported network, and generating a small one."""

from __future__ import annotations

import ctypes
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from quantkit_openvx._reference import Reference, context_handle
from quantkit_openvx.data import Array, Data, Tensor
from quantkit_openvx.driver import SAFE_FOR_IMAGES
from quantkit_openvx.errors import UsageError
from quantkit_openvx.formats import whole_number
from quantkit_openvx.kernel import Kernel, Parameter
from quantkit_openvx.layers import Layers

if TYPE_CHECKING:
    from quantkit_openvx.context import Context


class _Wiring:
    """What is bound to each parameter of one node. The graph keeps it, whatever becomes of the `Node`."""

    def __init__(self, parameters: tuple[Parameter, ...]) -> None:
        self.parameters = parameters
        self.bound: dict[int, Data] = {}


class Graph(Layers):
    """Nodes, and the data objects that connect them.

    Add layers or imported networks in the order that they run, write the inputs, and call `process`.

    >>> import quantkit_openvx as vx
    >>> graph = vx.Graph(context := vx.Context())
    >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
    >>> node = graph.add(a, b, total)
    >>> a.write([1, 2]); b.write([10, 20]); graph.process()
    >>> total.read().tolist()
    [11, 22]
    """

    def __init__(self, context: Context) -> None:
        with context_handle(context) as owner:
            super().__init__(context._api, context._api.vxCreateGraph(owner), "Graph", context)
        self._wirings: list[_Wiring] = []
        # vxGenerateNBG crashes on a graph that has been compiled, or that holds a compiled network.
        self._can_generate = True

    def node(self, kernel: Kernel, objects: Sequence[Data] = ()) -> Node:
        """Add a node that runs an imported network, and bind `objects` to its parameters in order.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
        >>> node = graph.add(a, b, total)
        >>> kernel = vx.Kernel(context, graph.generate([a, b], [total]))
        >>> node = vx.Graph(context).node(kernel, [a, b, total])
        """
        with self._using() as graph:
            imported = self._argument(kernel, Kernel)
            for index, data in enumerate(objects):  # first, as a node cannot be taken out again
                _check_fit(self, kernel.parameters, index, data)
            node = Node(self, self._api.vxCreateGenericNode(graph, imported), kernel.parameters)
            self._handle.hold(kernel._handle)
            self._can_generate = False
            for index, data in enumerate(objects):
                node.bind(index, data)
        return node

    def _operator(
        self,
        inputs: Sequence[Tensor],
        out: Tensor,
        create: Callable[..., int],
        constants: Sequence[Tensor | None] = (),
    ) -> Node:
        with self._using() as graph:
            given = [tensor for tensor in constants if tensor is not None]
            tensors = [*inputs, *given, out]
            handles = {tensor: self._argument(tensor, Tensor) for tensor in tensors}
            if not all(tensor.written for tensor in given):
                raise UsageError("write the weights and the bias before adding their layer")
            for tensor in given:
                tensor._make_constant()
            parameters = tuple(
                Parameter(index, "input" if index < len(tensors) - 1 else "output", tensor.spec)
                for index, tensor in enumerate(tensors)
            )
            arguments = [tensor and handles[tensor] for tensor in (*inputs, *constants, out)]
            node = Node(self, create(graph, *arguments), parameters)
            for parameter, tensor in zip(parameters, tensors, strict=True):
                node._record(parameter, tensor)
            node._rebindable = False
        return node

    def verify(self) -> None:
        """Check and compile the graph. The first `process` does so if need be.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
        >>> node = graph.add(a, b, total)
        >>> graph.verify()
        """
        with self._using() as graph:
            self._checked_ends()
            self._can_generate = False
            self._api.vxVerifyGraph(graph)

    def process(self) -> None:
        """Run the graph, and wait for it. Every input must have been written.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
        >>> node = graph.add(a, b, total)
        >>> graph.process()
        Traceback (most recent call last):
        quantkit_openvx.errors.UsageError: an input has not been written in full: ...
        """
        with self._using() as graph:
            inputs, outputs = self._checked_ends()
            for data in inputs:
                if not data.written or (isinstance(data, Array) and data.length < data.spec.size):
                    raise UsageError(f"an input has not been written in full: the {data.spec}")
            self._can_generate = False
            self._api.vxProcessGraph(graph)
            for data in outputs:
                data.written = True

    def generate(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
        """Compile the graph into the bytes of a .nb file, with its inputs and outputs in the given order.

        It can be done once, to a graph that has not been verified or run.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
        >>> node = graph.add(a, b, total)
        >>> graph.generate([a, b], [total])[:4]
        b'VPMN'
        """
        with self._using() as graph:
            if not self._can_generate:
                raise UsageError(
                    "a network can be generated only from a new graph of operators: "
                    "not one that was verified, run or generated, or that holds an imported network"
                )
            lists = [[self._argument(tensor, Tensor) for tensor in side] for side in (inputs, outputs)]
            sources, results = self._checked_ends()
            if sorted(map(id, inputs)) != sorted(map(id, sources)):
                raise UsageError(
                    "`inputs` must list each tensor that the graph reads and does not write, once, "
                    "and no weights or biases"
                )
            if not outputs or len(set(outputs)) != len(outputs) or not set(outputs) <= results:
                raise UsageError("`outputs` must list tensors that the graph writes, each once")
            self._can_generate = False
            first, second = ((len(side), (ctypes.c_void_p * len(side))(*side)) for side in lists)
            self._api.vxIdentifyGraphInputsAndOutputs(graph, *first, *second)
            size = ctypes.c_size_t()
            self._api.vxGenerateNBG(graph, None, ctypes.byref(size))
            network = ctypes.create_string_buffer(size.value)
            self._api.vxGenerateNBG(graph, network, ctypes.byref(size))
        return network.raw

    def _checked_ends(self) -> tuple[set[Data], set[Data]]:
        """The objects that the graph only reads, and those that it writes. A loop would crash the driver."""
        if not self._wirings:
            raise UsageError("the graph has no nodes")
        read: set[Data] = set()
        written: set[Data] = set()
        for wiring in self._wirings:
            for parameter in wiring.parameters:
                if (data := wiring.bound.get(parameter.index)) is None:
                    raise UsageError(f"nothing is bound to parameter {parameter.index}, a {parameter.spec}")
                if parameter.direction == "output" and (data in read or data in written):
                    raise UsageError(
                        f"a node writes a {data.spec} that is already read or written; "
                        "give each output its own object, and add nodes in the order that they run"
                    )
                if parameter.direction == "output" and data.constant:
                    raise UsageError(f"a node writes a layer's weights or bias, the {data.spec}")
                (read if parameter.direction == "input" else written).add(data)
        return {data for data in read - written if not data.constant}, written


class Node(Reference):
    """One step of a graph, from `Graph.node` or a layer. It stays in the graph when it is closed."""

    def __init__(self, graph: Graph, node: int, parameters: tuple[Parameter, ...]) -> None:
        super().__init__(graph._api, node, "Node", graph)
        self._graph = graph
        self._wiring = _Wiring(parameters)
        self._rebindable = True
        graph._wirings.append(self._wiring)

    def bind(self, index: int, data: Data) -> None:
        """Make `data` the network's parameter `index`, in place of any other.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
        >>> node = graph.add(a, b, total)
        >>> kernel = vx.Kernel(context, graph.generate([a, b], [total]))
        >>> node = vx.Graph(context).node(kernel)
        >>> node.bind(0, a)
        """
        with self._using() as node:
            if not self._rebindable:
                raise UsageError("an operator's tensors are fixed when it is added")
            parameter = _check_fit(self, self._wiring.parameters, index, data)
            if data.spec.kind == "image" and not SAFE_FOR_IMAGES.items() <= os.environ.items():
                setting = " ".join(map("=".join, SAFE_FOR_IMAGES.items()))
                message = (
                    f"the driver corrupts its memory for an image parameter; start Python with {setting}"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            self._api.vxSetParameterByIndex(node, parameter.index, data._handle.value)
            self._record(parameter, data)

    def _record(self, parameter: Parameter, data: Data) -> None:
        self._graph._handle.hold(data._handle, slot=(id(self._wiring), parameter.index))
        self._wiring.bound[parameter.index] = data


def _check_fit(user: Reference, parameters: tuple[Parameter, ...], index: int, data: Data) -> Parameter:
    """The driver would run a tensor of the wrong element type, and give wrong results."""
    parameter = parameters[whole_number("the parameter's index", index, 0, len(parameters) - 1)]
    user._argument(data, Data)
    if data.spec != parameter.spec:
        raise UsageError(f"parameter {index} needs a {parameter.spec}, not a {data.spec}")
    return parameter
