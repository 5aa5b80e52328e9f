"""Raw, .npy, hex and image files, and what all formats share."""

import gzip
import io
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.element_types import ELEMENT_TYPES, element_type


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("extension", ["txt", "BIN", "npy", "h", "hex", "txt.gz", "npy.gz"])
@pytest.mark.parametrize("name", ELEMENT_TYPES)
def test_round_trip(tmp_path, name, extension):
    kind = element_type(name)
    dtype, data = kind.dtype, np.random.default_rng(0).bytes(kind.packed_size(600))
    array = (qk.unpack(data, dtype) if kind.bits < 8 else np.frombuffer(data, dtype)).reshape(20, 30).T
    with np.errstate(invalid="ignore"):
        array = np.where(np.isnan(array), dtype.type(0), array)
    qk.save(tmp_path / f"a.{extension}", array)
    read = qk.load(tmp_path / f"a.{extension}", name, shape=(30, 20))
    assert (read.dtype, read.shape, read.tobytes()) == (dtype, (30, 20), array.tobytes())


@pytest.mark.parametrize("extension", ["txt", "bin", "npy", "hex"])
def test_large_arrays_move_in_chunks(tmp_path, extension):
    array = np.random.default_rng(1).integers(-999, 999, (1_100_000, 2), np.int16).T
    with files.open_writer(tmp_path / f"a.{extension}", "int16") as writer:
        writer.write(array)
        writer.shape = array.shape
    with files.open_reader(tmp_path / f"a.{extension}") as reader:
        chunks = list(reader.chunks("int16"))
        assert (reader.progress(), reader.shape) == (1, array.shape if extension == "npy" else (array.size,))
    assert len(chunks) > 2
    np.testing.assert_array_equal(np.concatenate(chunks), array.ravel())


def test_raw_and_hex_bytes(tmp_path):
    for name in "a.bin", "a.mem":
        qk.save(tmp_path / name, np.array([1, -2], ">i2"))
    assert (tmp_path / "a.bin").read_bytes() == b"\x01\x00\xfe\xff"
    assert (tmp_path / "a.mem").read_bytes() == b"0001\nfffe\n"


def test_text_under_a_raw_name_is_pointed_out(write):
    with pytest.warns(qk.QuantkitWarning, match="looks like text"):
        assert qk.load(write("1\n2\n3\n", "a.dat"), "uint8").tolist() == [49, 10, 50, 10, 51, 10]


def test_hex_words_of_a_narrower_type_are_pointed_out(write):
    with pytest.warns(qk.QuantkitWarning, match="8 bits.*int16"):
        assert qk.load(write("01\nff\n", "a.hex"), "int16").tolist() == [1, 255]


