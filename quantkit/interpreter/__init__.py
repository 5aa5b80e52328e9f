"""Runs a whole quantized model as a chosen runtime does."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.arrays import as_numbers
from quantkit.convert import count_losses, dequantize
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, QuantkitError, QuantkitWarning
from quantkit.graph import Tensor
from quantkit.interpreter.operations import Operation, prepare_graph
from quantkit.interpreter.workspace import Runner
from quantkit.jit.threads import map_on_threads
from quantkit.models import ModelSource, TensorInfo, open_model, read_graph
from quantkit.models.model import with_affine
from quantkit.models.values import input_elements
from quantkit.ops.table import Evidence, runtimes_with
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SAMPLES_A_TASK = 16  # enough to repay a cluster's scheduling


class Layer(NamedTuple):
    """What one operator gave."""

    #: Its place among the model's operators.
    index: int  # type: ignore[assignment]
    #: The name that the model's format has for it, such as "CONV_2D" or "QLinearConv".
    operator: str
    outputs: list[np.ndarray]


class Interpreter:
    """A quantized .tflite or .onnx model, computed as a runtime computes it.

    It can be called from several threads at once, and pickles with the model inside it.

    Args:
        model: The path of the model or of a C array that holds it, or its bytes.
        runtime: "tflite", "tflite:single", "tflite:legacy", "xnnpack", "onnx" or a "vivante:..." chip.
            None is the format's own.

    Attributes:
        inputs, outputs: A `TensorInfo` for each, with `name`, `shape`, `dtype` and `encoding`.
        operations: Each operator's `node`, and the `plan` that holds its integer constants.
        unverified: A line for each kind of operator here whose result is approximate, or borrowed from
            another runtime. The first run gives them as a warning.

    >>> interpreter = qk.Interpreter("model.tflite", runtime="tflite")
    >>> [scores] = interpreter.run(np.zeros(interpreter.inputs[0].shape))
    >>> scores.shape, scores.dtype.name
    ((1, 4), 'float32')
    """

    def __init__(self, model: ModelSource, runtime: str | None = None) -> None:
        file = open_model(model)
        # A copy, since the file may be converted again while this object lives.
        self.file = file._replace(contents=bytes(file.contents))
        graph = read_graph(self.file)
        self.runtime = graph.format if runtime is None else runtime
        record = find_runtime(self.runtime)
        if record.operators is None:
            choices = ", ".join(runtimes_with("CONV_2D"))
            raise InvalidValueError(
                f"{runtime} only converts tensors; for a model, ", Hint("runtime"), f" takes {choices}"
            )
        self._name = str(self.file.path or "the model")
        try:
            self.graph, self.operations = prepare_graph(graph, record, self.runtime)
        except QuantkitError as error:
            raise InvalidValueError(f"{self._name}: ", error) from None
        self.inputs = tuple(map(_described, self.graph.inputs))
        self.outputs = tuple(map(_described, self.graph.outputs))
        self.unverified = unverified(self.operations)
        self._must_warn, self._must_check_range = bool(self.unverified), True
        self._runner = Runner(self.graph, self.operations)

    def run(self, *inputs: ArrayLike, raw: bool = False) -> list[np.ndarray]:
        """Run once, and return a list with an array for each output.

        Args:
            inputs: An array for each input, or one list of them. Each has the model's shape, or is flat.
            raw: False takes and gives real values. True takes and gives the types that the model declares,
                which are codes wherever its inputs and outputs are quantized.

        >>> codes = np.zeros((1, 8, 8, 3), np.int8)
        >>> qk.Interpreter("model.tflite").run(codes, raw=True)[0].dtype.name
        'int8'
        """
        outputs = self._runner(self._elements(inputs, raw))
        return outputs if raw else list(map(self._real, self.graph.outputs, outputs))

    def trace(self, *inputs: ArrayLike, raw: bool = False) -> list[Layer]:
        """As `run`, but return a `Layer` for each operator, with its `index`, `operator` and `outputs`.

        >>> layers = qk.Interpreter("model.tflite").trace(np.zeros((1, 8, 8, 3)))
        >>> layers[0].operator, layers[0].outputs[0].shape
        ('CONV_2D', (1, 4, 4, 8))
        """
        known = dict(zip((each.id for each in self.graph.inputs), self._elements(inputs, raw), strict=True))
        layers = []
        for operation in self.operations:
            node = operation.node
            if operation.is_constant:
                results: Sequence[np.ndarray] = [tensor.values.copy() for tensor in node.outputs]
            else:
                arrays = [each.values if each.is_constant else known[each.id] for each in operation.operands]
                results = operation.plan.evaluate(*arrays)
            known.update(zip((tensor.id for tensor in node.outputs), results, strict=True))
            if node.index is not None:
                shown = results if raw else map(self._real, node.outputs, results)
                outputs = list(map(_as_declared, node.outputs, shown))
                layers.append(Layer(node.index, node.label or node.operator, outputs))
        return layers

    def run_batch(
        self, samples: Iterable[Any], *, raw: bool = False, executor: Any = None
    ) -> list[list[np.ndarray]]:
        """What `run` gives for each sample, in order, with the samples shared among the cores.

        Args:
            samples: Arrays, or one array that stacks them. For a model with several inputs, tuples of arrays.
            raw: As for `run`.
            executor: A Dask `Client` or a `concurrent.futures` executor, to do the work instead.

        >>> results = qk.Interpreter("model.tflite").run_batch(np.zeros((5, 8, 8, 3)))
        >>> np.concatenate([outputs[0] for outputs in results]).shape
        (5, 4)
        """
        # A generator may fill one buffer again and again, as a camera's loop does.
        numbered = enumerate(
            samples if isinstance(samples, Sequence | np.ndarray) else map(deepcopy, samples)
        )
        if executor is not None:
            # Dask would otherwise send the model again with every task.
            model = (
                executor.scatter(self, broadcast=True, hash=False) if hasattr(executor, "scatter") else self
            )
            groups = iter(lambda: list(islice(numbered, _SAMPLES_A_TASK)), [])
            futures = [executor.submit(_run_all, model, group, raw) for group in groups]
            return [outputs for future in futures for outputs in future.result()]
        return map_on_threads(lambda each: _run_all(self, [each], raw)[0], numbered)

    def _elements(self, inputs: Sequence[Any], raw: bool) -> Sequence[np.ndarray]:
        if self._must_warn:
            self._must_warn = False
            lines = "".join(f"\n  {line}" for line in self.unverified)
            warnings.warn(
                f"not verified against {self.runtime} itself:{lines}", QuantkitWarning, stacklevel=3
            )
        elements = input_elements(self._name, self.inputs, inputs, self.runtime, raw=raw)
        if self._must_check_range and not raw:
            self._must_check_range = False
            is_one_list = len(inputs) != len(elements)
            self._check_range(inputs[0] if is_one_list else inputs)
        return elements

    def _check_range(self, inputs: Sequence[Any]) -> None:
        """Pixels that were never scaled give scores that look right. Only the first run pays for this."""
        for index, (tensor, given) in enumerate(zip(self.graph.inputs, inputs, strict=True)):
            if tensor.encoding is not None:
                values = as_numbers(given).reshape(tensor.shape)
                lost = sum(count_losses(values, tensor.encoding, runtime=self.runtime))
                if lost > values.size / 2:
                    message = f"input {index}: {lost} of {values.size} values are beyond its range, or NaN"
                    warnings.warn(f"{message}; check their scaling", QuantkitWarning, stacklevel=4)

    def _real(self, tensor: Tensor, elements: np.ndarray) -> np.ndarray:
        return (
            elements
            if tensor.encoding is None
            else dequantize(elements, tensor.encoding, runtime=self.runtime)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreter, (self.file, self.runtime)

    def __repr__(self) -> str:
        return f"<Interpreter of {self._name} under {self.runtime}>"


def _run_all(
    interpreter: Interpreter, numbered: Sequence[tuple[int, Any]], raw: bool
) -> list[list[np.ndarray]]:
    results = []
    for index, sample in numbered:
        try:
            results.append(interpreter.run(sample, raw=raw))
        except (InvalidValueError, InvalidTypeError) as error:
            raise type(error)(f"sample {index}: ", error) from None
    return results


def _described(tensor: Tensor) -> TensorInfo:
    info, encoding = TensorInfo(tensor.name, tensor.shape, tensor.dtype.name), tensor.encoding
    if encoding is None:
        return info
    return with_affine(
        info, np.ravel(encoding.scale).tolist(), np.ravel(encoding.zero_point).tolist(), encoding.axis
    )


def _as_declared(tensor: Tensor, array: np.ndarray) -> np.ndarray:
    return (
        array if tensor.declared_axes is None else np.ascontiguousarray(array.transpose(tensor.declared_axes))
    )


def unverified(operations: Sequence[Operation]) -> tuple[str, ...]:
    doubtful = [each for each in operations if each.cell.evidence is not Evidence.VERIFIED]
    lines = (f"{node.label or node.operator} is {cell.evidence}: {cell.note}" for node, _, cell in doubtful)
    return tuple(dict.fromkeys(lines))
