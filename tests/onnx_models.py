"""Small ONNX models, and what the live ONNX Runtime makes of them."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from quantkit.errors import QuantkitWarning

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")

_CONTRIBUTED = ("QLinear", "QGemm", "MatMulNBits", "GatherBlockQuantized")


class Net:
    """Builds a model node by node. Tensors are names, and an array given as an input becomes a constant."""

    def __init__(self, seed=0, dtype="uint8", opset=21):
        self.rng, self.dtype, self.opset = np.random.default_rng(seed), np.dtype(dtype), opset
        self.nodes, self.constants, self.feed = [], [], {}

    def input(self, shape, dtype=None):
        """A model's input, with random values in `feed`."""
        name, dtype = f"input{len(self.feed)}", np.dtype(dtype or self.dtype)
        self.feed[name] = (
            self.rng.normal(0, 2, shape).astype(dtype) if dtype.kind == "f" else self.codes(shape, dtype)
        )
        return name

    def codes(self, shape, dtype=None):
        whole = np.iinfo(dtype or self.dtype)
        return self.rng.integers(whole.min, whole.max, shape, whole.dtype, endpoint=True)

    def encoding(self, span=8.0):
        """A scale and zero point that cover about this much. Round scales make ties, which are telling."""
        whole = np.iinfo(self.dtype)
        levels = whole.max - whole.min + 1
        scale = np.float32(
            span * self.rng.choice([0.5, 0.6, 1, 1.2, 1.5, self.rng.uniform(0.5, 1.5)]) / levels
        )
        return scale, self.dtype.type(whole.min + self.rng.integers(levels // 4, levels * 3 // 4))

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"{op_type}{len(self.nodes)}_{position}" for position in range(outputs)]
        is_contributed = op_type.startswith(_CONTRIBUTED) and op_type not in ("QLinearConv", "QLinearMatMul")
        domain = "com.microsoft" if is_contributed else None
        self.nodes.append(
            onnx.helper.make_node(op_type, map(self._name, inputs), names, domain=domain, **attributes)
        )
        return names[0] if outputs == 1 else names

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.constants.append(
            onnx.numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}")
        )
        return self.constants[-1].name

    def round_trip(self, x, encoding=None):
        encoding = encoding or self.encoding()
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *encoding), *encoding)

    def real_input(self, shape, encoding=None):
        """An input of codes, dequantized."""
        return self.op("DequantizeLinear", self.input(shape), *(encoding or self.encoding()))

    def weights(self, shape, axis=None, dtype="int8"):
        """Codes, scale and zero point. Codes have 7 bits, so that no x86 CPU's products saturate."""
        count = () if axis is None else shape[axis]
        depth = np.prod(shape) / shape[axis or 0]
        scale = np.float32(self.rng.uniform(0.5, 1, count) / 40 / np.sqrt(depth))
        zero_point = np.full(count, 0 if dtype == "int8" else 60, dtype)
        return (self.rng.integers(-63, 64, shape) + 64 * (dtype == "uint8")).astype(dtype), scale, zero_point

    def layer(self, op_type, x, scale, shape, *, axis=None, dtype="int8", filters=None, **attributes):
        """An operator with dequantized weights and, if it has `filters`, a bias. `scale` is that of x."""
        weights = self.weights(shape, axis, dtype)
        inputs = [self.op("DequantizeLinear", *weights, axis=axis or 0)]
        if filters:
            bias = self.rng.integers(-3000, 3000, filters, np.int32)
            inputs.append(self.op("DequantizeLinear", bias, scale * weights[1], axis=0))
        return self.op(op_type, x, *inputs, **attributes)

    def model(self, *outputs):
        helper = onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        graph = helper.make_graph(
            self.nodes, "net", inputs, map(helper.make_empty_tensor_value_info, outputs), self.constants
        )
        versions = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString()


def session(model, **settings):
    """With one thread, since the order of some float sums depends on how many there are."""
    options = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, "log_severity_level": 3, **settings}.items():
        setattr(options, name, value)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def optimized(model):
    """The model as ONNX Runtime really runs it."""
    with tempfile.TemporaryDirectory() as folder:
        session(model, optimized_model_filepath=(path := str(Path(folder, "optimized.onnx"))))
        return onnx.load(path)


def _make_weights_unsigned(model):
    """Without VNNI, ONNX Runtime's uint8 by int8 products can saturate. Its uint8 by uint8 ones never do."""
    constants = {each.name: each for each in model.graph.initializer}
    for index, node in enumerate(model.graph.node):
        if node.op_type != "QLinearConv":
            continue
        input_type, weight_type = (constants[node.input[place]].data_type for place in (2, 5))
        if (input_type, weight_type) == (onnx.TensorProto.UINT8, onnx.TensorProto.INT8):
            for place in 3, 5:  # the weights and their zero point
                codes = onnx.numpy_helper.to_array(constants[node.input[place]]).view(np.uint8) ^ np.uint8(
                    128
                )
                node.input[place] = f"unsigned {index} {place}"
                model.graph.initializer.append(onnx.numpy_helper.from_array(codes, node.input[place]))


def every_tensor(model, feed, full_range=False):
    """All that ONNX Runtime computes, outputs first. Asking the model itself would change what is fused.

    `full_range` is for weights that use all 8 bits.
    """
    model = optimized(model)
    if full_range:
        _make_weights_unsigned(model)
    inner = {name for node in model.graph.node for name in node.output} - {
        each.name for each in model.graph.output
    }
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(inner)))
    level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return session(model.SerializeToString(), graph_optimization_level=level).run(None, feed)


def _fingerprint(array):
    """ONNX Runtime renames tensors, and holds some int8 as uint8."""
    return (array.view(np.uint8) ^ 128 if array.dtype == np.int8 else array + array.dtype.type(0)).tobytes()


def layers_unlike_live(model, feed, full_range=False):
    """Our layers that ONNX Runtime does not compute too, in either layout, and how many layers there are."""
    live = every_tensor(model, feed, full_range)
    known = {_fingerprint(x) for x in live} | {
        _fingerprint(np.moveaxis(x, -1, 1)) for x in live if x.ndim > 2
    }
    with warnings.catch_warnings(action="ignore", category=QuantkitWarning):
        layers = qk.Interpreter(model).trace(*feed.values(), raw=True)
    unlike = [
        (layer.index, layer.operator)
        for layer in layers
        if not known >= set(map(_fingerprint, layer.outputs))
    ]
    return unlike, len(layers)


def assert_as_live(model, feed, tolerance=0):
    """`run` gives ONNX Runtime's outputs, and each kernel gives what its plan's reference does."""
    interpreter = qk.Interpreter(model)
    with warnings.catch_warnings(action="ignore", category=QuantkitWarning):
        ours = interpreter.run(*feed.values(), raw=True)
    for got, expected in zip(ours, session(model).run(None, feed), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=0, atol=tolerance)
    known = {tensor.id: x for tensor, x in zip(interpreter.graph.inputs, feed.values(), strict=True)}
    for operation in interpreter.operations:
        operands = [each.values if each.is_constant else known[each.id] for each in operation.operands]
        results, explained = operation.plan.evaluate(*operands), operation.plan.reference(*operands)
        np.testing.assert_equal(results, explained if isinstance(explained, tuple) else (explained,))
        known |= {tensor.id: x for tensor, x in zip(operation.node.outputs, results, strict=True)}
    return interpreter
