"""One operator on the real runtimes, for tests and benchmarks. Each function returns a call that runs it."""

import numpy as np

from tests.tflite_models import one_operator_model


def litert(operator, encodings, output, *arrays, kernels="xnnpack", threads=1, **options):
    """`kernels` is "xnnpack", "own" or "reference". The result is a view that the next run overwrites."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = {
        "xnnpack": OpResolverType.BUILTIN,
        "own": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "reference": OpResolverType.BUILTIN_REF,
    }[kernels]
    model = one_operator_model(
        operator, encodings, output, shapes=[array.shape for array in arrays], **options
    )
    interpreter = Interpreter(
        model_content=model, num_threads=threads, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    delegated = any(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details())
    assert delegated == (kernels == "xnnpack")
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
