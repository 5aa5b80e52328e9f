"""A pretend board. It writes a small model.tflite, an input in.bin, and the uart.log of its layers.

Its firmware is plain NumPy, with one bug. `quantkit replay model.tflite uart.log -i in.bin` names it.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite

INPUT_SHAPE, INPUT_SCALE, INPUT_ZERO_POINT = (1, 24, 24, 3), 1 / 128, 0


class Convolution(NamedTuple):
    """A layer with SAME padding and a ReLU, whose output has the zero point -128."""

    weights: np.ndarray
    weight_scales: np.ndarray
    bias: np.ndarray
    stride: int
    input_scale: float
    input_zero_point: int
    scale: float


def make_layers(rng: np.random.Generator) -> list[Convolution]:
    layers, channels, scale, zero_point = [], INPUT_SHAPE[3], INPUT_SCALE, INPUT_ZERO_POINT
    for filters, taps, stride in (16, 3, 1), (24, 1, 1), (24, 3, 1), (32, 1, 2), (10, 1, 2):
        weights = rng.integers(-127, 128, (filters, taps, taps, channels), np.int8)
        weight_scales = (rng.uniform(0.012, 0.024, filters) / taps / channels**0.5).astype(np.float32)
        bias = (rng.normal(0.1, 0.2, filters) / scale / weight_scales).astype(np.int32)
        out_scale = float(np.float32(rng.uniform(0.008, 0.012)))
        layers.append(Convolution(weights, weight_scales, bias, stride, scale, zero_point, out_scale))
        channels, scale, zero_point = filters, out_scale, -128
    return layers


def convolve(layer: Convolution, x: np.ndarray, has_bug: bool) -> np.ndarray:
    """The firmware's kernel, with TFLite's integer arithmetic."""
    taps, edge = layer.weights.shape[1], layer.weights.shape[1] // 2
    fill = 0 if has_bug else layer.input_zero_point  # the bug: memset(buffer, 0, size)
    padded = np.pad(x.astype(np.int64), [(0, 0), (edge, edge), (edge, edge), (0, 0)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(padded - layer.input_zero_point, (taps, taps), (1, 2))
    sums = np.einsum("nhwcij,oijc->nhwo", windows[:, :: layer.stride, :: layer.stride], layer.weights)
    fraction, shift = np.frexp(layer.input_scale * layer.weight_scales.astype(np.float64) / layer.scale)
    high = (sums + layer.bias) * np.rint(fraction * 2**31).astype(np.int64) + 2**30 >> 31
    steps = high + (1 << -shift - 1) >> -shift  # ties of negative sums do not matter after a ReLU
    return np.clip(steps - 128, -128, 127).astype(np.int8)


def model_file(layers: list[Convolution]) -> bytes:
    """The layers as a TFLite flatbuffer."""
    builder = flatbuffers.Builder()

    def table(kind: str, **fields: Any) -> int:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                fields[name] = builder.CreateNumpyVector(value)
            elif isinstance(value, list):
                builder.StartVector(4, len(value), 4)
                for offset in reversed(value):
                    builder.PrependUOffsetTRelative(offset)
                fields[name] = builder.EndVector()
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    tensors, operators, buffers = [], [], [table("Buffer")]

    def tensor(name: str, values: np.ndarray, scale: Any, zero_point: int | None = None) -> int:
        """Without a zero point it is a constant."""
        scales = np.array(scale, np.float32, ndmin=1)
        if zero_point is None:
            buffers.append(table("Buffer", Data=values.ravel().view(np.uint8)))
        zero_points = np.full(scales.size, zero_point or 0, np.int64)
        fields = {
            "Name": builder.CreateString(name),
            "Shape": np.array(values.shape, np.int32),
            "Type": getattr(tflite.TensorType, values.dtype.name.upper()),
            "Buffer": len(buffers) - 1 if zero_point is None else 0,
            "Quantization": table("QuantizationParameters", Scale=scales, ZeroPoint=zero_points),
        }
        tensors.append(table("Tensor", **fields))
        return len(tensors) - 1

    x = np.zeros(INPUT_SHAPE, np.int8)
    last = tensor("image", x, INPUT_SCALE, INPUT_ZERO_POINT)
    for at, layer in enumerate(layers):
        weights = tensor(f"weights_{at}", layer.weights, layer.weight_scales)
        bias = tensor(f"bias_{at}", layer.bias, layer.input_scale * layer.weight_scales)
        x = convolve(layer, x, has_bug=False)  # for its shape
        inputs, last = [last, weights, bias], tensor(f"conv_{at}", x, layer.scale, -128)
        relu = tflite.ActivationFunctionType.RELU
        options = table(
            "Conv2DOptions", StrideH=layer.stride, StrideW=layer.stride, FusedActivationFunction=relu
        )
        ends = {"Inputs": np.array(inputs, np.int32), "Outputs": np.array([last], np.int32)}
        kind = tflite.BuiltinOptions.Conv2DOptions
        operators.append(table("Operator", BuiltinOptionsType=kind, BuiltinOptions=options, **ends))
    ends = {"Inputs": np.array([0], np.int32), "Outputs": np.array([last], np.int32)}
    graph = table("SubGraph", Tensors=tensors, Operators=operators, **ends)
    conv = tflite.BuiltinOperator.CONV_2D
    code = table("OperatorCode", DeprecatedBuiltinCode=conv, BuiltinCode=conv, Version=3)
    model = table("Model", Version=3, OperatorCodes=[code], Subgraphs=[graph], Buffers=buffers)
    builder.Finish(model, file_identifier=b"TFL3")
    return bytes(builder.Output())


def run_board(folder: Path, has_bug: bool = True) -> None:
    """Write model.tflite, in.bin and uart.log into the folder."""
    rng = np.random.default_rng(0)
    layers, x = make_layers(rng), rng.integers(-128, 128, INPUT_SHAPE, np.int8)
    (folder / "model.tflite").write_bytes(model_file(layers))
    x.tofile(folder / "in.bin")
    with (folder / "uart.log").open("w") as log:
        print("Booting demo firmware", file=log)
        for index, layer in enumerate(layers):
            x = convolve(layer, x, has_bug)
            print(f"Layer {index}:", file=log)
            np.savetxt(log, x.reshape(-1, x.shape[3]), "%d")
        print("Inference done", file=log)


if __name__ == "__main__":
    run_board(Path(), has_bug="--fixed" not in sys.argv)
    print("Wrote model.tflite, in.bin and uart.log")
