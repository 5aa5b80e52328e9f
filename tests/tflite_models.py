"""Builds small .tflite files that LiteRT and TFLite Micro run."""

from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
import pytest
import tflite

# Options tables that are not named after their operator, as LEAKY_RELU's is `LeakyReluOptions`.
_OTHER_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "REDUCE_MAX": "ReducerOptions",
    "REDUCE_MIN": "ReducerOptions",
    "REDUCE_PROD": "ReducerOptions",
    "SUM": "ReducerOptions",
}
# Options whose value is a choice, and the schema's list of choices for each.
_CHOICES = {
    "FusedActivationFunction": tflite.ActivationFunctionType,
    "InDataType": tflite.TensorType,
    "Mode": tflite.MirrorPadMode,
    "OutDataType": tflite.TensorType,
    "OutputType": tflite.TensorType,
    "OutType": tflite.TensorType,
    "Padding": tflite.Padding,
    "QuantizedBiasType": tflite.TensorType,
}


@dataclass
class Tensor:
    """Scales and zero points are written as given, valid or not. With `data`, the tensor is constant."""

    name: str
    shape: tuple
    dtype: str
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    data: object = None
    calibrated_range: tuple | None = None
    shape_signature: tuple | None = None

    @classmethod
    def of(cls, name, shape, encoding):
        """The tensor for a quantkit encoding, or for the name of an unquantized type."""
        if isinstance(encoding, str):
            return cls(name, shape, encoding)
        affine = encoding.as_affine()
        axis = 0 if affine.axis is None else affine.axis % len(shape)
        return cls(name, shape, affine.dtype.name, affine.scale, affine.zero_point, axis)


@dataclass
class Operator:
    """`name` is a builtin's, or else a custom operator's. An input that is left out is -1.

    `options` uses the schema's field names (`StrideW=2`) or a graph's (`stride_w=2, activation="relu"`).
    """

    name: str
    inputs: list
    outputs: list
    version: int = 1
    options: dict = field(default_factory=dict)


def layer_model(name, inputs, outputs, *, version=1, **options):
    """A model of any one operator, with options named as a graph's attributes are.

    An input is a `Tensor`, None if it is left out, or an array or list for an unquantized constant (a list
    is int32). `outputs` is a `Tensor` or several. One whose shape is None gets the shape that LiteRT gives.

        x, y = Tensor("x", (1, 5, 5, 3), "int8", 0.5, 3), Tensor("y", None, "int8", 0.25, -1)
        layer_model("MEAN", [x, [1, 2]], y, keep_dims=True)
    """
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    tensors = [_as_tensor(each, position) for position, each in enumerate(inputs) if each is not None]
    variables = [index for index, tensor in enumerate(tensors) if tensor.data is None]
    numbers = iter(range(len(inputs)))
    operands = [-1 if each is None else next(numbers) for each in inputs]
    results = list(range(len(tensors), len(tensors) + len(outputs)))
    operator = Operator(name, operands, results, version, options)
    return tflite_model(
        with_shapes([*tensors, *outputs], [operator], variables), [operator], variables, results
    )