def test_save_never_guesses_an_integer_width(tmp_path):
    with pytest.raises(TypeError, match="int64 is not"):
        qk.save(tmp_path / "a.bin", [1, 2])
    qk.save(tmp_path / "a.bin", [1, 2], encoding=qk.Plain("uint8"))
    assert (tmp_path / "a.bin").read_bytes() == b"\x01\x02"


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.bin", b"1234", {}, "element type"),
        ("a.bin", b"", {"dtype": "uint8"}, "empty"),
        ("a.bin", b"12345", {"dtype": "int16"}, "5 bytes.* 4 or 6"),
        ("a.bin", b"1234", {"dtype": "int16", "shape": (10**9, 10**9)}, "4 bytes.* 2000000000000000000"),
        ("a.bin.gz", gzip.compress(b"1234", mtime=0), {"dtype": "uint8", "shape": [3]}, "4 bytes.* 3"),
        ("a.bin", npy_bytes([1]), {"dtype": "uint8"}, r"NumPy \.npy"),
        ("a.txt", npy_bytes([1]), {}, r"NumPy \.npy"),
        ("a.txt", b"1 2 3", {"shape": (10**9, 10**9)}, "holds 3 values"),
        ("a.txt", b"1 2 3", {"shape": [2]}, "holds 3 values.* needs 2"),
        ("a.txt", b"1", {"mean": 1}, "not an image"),
        ("a.txt.gz", gzip.compress(b"1 2", mtime=0)[:-5], {}, "gzip"),
        ("a.xyz", b"1", {}, "give format="),
        ("a.npy", b"1234", {}, r"not an \.npy"),
        ("a.npy", npy_bytes([1, 2])[:-1], {}, "cut short"),
        ("a.npy", npy_bytes([1, 2])[:40], {}, "header is damaged"),
        ("a.npy", npy_bytes([1]) * 2, {}, "more than one"),
        ("a.npy", npy_bytes([{}]), {}, "pickled"),
        ("a.npy", npy_bytes([1j]), {}, "complex"),
        ("a.npy", npy_bytes([1, 2]), {"shape": [3]}, "holds 2 values"),
        ("a.npy", npy_bytes([1, 300]), {"dtype": "uint8"}, "300"),
        ("a.npy", npy_bytes(np.int8([1])), {"dtype": "uint8"}, "int8 elements, not uint8"),
        ("a.hex", b"ff", {}, "element type"),
        ("a.hex", b"// none\n", {"dtype": "int8"}, "empty"),
        ("a.hex", b"ff\n100\n", {"dtype": "int8"}, "line 2: .*wider than int8"),
        ("a.hex", b"ff\r\nxx\r\n", {"dtype": "int8"}, "line 2: .*unknown bits"),
        ("a.hex", b"ff\n@10 ff\n", {"dtype": "int8"}, "line 2: .*address"),
        ("a.hex", b"-1\n", {"dtype": "int8"}, "line 1: '-1'"),
        ("a.hex", b":1001000021\n", {"dtype": "int8"}, "Intel HEX"),
        ("a.hex", b"ff /* ff", {"dtype": "int8"}, "never closed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(write, name, content, options, message):
    with pytest.raises(qk.QuantkitError, match=f"{name}.*{message}"):
        qk.load(write(content, name), **options)


@pytest.mark.parametrize("dtype", [">f4", "<f8", ">i2", "bool", ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_npy_agrees_with_numpy(write, tmp_path, dtype, order, shape):
    array = np.asarray(np.arange(np.prod(shape)).reshape(shape), dtype, order=order)
    read = qk.load(write(npy_bytes(array), "a.npy"))
    assert (read.dtype.name, read.dtype.isnative, read.tolist()) == (array.dtype.name, True, array.tolist())
    qk.save(tmp_path / "b.npy", array)
    assert (tmp_path / "b.npy").read_bytes() == npy_bytes(read)


def test_a_shape_that_permutes_the_files_own_is_pointed_out(write):
    with pytest.warns(qk.QuantkitWarning, match="no element moved"):
        qk.load(write(npy_bytes(np.zeros((1, 3, 4, 4))), "a.npy"), shape=(1, 4, 4, 3))


def test_readmemh_syntax(write, block_size):
    path = write("// dump\r\n@0\r\nFF_FE 7 /* a **\n*/ 8000// b\n@3 0x12", "a.mem")
    for size in range(1, 50):
        block_size(size)
        assert qk.load(path, "int16").tolist() == [-2, 7, -32768, 18]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("iter_0_input_10_out0_1_2_3.tensor", (1, 2, 3)),
        ("iter_0_a_out0_0_out1_3_2.qnt.tensor", (3, 2)),
        ("output0_3_2_1.txt", (1, 2, 3)),
        ("CONV2D_uid_4_t_0_s_1_2_3.txt", (3, 2, 1)),
        ("output0_4_2_1.txt", (6,)),
        ("output_6.txt", (6,)),
    ],
)
def test_shapes_from_dump_names(write, name, shape):
    np.testing.assert_array_equal(qk.load(write("0 1 2 3 4 5", name)), np.arange(6).reshape(shape))


def test_format_overrides_the_extension(write):
    assert qk.load(write("12", "a.txt"), "uint8", format="bin").tolist() == [49, 50]
    assert qk.load(write("12", "a.bin"), format="text").tolist() == [12]
    with pytest.raises(ValueError, match="unknown format"):
        qk.load(write("12"), format="xlsx")


@pytest.mark.parametrize("format", ["text", "raw", "npy", "c", "hex"])
def test_standard_input_and_output(format):
    run = f"""if True:
        import sys, numpy as np, quantkit as qk
        values = np.arange(40_000, dtype=np.uint16)
        if sys.argv[1] == "save":
            qk.save("-", values, format="{format}")
        else:
            assert (qk.load("-", "uint16", format="{format}") == values).all()
    """
    data = subprocess.check_output([sys.executable, "-u", "-c", run, "save"])
    subprocess.run([sys.executable, "-c", run, "load"], input=data, check=True)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        *(
            (name, ["cat", "crème brûlée"])
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
        ),
        *((name, ["背景", "自行车", "摩托车", "公共汽车"]) for name in ("utf-8", "gbk", "utf-16")),
        ("utf-8", ["µ", "°"]),
        ("utf-8", ["\x1b[2J", "\a"]),
        ("cp1252", ["café", "thé"]),
        ("cp1252", ["Bär", "Käse", "Möwe"]),
        ("cp1252", ["niño", "árbol"]),
        ("cp1251", ["кот", "пёс"]),
        ("gbk", ["猫", "狗"]),
        ("cp932", ["ねこ", "いぬ"]),
        ("cp949", ["고양이", "강아지"]),
    ],
)
def test_read_text(write, encoding, labels):
    assert files.read_text(write("\r\n".join(labels), encoding=encoding)) == "\n".join(labels)


