"""One small, valid model in each format that has no builder of its own, and a typical TFLite one."""

import json

import numpy as np

from tests.tflite_models import Operator, Tensor, tflite_model


def typical_tflite():
    """Float in, a per-channel fully connected layer, a residual add, and codes out."""
    tensors = [
        Tensor("x", (1, 3), "float32", shape_signature=(-1, 3)),
        Tensor("x_codes", (1, 3), "int8", 0.5, -3, calibrated_range=(-62.5, 65)),
        Tensor("weights", (3, 3), "int8", [0.1, 0.2, 0.3], data=np.eye(3)),
        Tensor("dense", (1, 3), "int8", 0.25, 5),
        Tensor("sum", (1, 3), "int8", 1.0, -10),
    ]
    operators = [
        Operator("QUANTIZE", [0], [1]),
        Operator("FULLY_CONNECTED", [1, 2, -1], [3]),
        Operator("ADD", [1, 3], [4], version=2, options={"FusedActivationFunction": 3}),
    ]
    return tflite_model(tensors, operators, [0], [4])


def onnx_model(nodes, inputs, outputs, **constants):
    """A node is (type, inputs, output[, attributes]); inputs and outputs map names to (type, shape)."""
    from onnx import helper, numpy_helper

    def declare(values):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in values.items()
        ]

    graph = helper.make_graph(
        [helper.make_node(op, names.split(), [out], **dict(*more)) for op, names, out, *more in nodes],
        "graph",
        declare(inputs),
        declare(outputs),
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def typical_onnx():
    nodes = [
        ("QuantizeLinear", "x s z", "x_codes"),
        ("DequantizeLinear", "x_codes s z", "x_real"),
        ("DequantizeLinear", "w ws wz", "w_real", {"axis": -1}),
        ("MatMul", "x_real w_real", "product"),
        ("QuantizeLinear", "product ys", "y_codes"),
        ("DequantizeLinear", "y_codes ys", "y"),
    ]
    return onnx_model(
        nodes,
        {"x": ("float32", ["batch", 3])},
        {"y": ("float32", ["batch", 2])},
        s=np.float32(0.02),
        z=np.int8(-5),
        w=np.ones((3, 2), np.int8),
        ws=np.float32([0.1, 0.2]),
        wz=np.int8([0, 1]),
        ys=np.float32([0.5]),
    ).SerializeToString()


NBG_META = json.dumps(
    {
        "Inputs": {
            "image_7": {
                "name": "image",
                "shape": [1, 3, 4, 4],
                "quantizer": "asymmetric_affine",
                "quantize": {"qtype": "u8", "max_value": 9, "min_value": -1, "scale": 0.5, "zero_point": 7},
            },
            "older_8": {
                "name": "older",
                "shape": [2],
                "dtype": "asymmetric_quantized",
                "quantize": {"qtype": "i8", "scale": [0.25], "zero_point": [-3]},
            },
        },
        "Outputs": {
            "boxes_0": {
                "name": "boxes",
                "shape": [1, 4],
                "dtype": "dynamic_fixed_point",
                "quantize": {"qtype": "i16", "fl": [-2]},
            },
            "scores_1": {"name": "scores", "shape": [1, 10], "dtype": "float16"},
        },
    },
    indent=4,
)

AIMET = json.dumps(
    {
        "version": "0.6.1",
        "activation_encodings": {
            "logits": [
                {"bitwidth": 8, "dtype": "int", "min": -100, "max": 27.5, "offset": -200, "scale": 0.5}
            ],
            "half": [{"bitwidth": 16, "dtype": "float"}],
        },
        "param_encodings": {
            "weight": [
                {"bitwidth": 8, "is_symmetric": "True", "offset": -128, "scale": scale} for scale in (0.25, 2)
            ]
        },
    },
    indent=4,
)

QUANTIZE = """\
# Parameters of a small network
version: 2
quantize_parameters:
  '@attach_Gemm/out0_1:out0':
    qtype: i16
    quantizer: dynamic_fixed_point
    fl: 9
  '@attach_Conv/out0_0:out0':
    dtype: asymmetric_quantized
    method: layer
    max_value: &top
    - 6.0
    min_value:
    - 0.0
    zero_point:
    - 12
    scale:
    - 1e-05
    qtype: u8
  '@input_4:out0':
    qtype: u8
    quantizer: asymmetric_affine
    max_value: *top
    min_value: -1.0
    scale: 0.5
    zero_point: 128
  '@Conv_2:weight':
    qtype: i8
    quantizer: perchannel_symmetric_affine
    scale: [0.1, 0.2]
    channel_dim: 3
  '@Conv_2:bias':
    dtype: asymmetric_quantized
    max_value:
    min_value:
    zero_point: 0
    scale: []
    qtype: i32
  '@Gemm_3:bias':
  '@Softmax_5:out0':
    qtype: float16
    quantizer: float16
customized_quantize_layers: {}
"""
