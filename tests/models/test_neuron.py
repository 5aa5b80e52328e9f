import ctypes
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import quantkit as qk
from quantkit.models import neuron
from tests.example_models import NBG_META, typical_tflite
from tests.golden_cases import layout_cases
from tests.tflite_models import Operator, Tensor, tflite_model


def test_the_descriptions_of_the_delegate():
    for case in layout_cases("neuron_error_description"):
        assert neuron.error_description(case.code, as_delegate=True) == case.y


def test_every_code_has_a_name():
    assert list(neuron.ResultCode) == list(range(16))
    assert [neuron.error_description(code) for code in (8, 11, 15, 16)] == [
        "NEURON_BAD_VERSION",
        "NEURON_MISSED_DEADLINE_TRANSIENT",
        "NEURON_DEAD_OBJECT",
        "Unknown Neuron error code: 16",
    ]


def test_check_result():
    neuron.check_result(0)
    with pytest.raises(qk.QuantkitError, match=r"^NEURON_BAD_DATA while adding an operand$") as raised:
        neuron.check_result(4, "adding an operand")
    assert pickle.loads(pickle.dumps(raised.value)).code == neuron.ResultCode.BAD_DATA
    with pytest.raises(neuron.NeuronError, match="code: -1"):
        neuron.check_result(-1)


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (neuron.is_float, ["float32"]),
        (neuron.is_quantized, ["uint8", "int8"]),
        (neuron.is_float_or_uint8, ["float32", "uint8"]),
        (neuron.is_int64, ["int64"]),
    ],
)
def test_type_predicates(predicate, expected):
    types = ["float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "uint64"]
    assert [name for name in types if predicate(name)] == expected
    assert [name for name in types if predicate(getattr(np, name))] == expected


def test_shape_predicates():
    assert [neuron.has_zeroes(shape) for shape in [(), (2, 3), (2, 0)]] == [False, False, True]
    shapes = [(), (2, 3), (2, 0), np.int32([65536, 65536])]
    assert [neuron.element_count(shape) for shape in shapes] == [1, 6, 0, 2**32]
    with pytest.raises(ValueError, match="not fixed"):
        neuron.element_count((-1, -1, 3))


def test_system_property(monkeypatch):
    assert neuron.system_property("quantkit.no.such.property") == ""

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
    def get(name, value):
        found = {b"ro.build.version.sdk": b"33", b"longest": b"x" * 91}.get(name, b"")
        ctypes.memmove(value, found + b"\0", len(found) + 1)
        return len(found)

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(__system_property_get=get))
    names = ["ro.build.version.sdk", "longest", "unset"]
    assert [neuron.system_property(name) for name in names] == ["33", "x" * 91, ""]


def tensor(dtype, scale=None, shape=(1,), **more):
    return Tensor("t", shape, dtype, scale, **more)


F32, I8, I16, I64 = tensor("float32"), tensor("int8", 0.5), tensor("int16", 0.5), tensor("int64")
U8, U8_FINE = tensor("uint8", 0.5), tensor("uint8", 0.25)
COMPUTED, CONSTANT = tensor("int32"), tensor("int32", data=[1])
NEED_FLOAT_OR_8_BITS = [
    *("ADD", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "DEPTHWISE_CONV_2D", "HARD_SWISH"),
    *(
        "SOFTMAX",
        "RELU",
        "RELU6",
        "RELU_N1_TO_1",
        "LOGISTIC",
        "TANH",
        "PAD",
        "SPACE_TO_DEPTH",
        "MEAN",
        "RESHAPE",
    ),
]


@pytest.fixture
def verdict(read):
    def verdict(name, inputs, output, version=1):
        operator = Operator(name, list(range(len(inputs))), [len(inputs)], version)
        (only,) = neuron.check_operators(read(tflite_model([*inputs, output], [operator], [], [])))
        return only

    return verdict


@pytest.mark.parametrize("name", NEED_FLOAT_OR_8_BITS)
def test_input_types(verdict, name):
    assert [verdict(name, [each], F32).status for each in (F32, I8, I16)] == ["passed", "passed", "refused"]


@pytest.mark.parametrize(
    ("name", "passed", "refused", "reason"),
    [
        ("ADD", ([I8, I8], I8, 2), ([I8, I8], I8, 3), "version is 3, above 2"),
        ("MUL", ([I8, I8], I8, 2), ([I8, I8], I8, 3), "version is 3, above 2"),
        ("SUB", ([I16, I16], I16, 3), ([I8, I8], I8, 4), "version is 4, above 3"),
        ("SUB", ([tensor("int8", 1, (1,) * 4)], I8), ([I8, tensor("int8", 1, (1,) * 5)], I8), "rank 5"),
        ("CONV_2D", ([U8, U8], U8), ([U8, U8], U8_FINE), "is 0.25, not below the output scale 0.25"),
        ("CONV_2D", ([I8, I8], tensor("int8", 0.1)), ([U8, U8], U8_FINE), "not below"),
        ("DEPTHWISE_CONV_2D", ([U8, U8], U8), ([U8, U8], U8_FINE), "not below"),
        ("FULLY_CONNECTED", ([U8, U8], U8), ([U8, U8], U8_FINE), "not below"),
        ("FULLY_CONNECTED", ([I16, I8, CONSTANT], I16), ([I16, I8, I64], I16), "bias is int64"),
        ("REVERSE_V2", ([COMPUTED], COMPUTED), ([I64], I64), "input is int64"),
        ("PAD", ([F32], F32), ([tensor("float32", shape=(2, 0))], F32), "no elements"),
        ("RESHAPE", ([COMPUTED, CONSTANT], COMPUTED), ([F32, COMPUTED], F32), "shape is computed"),
        ("RESIZE_BILINEAR", ([I16, CONSTANT], I16), ([F32, COMPUTED], F32), "size is computed"),
        ("TRANSPOSE", ([F32, CONSTANT], F32), ([F32, COMPUTED], F32), "permutation is computed"),
        ("SPLIT", ([CONSTANT, F32], F32), ([COMPUTED, F32], F32), "axis is computed"),
        ("TOPK_V2", ([F32, CONSTANT], F32), ([F32, COMPUTED], F32), "k is computed"),
        ("QUANTIZE", ([I16], U8), ([tensor("float16")], I8), "input is float16"),
        ("QUANTIZE", ([F32], I16), ([F32], tensor("int32", 1)), "output is int32"),
        ("QUANTIZE", ([I8], I8), ([tensor("int8", 0)], I8), "input has no single positive scale"),
        ("QUANTIZE", ([F32], I8), ([F32], tensor("int8")), "output has no single positive scale"),
        ("SOFTMAX", ([I8], F32), ([I8], I8), "output is int8, not float32"),
        ("RELU", ([F32], F32), ([], F32), "lacks its first input"),
    ],
)
def test_rules(verdict, name, passed, refused, reason):
    assert verdict(name, *passed)[1:] == ("passed", ())
    _, status, (given,) = verdict(name, *refused)
    assert status == "refused"
    assert reason in given


@pytest.mark.parametrize("name", ["GELU", "CONCATENATION", "MyCustomOperator"])
def test_no_rule_is_not_a_pass(verdict, name):
    assert verdict(name, [F32], F32).status == "unchecked"


def test_whole_models(read):
    assert [each.status for each in neuron.check_operators(read(typical_tflite()))] == ["passed"] * 3
    with pytest.raises(ValueError, match=r"for \.tflite"):
        neuron.check_operators(read(NBG_META))