def with_shapes(tensors, operators, inputs):
    """The tensors, with each shape that is None worked out by LiteRT."""
    unknown = [index for index, tensor in enumerate(tensors) if tensor.shape is None]
    if not unknown:
        return tensors
    pytest.importorskip("ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    draft = [replace(tensor, shape=()) if tensor.shape is None else tensor for tensor in tensors]
    interpreter = Interpreter(
        model_content=tflite_model(draft, operators, inputs, unknown),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    interpreter.invoke()  # some operators size their output only as they run
    for details in interpreter.get_output_details():
        draft[details["index"]].shape = tuple(details["shape"].tolist())
    return draft


def _as_tensor(value, position):
    if isinstance(value, Tensor):
        return value
    array = value if isinstance(value, np.ndarray | np.generic) else np.array(value, np.int32)
    return Tensor(f"constant_{position}", array.shape, array.dtype.name, data=array)


def one_operator_model(name, inputs, output, *, shapes, activation="none", pot_scale_int16=False):
    """A model of one QUANTIZE, DEQUANTIZE, ADD, SUB or MUL.

    `inputs` is a list of encodings and `output` is one; an unquantized side is "float32". `shapes` has
    one shape an input, and the output's is their broadcast.

        one_operator_model("QUANTIZE", ["float32"], qk.Affine("int8", 0.5, 3), shapes=[(100,)])
        one_operator_model("ADD", [a, b], out, shapes=[(4, 3), (3,)], activation="relu6")
    """
    tensors = [Tensor.of(f"input_{i}", *pair) for i, pair in enumerate(zip(shapes, inputs, strict=True))]
    tensors.append(Tensor.of("output", np.broadcast_shapes(*shapes), output))
    options = {}
    if name in ("ADD", "SUB", "MUL"):
        options["FusedActivationFunction"] = getattr(tflite.ActivationFunctionType, activation.upper())
    if name in ("ADD", "SUB"):
        options["PotScaleInt16"] = pot_scale_int16
    operator = Operator(name, list(range(len(inputs))), [len(inputs)], options=options)
    return tflite_model(tensors, [operator], operator.inputs, operator.outputs)


def tflite_model(tensors, operators, inputs, outputs, *, more_subgraphs=()):
    """The bytes of a model. Each of `more_subgraphs` is a tuple of the first four arguments."""
    builder = flatbuffers.Builder()
    graphs = [(tensors, operators, inputs, outputs), *more_subgraphs]
    codes = list(dict.fromkeys((op.name, op.version) for graph in graphs for op in graph[1]))
    buffers = [table(builder, "Buffer")]  # by convention, buffer 0 is empty
    subgraphs = [_subgraph(builder, *graph, codes, buffers) for graph in graphs]
    model = table(
        builder,
        "Model",
        Version=3,
        OperatorCodes=tables(builder, [_operator_code(builder, *code) for code in codes]),
        Subgraphs=tables(builder, subgraphs),
        Buffers=tables(builder, buffers),
    )
    builder.Finish(model, file_identifier=b"TFL3")
    return bytes(builder.Output())


def _subgraph(builder, tensors, operators, inputs, outputs, codes, buffers):
    return table(
        builder,
        "SubGraph",
        Tensors=tables(builder, [_tensor(builder, tensor, buffers) for tensor in tensors]),
        Operators=tables(builder, [_operator(builder, operator, codes) for operator in operators]),
        Inputs=_vector(builder, inputs, "<i4"),
        Outputs=_vector(builder, outputs, "<i4"),
    )


def _tensor(builder, tensor, buffers):
    if tensor.data is not None:
        if tensor.dtype == "int4":
            halves = np.append(tensor.data, 0).astype(np.uint8) & 15
            data = (halves[:-1:2] | halves[1::2] << 4).tobytes()
        else:
            data = np.asarray(tensor.data, tensor.dtype).tobytes()
        builder.Prep(16, len(data))  # the runtimes use constants in place
        buffers.append(table(builder, "Buffer", Data=builder.CreateByteVector(data)))
    quantization = {}
    if tensor.scale is not None:
        zero_points = (
            tensor.zero_point if np.ndim(tensor.zero_point) else [tensor.zero_point] * np.size(tensor.scale)
        )
        quantization["Scale"] = _vector(builder, tensor.scale, "<f4")
        quantization["ZeroPoint"] = _vector(builder, zero_points, "<i8")
        quantization["QuantizedDimension"] = tensor.axis
    if tensor.calibrated_range is not None:
        quantization["Min"], quantization["Max"] = (
            _vector(builder, v, "<f4") for v in tensor.calibrated_range
        )
    return table(
        builder,
        "Tensor",
        Name=builder.CreateString(tensor.name),
        Shape=_vector(builder, tensor.shape, "<i4"),
        ShapeSignature=tensor.shape_signature and _vector(builder, tensor.shape_signature, "<i4"),
        Type=getattr(tflite.TensorType, tensor.dtype.upper()),
        Buffer=0 if tensor.data is None else len(buffers) - 1,
        Quantization=table(builder, "QuantizationParameters", **quantization) if quantization else None,
    )


def _operator(builder, operator, codes):
    # An operator without options gets no table, so the runtimes use their defaults.
    options = None
    if operator.options or operator.name in ("ADD", "SUB", "MUL"):
        options = _OTHER_OPTIONS.get(operator.name, f"{_camel_case(operator.name.lower())}Options")
    fields = dict(_option(builder, name, value) for name, value in operator.options.items())
    return table(
        builder,
        "Operator",
        OpcodeIndex=codes.index((operator.name, operator.version)),
        Inputs=_vector(builder, operator.inputs, "<i4"),
        Outputs=_vector(builder, operator.outputs, "<i4"),
        BuiltinOptionsType=options and getattr(tflite.BuiltinOptions, options),
        BuiltinOptions=options and table(builder, options, **fields),
    )


def _option(builder, name, value):
    """An option's name and value, as the schema has them."""
    name = "FusedActivationFunction" if name == "activation" else _camel_case(name)
    if isinstance(value, str):
        return name, getattr(_CHOICES[name], value.upper())
    return name, _vector(builder, value, "<i4") if np.ndim(value) else value


def _camel_case(name):
    return "".join(word[0].upper() + word[1:] for word in name.split("_"))


def _operator_code(builder, name, version):
    code = getattr(tflite.BuiltinOperator, name, tflite.BuiltinOperator.CUSTOM)
    return table(
        builder,
        "OperatorCode",
        DeprecatedBuiltinCode=min(code, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        BuiltinCode=code,
        CustomCode=builder.CreateString(name) if code == tflite.BuiltinOperator.CUSTOM else None,
        Version=version,
    )


def table(builder, kind, **fields):
    getattr(tflite, f"{kind}Start")(builder)
    for name, value in fields.items():
        if value is not None:
            getattr(tflite, f"{kind}Add{name}")(builder, value)
    return getattr(tflite, f"{kind}End")(builder)


def _vector(builder, values, dtype):
    return builder.CreateNumpyVector(np.array(values, dtype, ndmin=1))


def tables(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()
