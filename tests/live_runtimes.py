"""The real runtimes, for tests and benchmarks.

`every_tensor` runs any .tflite model once. `litert`, `tflite_micro` and `onnx_runtime` each return a call
that runs one element-wise operator.
"""

import flatbuffers
import numpy as np
import pytest

from tests.tflite_models import one_operator_model


class Refused(Exception):
    """The runtime does not take the model."""


def every_tensor(model, *inputs, kernels):
    """What each operator of a model gives, as a dict of arrays by the tensor's index in the file.

    `model` is the file's bytes. `kernels` is "micro" for TFLite Micro, or one of LiteRT's: "reference", "own"
    (without a delegate) or "xnnpack" (its default). "tflite" is Micro, or "reference" where Micro refuses.
    """
    if kernels == "tflite":
        try:
            return every_tensor(model, *inputs, kernels="micro")
        except Refused:
            return every_tensor(model, *inputs, kernels="reference")
    try:
        return _from_micro(model, inputs) if kernels == "micro" else _from_litert(model, inputs, kernels)
    except (RuntimeError, ValueError) as error:
        raise Refused(f"{kernels}: {error}") from error


def outputs(model, *inputs, kernels):
    """The model's own outputs, as a list. The arguments are those of `every_tensor`."""
    tensors = every_tensor(model, *inputs, kernels=kernels)
    return [tensors[index] for index in _unpack(model).subgraphs[0].outputs]


def is_delegated(model):
    """Whether XNNPACK takes any of the model's operators."""
    return _has_delegate(litert_interpreter(model, "xnnpack"))


def litert_interpreter(model, kernels="xnnpack", threads=1):
    """LiteRT's interpreter for a model's bytes, ready to run."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = {
        "xnnpack": OpResolverType.BUILTIN,
        "own": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "reference": OpResolverType.BUILTIN_REF,
    }[kernels]
    interpreter = Interpreter(
        model_content=model, num_threads=threads, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    return interpreter


def _has_delegate(interpreter):
    return any(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details())


def _unpack(model):
    pytest.importorskip("ai_edge_litert")
    from ai_edge_litert.schema_py_generated import ModelT

    return ModelT.InitFromPackedBuf(model, 0)


def _computed(graph):
    return [int(index) for operator in graph.operators for index in operator.outputs]


def _from_micro(model, inputs):
    pytest.importorskip("tflite_micro")
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    graph = _unpack(model).subgraphs[0]
    elements = sum(1 if tensor.shape is None else int(np.prod(tensor.shape)) for tensor in graph.tensors)
    interpreter = Interpreter.from_bytes(
        model, arena_size=(1 << 20) + 8 * elements, intrepreter_config=InterpreterConfig.kPreserveAllTensors
    )
    for position, array in enumerate(inputs):
        interpreter.set_input(array, position)
    interpreter.invoke()
    return {index: np.array(interpreter.GetTensor(index, 0)["tensor_data"]) for index in _computed(graph)}


def _from_litert(model, inputs, kernels):
    # XNNPACK keeps its inner tensors to itself, so the model is rewritten to have them all as outputs.
    unpacked = _unpack(model)
    graph = unpacked.subgraphs[0]
    graph.outputs, unpacked.signatureDefs = _computed(graph), None
    for tensor in graph.tensors:
        if tensor.quantization is not None and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = (
                0  # old converters wrote 3 for a bias, and LiteRT refuses
            )
    builder = flatbuffers.Builder(len(model) + 4096)
    builder.Finish(unpacked.Pack(builder), file_identifier=b"TFL3")
    interpreter = litert_interpreter(bytes(builder.Output()), kernels)
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return {index: interpreter.get_tensor(index) for index in graph.outputs}


def litert(operator, encodings, output, *arrays, kernels="xnnpack", threads=1, **options):
    """`kernels` is "xnnpack", "own" or "reference". The result is a view that the next run overwrites."""
    model = one_operator_model(
        operator, encodings, output, shapes=[array.shape for array in arrays], **options
    )
    interpreter = litert_interpreter(model, kernels, threads)
    assert _has_delegate(interpreter) == (kernels == "xnnpack")
    for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(details["index"], array)
    result = interpreter.tensor(interpreter.get_output_details()[0]["index"])
    # The public invoke() refuses to run while a view of a tensor is alive.
    invoke = interpreter._interpreter.Invoke

    def run():
        invoke()
        return result()

    return run


def tflite_micro(operator, encodings, output, *arrays, **options):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    model = one_operator_model(
        operator, encodings, output, shapes=[array.shape for array in arrays], **options
    )
    interpreter = Interpreter.from_bytes(
        model, arena_size=(1 << 16) + 16 * sum(array.size for array in arrays)
    )

    def run():
        for index, array in enumerate(arrays):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return interpreter.get_output(0)

    return run


def onnx_runtime(operator, encoding, array, threads=1):
    """QuantizeLinear or DequantizeLinear, into a preallocated output."""
    import onnxruntime
    from onnx import helper, numpy_helper

    out = np.empty(array.shape, encoding.dtype if operator == "QuantizeLinear" else np.float32)
    x, y = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in (("x", array), ("y", out))
    )
    parameters = [
        numpy_helper.from_array(np.array(encoding.scale, np.float32), "scale"),
        numpy_helper.from_array(np.array(encoding.zero_point, encoding.dtype), "zero_point"),
    ]
    node = helper.make_node(operator, ["x", "scale", "zero_point"], ["y"], axis=encoding.axis)
    graph = helper.make_graph([node], operator, [x], [y], parameters)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", array)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)

    def run():
        session.run_with_iobinding(binding)
        return out

    return run
