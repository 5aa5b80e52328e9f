import pickle

import numpy as np
import pytest

import quantkit as qk
from quantkit.convert import count_losses

UINT8 = qk.Affine("uint8", 0.5, 3)


@pytest.mark.parametrize(
    ("runtime", "expected"), [("vnn", [4, 5, 3, 1]), ("ovxlib", [3, 5, 3, 1]), ("tflite", [4, 5, 2, 0])]
)
def test_runtimes_part_on_ties(runtime, expected):
    assert qk.quantize([0.25, 0.75, -0.25, -1.25], UINT8, runtime=runtime).tolist() == expected


def test_a_cast_of_integers_keeps_every_digit():
    assert qk.quantize([2**24 + 1, 2**40, -(2**40)], qk.Plain("int32")).tolist() == [
        2**24 + 1,
        2**31 - 1,
        -(2**31),
    ]


def test_requantize_goes_through_float32_under_other_runtimes():
    source, target = qk.Affine("int8", 0.5), qk.Affine("int8", 1.0)
    assert qk.requantize([1, 3, 5, -1], source, target, runtime="onnx").tolist() == [0, 2, 2, 0]
    assert qk.requantize([1, 3], source, qk.Plain("float16")).tolist() == [0.5, 1.5]


def test_losses():
    assert count_losses([np.nan, -1.5, -2, 126, 127, np.inf], UINT8) == (3, 1)
    assert count_losses([1e5, np.inf, 1], qk.Plain("float16"), runtime="onnx") == (1, 0)
    assert count_losses([1e5, np.inf, 1], qk.Plain("float16")) == (2, 0)
    assert count_losses([1e300, np.inf], qk.Plain("bfloat16")) == (1, 0)
    assert count_losses([2**31 - 1, 2**31, -(2**31) - 1, -(2**31) - 2], qk.Plain("int32")) == (3, 0)
    assert count_losses([2**31 - 1], qk.Plain("int32")) == (0, 0)


@pytest.mark.parametrize(
    "encoding",
    [UINT8, qk.Affine("int8", [0.1, 0.2], axis=-1), qk.FixedPoint("int16", -3), qk.Plain("bfloat16")],
)
def test_encodings_are_values(encoding):
    for copy in (
        pickle.loads(pickle.dumps(encoding)),
        eval(repr(encoding), {name: getattr(qk, name) for name in ("Affine", "FixedPoint", "Plain")}),
    ):
        assert copy == encoding and hash(copy) == hash(encoding)
    with pytest.raises(AttributeError):
        encoding.dtype = "int8"


def read_only(array):
    array.flags.writeable = False
    return array


REFUSED = [
    *((ValueError, "scale", lambda s=s: qk.Affine("uint8", s)) for s in (0, -1, np.nan, np.inf, 1e39, 1e-50)),
    *((ValueError, "zero point", lambda z=z: qk.Affine("uint8", 1, z)) for z in (-1, 256, 0.5, np.nan)),
    (TypeError, "scale", lambda: qk.Affine("uint8", "0.5")),
    (ValueError, "unknown type", lambda: qk.Affine("float16", 1)),
    (TypeError, "not an element type", lambda: qk.Affine(("uint8", -1), 1)),
    (ValueError, "axis", lambda: qk.Affine("uint8", [1, 2])),
    (ValueError, "2 scales but 3", lambda: qk.Affine("uint8", [1, 2], [1, 2, 3], axis=0)),
    (ValueError, "position", lambda: qk.FixedPoint("int8", 31)),
    (ValueError, "has 3 channels", lambda: qk.quantize([1, 2, 3], qk.Affine("uint8", [1, 2], axis=0))),
    (ValueError, "axis 1 does not exist", lambda: qk.quantize([1, 2], qk.Affine("uint8", [1, 2], axis=1))),
    (ValueError, "unknown runtime", lambda: qk.quantize([1], UINT8, runtime="tensorrt")),
    (ValueError, "unknown runtime", lambda: qk.dequantize([1], UINT8, runtime=[])),
    (TypeError, "encoding", lambda: qk.quantize([1], "uint8")),
    (TypeError, "encoding", lambda: qk.quantize([1], [0.5, 3])),
    (TypeError, "encoding", lambda: qk.dequantize([1], None)),
    (TypeError, "real numbers", lambda: qk.quantize(["1"], UINT8)),
    (TypeError, "real numbers", lambda: qk.quantize([1j], UINT8)),
    (ValueError, "masked", lambda: qk.calibrate(np.ma.masked_greater([1.0, 99.0], 9), "uint8")),
    (TypeError, "array", lambda: qk.quantize([[1], [1, 2]], UINT8)),
    (TypeError, "int8, but the encoding", lambda: qk.dequantize(np.zeros(2, np.int8), UINT8)),
    (ValueError, r"256 \(at index 1\)", lambda: qk.dequantize([1, 256], UINT8)),
    (ValueError, "1.5", lambda: qk.dequantize([1.5], UINT8)),
    (TypeError, "out must be", lambda: qk.quantize([1], UINT8, out=[0])),
    (TypeError, "out has type", lambda: qk.quantize([1], UINT8, out=np.zeros(1, np.int8))),
    (ValueError, "out has shape", lambda: qk.quantize([1], UINT8, out=np.zeros(2, np.uint8))),
    (ValueError, "read-only", lambda: qk.quantize([1], UINT8, out=read_only(np.zeros(1, np.uint8)))),
    (ValueError, "thread count", lambda: qk.set_num_threads(0)),
    (
        TypeError,
        "only int8 or only uint8",
        lambda: qk.requantize([1], UINT8, qk.Affine("int8", 1), runtime="xnnpack"),
    ),
    (
        ValueError,
        "XNNPACK takes",
        lambda: qk.requantize([1], UINT8, qk.Affine("uint8", 999), runtime="xnnpack"),
    ),
    (ValueError, "overflows", lambda: qk.requantize([1], UINT8, qk.Affine("int32", 1e-10))),
]


@pytest.mark.parametrize(("kind", "message", "call"), REFUSED)
def test_bad_arguments(kind, message, call):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, qk.QuantkitError)
