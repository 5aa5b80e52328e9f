"""QuantizeLinear and DequantizeLinear on ONNX Runtime, for any `Affine` encoding."""

import ctypes

import numpy as np


def round_trip_session(encoding, shape, outputs=("codes", "values"), real_type="float32", **attributes):
    """Quantizes "x" to "codes", and dequantizes those to "values". `attributes` are QuantizeLinear's."""
    import onnxruntime
    from onnx import helper, numpy_helper

    placement = {"axis": encoding.axis, "block_size": encoding.block_size}
    nodes = [
        helper.make_node(
            "QuantizeLinear", ["x", "scale", "zero_point"], ["codes"], **placement, **attributes
        ),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero_point"], ["values"], **placement),
    ]
    parameters = [
        numpy_helper.from_array(np.array(encoding.scale, real_type), "scale"),
        numpy_helper.from_array(np.array(encoding.zero_point).astype(encoding.dtype), "zero_point"),
    ]
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(real_type)), shape)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "round trip", [x], results, parameters)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def round_trip(x, encoding, **attributes):
    """The bytes that hold ONNX Runtime's codes, and the values that it gets back from them."""
    from onnxruntime import OrtValue

    session = round_trip_session(encoding, x.shape, real_type=x.dtype, **attributes)
    codes, values = session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(x)})
    stored = ctypes.string_at(codes.data_ptr(), codes.tensor_size_in_bytes())
    return np.frombuffer(stored, np.uint8), values.numpy().copy()
