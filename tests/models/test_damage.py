"""Whatever is done to a file, reading and checking it raises nothing but our own errors."""

import os
import random

import pytest

import quantkit as qk
from quantkit.cli.commands.inspect import command as inspect
from quantkit.errors import FileFormatError
from quantkit.models import read_graph
from tests.example_models import AIMET, NBG_META, QUANTIZE, typical_onnx, typical_tflite
from tests.nb_files import nb_file

TRIALS = int(os.environ.get("QUANTKIT_DAMAGE_TRIALS", 250))  # set it higher after changing a reader
ENDS = [{"name": "x", "shape": (2, 3), "dtype": "int8", "scale": 0.5}] * 2
FILES = {
    "v1.nb": lambda: nb_file(ENDS, ENDS, version=0x1001E),
    "v2.nb": lambda: nb_file(ENDS, ENDS),
    "model.tflite": typical_tflite,
    "model.onnx": lambda: pytest.importorskip("onnx") and typical_onnx(),
    "nbg_meta.json": NBG_META.encode,
    "net.quantize": QUANTIZE.encode,
    "net.encodings": AIMET.encode,
}
WORDS = [
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\0\0\0\0",
    b"\x01\0\0\0",
    b"\x01\0\x80\x7f",
]
VALUES = [b"null", b"[]", b"{}", b"[[1]]", b"[1, 2]", b"1e999", b"1e300", b"NaN", b"-1", b'"x"', b'"\\ud800"']


def damaged(whole, rng):
    data = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(data))
        match rng.randrange(8):
            case 0:
                del data[place + 1 :]
            case 1 | 2 | 3 if whole.isascii():  # replace one value, so that the text still parses
                start = data.find(b": ", place) + 2
                end = start + len(data[start:].partition(b"\n")[0].rstrip(b","))
                data[start:end] = rng.choice(VALUES)
            case 1 | 2:
                data[place & ~3 : (place & ~3) + 4] = rng.choice(WORDS)
            case 3 | 4:
                data[place] = rng.randrange(256)
            case _:
                data[place] ^= 1 << rng.randrange(8)
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_seeded_damage(tmp_path, capsys, name):
    whole, rng, path = FILES[name](), random.Random(name), tmp_path / name
    refused = 0
    for trial in range(TRIALS):
        path.write_bytes(damaged(whole, rng))
        try:
            is_tflite = qk.read_model(path).format == "tflite"
        except FileFormatError as error:
            assert str(error).startswith(f"{path}: ")
            assert "\n" not in str(error)
            refused += 1
        else:
            inspect(str(path), True, is_tflite, "neuron" if is_tflite else None, json=trial % 2 == 0)
            capsys.readouterr()
    assert 0 < refused < TRIALS  # both outcomes were exercised


def test_seeded_damage_to_a_graph():
    whole, rng, refused = typical_tflite(), random.Random(1), 0
    for _ in range(4 * TRIALS):
        try:
            graph = read_graph(damaged(whole, rng))
        except FileFormatError:
            refused += 1
            continue
        constants = [each for node in graph.nodes for each in node.inputs if each and each.is_constant]
        assert all((each.values.shape, each.values.dtype) == (each.shape, each.dtype) for each in constants)
    assert 0 < refused < 4 * TRIALS