class TestImages:
    pixels = np.random.default_rng(2).integers(0, 256, (5, 6, 3), np.uint8)

    @pytest.fixture
    def save(self, tmp_path):
        pillow = pytest.importorskip("PIL.Image")

        def run(array, name="a.png", **options):
            pillow.fromarray(array).save(tmp_path / name, **options)
            return tmp_path / name

        return run

    def test_layouts_mean_and_std(self, save):
        path, expected = save(self.pixels), (np.float32(self.pixels) - np.float32([1, 2, 3])) / 128
        np.testing.assert_array_equal(qk.load(path, "uint8"), self.pixels)
        np.testing.assert_array_equal(qk.load(path, shape=(1, 5, 6, 3), mean=[1, 2, 3], std=128)[0], expected)
        planes = qk.load(path, shape=(1, 3, 5, 6), mean=[1, 2, 3], std=128)[0]
        np.testing.assert_array_equal(planes, expected.transpose(2, 0, 1))

    def test_bgr_comes_before_the_mean(self, save):
        path = save(np.uint8([[[200, 100, 50, 9]]]))
        assert qk.load(path, bgr=True, mean=[1, 2, 3]).ravel().tolist() == [49, 98, 197]
        assert qk.load(path, shape=(1, 1, 4), bgr=True).ravel().tolist() == [50, 100, 200, 9]
        assert qk.load(path, shape=(3, 1, 2), bgr=True).ravel().tolist() == [50, 50, 100, 100, 200, 200]
        assert qk.load(path, shape=(1, 1), bgr=True).item() == 124

    def test_resizing_and_channels(self, save):
        path = save(np.full((40, 30, 4), (200, 100, 50, 9), np.uint8))
        np.testing.assert_array_equal(qk.load(path, shape=(8, 7, 3)), np.full((8, 7, 3), (200, 100, 50)))
        np.testing.assert_array_equal(qk.load(path, shape=(8, 7)), np.full((8, 7), 124))  # ITU-R 601 luma

    def test_a_photo_is_turned_upright(self, save):
        exif = pytest.importorskip("PIL.Image").Exif()
        exif[0x0112] = 6
        np.testing.assert_array_equal(qk.load(save(self.pixels, exif=exif)), np.rot90(self.pixels, -1))
        assert qk.load(save(self.pixels, "a.JPG", exif=exif)).shape == (6, 5, 3)

    def test_16_bit_pixels_are_not_clipped(self, save):
        with pytest.warns(qk.QuantkitWarning, match="16-bit"):
            assert qk.load(save(np.uint16([[0, 2570, 65535]]))).ravel().tolist() == [0, 10, 255]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"shape": (2, 5, 6, 3)}, "one image"),
            ({"shape": (10**6, 10**6)}, "too large"),
            ({"mean": [1, 2]}, "^mean= must"),
            ({"std": 0}, "^std= must"),
        ],
    )
    def test_bad_options(self, save, options, message):
        with pytest.raises(ValueError, match=message):
            qk.load(save(self.pixels), **options)

    def test_bad_files(self, save, write):
        for content in b"1 2 3", save(self.pixels).read_bytes()[:70]:
            with pytest.raises(ValueError, match=r"b\.png: .*image"):
                qk.load(write(content, "b.png"))
        with pytest.raises(ValueError, match="only be read"):
            qk.save(save(self.pixels), self.pixels)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.bin", bytes(4), {}, 'such as dtype="uint8"'),
        ("a.xyz", bytes(4), {}, 'give format="qtensor'),
        ("a.txt", "1,5\n2,25\n", {}, 'decimal="comma" or decimal="point"'),
        ("a.txt", "1", {"bgr": True}, "so bgr= does not apply"),
        ("a.bin", bytes(12), {"dtype": "uint8", "shape": (3,)}, "may hold float32"),
        ("a.bin", bytes(12), {"dtype": "int16", "shape": (3,)}, "may hold float32"),
        ("a.bin", bytes(6), {"dtype": "uint8", "shape": (3,)}, "may hold 16-bit"),
        ("a.bin", bytes(7), {"dtype": "uint8", "shape": (3,)}, "check both"),
        ("a.txt", "1\x001.5\r\n2.5\r\n", {}, 'not text.*format="raw"'),
    ],
)
def test_load_names_the_way_out_in_pythons_terms(write, name, content, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        qk.load(write(content, name), **options)
    assert " --" not in str(caught.value)
