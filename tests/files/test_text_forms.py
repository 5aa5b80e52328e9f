"""Text as people really save it."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.files.text import blocks as text_blocks

pytestmark = pytest.mark.filterwarnings("error")
CASES = json.loads(Path(__file__).with_name("input_cases.json").read_text())
FOUR = [1.5, -2, 3, 0.25]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_input_case(cli, write, case):
    path = write(case["text"], case["file"], case.get("encoding", "utf-8"))
    result = cli("convert", path, "--to", "float32", *case.get("args", ()))
    if "error" in case:
        assert result.status == 2
        assert re.search(case["error"], result.err)
    else:
        assert result.status == 0
        assert np.array(result.out.split(), np.float32).tobytes() == np.float32(case["values"]).tobytes()


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2\t\t3\v\f.25",
        "\n\n  1.5\r-2\r\r3\r0.25\r\x1a",
        "1.5,-2,\n3,0.25,\n",
        "1.5; -2;\n3, 0.25",
        "1.5,-2\n,\n3,0.25\n,\n",
        "1.5,-2;3,0.25",
        "# a, b\n1.5 # 7\n-2#8\n#\n3 0.25\n# end",
        '"1.5","-2"\n" 3 ","0.25"\n',
        "['1.5', '-2', '3', '0.25']",
        "[\n  [1.5,-2],\n  [3,0.25]\n]\n",
        "{1.5, -2, 3, 0.25};",
        "(1.5, -2, 3, 0.25,)",
        "array([[ 1.5 , -2.  ],\n       [ 3.  ,  0.25]], dtype=float32)",
        "tensor([[1.5, -2.],\n  [3., 0.25]], device='cuda:0',\n  grad_fn=<AddBackward0>)",
        "tf.Tensor(\n[[ 1.5 -2. ]\n [ 3.  0.25]], shape=(2, 2), dtype=float32)",
        "Array([1.5, -2., 3., 0.25], dtype=float32)",
        "#NOTE! unscaled\n#I/O values\n1.5 -2 3 0.25",
        "[np.float32(1.5), np.float32(-2.0), np.float32(3.0), np.float32(0.25)]",
        "\ufeff1.5\N{NO-BREAK SPACE}\N{MINUS SIGN}2\n\ufeff3\N{IDEOGRAPHIC SPACE}0.25",
        "1,5;-2\n3;2,5E-1\n",
        "1,5\t-2\n3\t0,25\n",
        '"1,5";"-2"\n"3";"0,25"\n',
        '"1,5",-2,3,"0,25"\n',
        '"1,5"\n-2\n3\n"0,25"\n',
    ],
)
def test_forms_that_equal_a_clean_file(write, text):
    assert qk.load(write(text)).tolist() == FOUR


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "gbk"]
)
@pytest.mark.parametrize("repeats", [1, 20_000])
def test_encodings(write, encoding, repeats):
    title = "输出1" if encoding == "gbk" else "Größe \N{EN DASH} °C"
    with pytest.warns(qk.QuantkitWarning, match="skipped"):
        read = qk.load(write(f"{title}\r\n" + "1.5\r\n-2\r\n3\r\n0.25\r\n" * repeats, encoding=encoding))
    assert read.tolist() == FOUR * repeats


@pytest.mark.parametrize(
    "title",
    [
        "Run 7 output,,",
        '"score","width"',
        "sep=;",
        " --- Output ---",
        "info",
        "[INFO] done\n\nx y",
        "a," * 200_000,
    ],
    ids=lambda title: title[:12],
)
def test_titles_are_skipped_with_a_note(write, title):
    with pytest.warns(qk.QuantkitWarning, match="skipped the title"):
        assert qk.load(write(f"{title}\n1.5 -2\n3 0.25\n")).tolist() == FOUR


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("# nothing\n\n", "empty"),
        ("[]", "empty"),
        ("cat,0.5\ndog,0.25\n", "no numbers, only the title"),
        ("title\r\n1\r\n\r\nSegmentation fault\r\n", "line 4: 'Segmentation fault'"),
        ("1.5x\n2\n", "line 1: '1.5x'"),
        ("$1.5\n2\n", "line 1"),
        ("N/A\n2\n", "line 1: 'N/A'"),
        ("[null, 2]", "line 1: 'null'"),
        ("1\n2\x1b\n", r"line 2: '2\\x1b"),
        ("1,2,3\n4,,6\n", "line 2: a cell is empty"),
        ("1,2,3\n,5,6\n", "line 2: a cell is empty"),
        ("1;2;3\n4; ;", "line 2: a cell is empty"),
        ("1\t2\t3\n4\t\t6\n", "line 2: a cell is empty"),
        ('1\n""\n3\n', "line 2: a cell is empty"),
        (",a,b\n0,1.5,2.5\n", "line 1: .* index"),
        (",0,1\n0,1.5,2.5\n", "line 1: .* index"),
        ("1 #N/A 3\n", "line 1: '#N/A'"),
        *(
            (f"1,5;2\n{error};3\n", f"line 2: '{re.escape(error)}'")
            for error in ("#WERT!", "#NV", "#NOM?", "#¡DIV/0!", "#Н/Д", "#SPILL!")  # noqa: RUF001
        ),
        *((f"2,5;3\n1{mark}234,5;4\n", "line 2: .*thousands") for mark in " \xa0\u202f'."),
        ("1\xa0234\n2\n", "line 1: .*thousands"),
        ("1,034.50\n12.25\n", "line 1: '1,034.50' .*thousands"),
        ("1\n#N/A\n3\n", "line 2: '#N/A'"),
        ("#DIV/0!\n3\n", "line 1: '#DIV/0!'"),
        ("2\n-1.#IND00\n", "line 2: '#IND'"),
        ("[[1 2]\n ...\n [3 4]]", r"line 2: '\.\.\.'"),
        ("array([1, 2, ..., 9], shape=(2000,))", r"'\.\.\.'"),
        (b"\x80\x03\x7f\n7", "not text"),
        ("1.5,(7)", "line 1: '7' in parentheses"),
        ("[1.5, 2.5, 3", "never closed"),
        ("1, 2,\n3, 4]", "closes no"),
        ("1,5\n2,25\n", "line 1: '1,5' .*decimal=.comma. or decimal=.point."),
        ("1.5\n2,5\n", "line 2: .*give decimal"),
        ("1,5;2\n2.5;3\n", "line 2: .*decimal=.point."),
        ("1.234,5;2,5\n", "thousands"),
        ('"1,234"\n"2,500"\n', "thousands"),
        ('1,"1,234.5"\n2,3\n', "line 1: '1,234.5' .*thousands"),
        ("1\n" + "1" * 4097, "line 2: .*too long.*4096"),
        ("1\n" + "1" * 3_000_000, "line 2: .*too long.*4096"),
        (np.arange(300, dtype=np.float32).tobytes(), "not text.*format=.raw."),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_refusals_name_the_line_and_cause(write, text, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(qk.QuantkitError, match=f"a.txt.*{message}"):
        qk.load(write(text))


def test_a_row_that_may_lack_its_last_value_is_pointed_out(write):
    with pytest.warns(qk.QuantkitWarning, match="line 2 .* may lack"):
        assert qk.load(write("1,2,3\n4,5,\n7,8,9\n")).size == 8


@pytest.mark.parametrize(
    ("text", "doubt", "count"),
    [
        ("0,1\n1.5,2.5\n3.5,4.5\n", "first row", 6),
        ("\ta\tb\n0\t1.5\t2.5\n1\t3.5\t4.5\n", "first column", 6),
        ("index,code\n0,7\n1,9\n2,4\n3,1\n", "first column", 8),
        ("1 0.5\n2 0.25\n3 0.75\n", "first column", 6),
    ],
)
def test_numbered_rows_and_columns_are_pointed_out(write, text, doubt, count):
    with pytest.warns(qk.QuantkitWarning) as caught:
        assert qk.load(write(text)).size == count
    assert doubt in str(caught[-1].message)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0 1\n2 3\n4 5\n", [0, 1, 2, 3, 4, 5]),
        ("[1 234;5 678]", [1, 234, 5, 678]),
        ("1,234.5\n3,100.25\n", [1, 234.5, 3, 100.25]),
    ],
)
def test_what_only_resembles_an_index_or_thousands(write, text, values):
    assert qk.load(write(text)).tolist() == values


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("1,5\n2,25\n", {"decimal": "comma"}, [1.5, 2.25]),
        ("1,5\n2,25\n", {"decimal": "point"}, [1, 5, 2, 25]),
        ("1,5\n2,25\n", {"shape": [2]}, [1.5, 2.25]),
        ("1,5\n2,25\n", {"shape": [4]}, [1, 5, 2, 25]),
        ("1,5\n2,25\n", {"dtype": "uint8"}, [1, 5, 2, 25]),
        ("1,5;2,25", {"decimal": "point"}, [1, 5, 2, 25]),
        ("12,000000;3,000000", {"dtype": "uint8"}, [12, 3]),
        ('"1,234",2,3', {"decimal": "comma"}, [np.float32(1.234), 2, 3]),
        ("[1,5]", {}, [1, 5]),
        ("1,5\n2,-3\n", {}, [1, 5, 2, -3]),
    ],
)
def test_what_settles_a_comma(write, text, options, values):
    assert qk.load(write(text), **options).tolist() == values


def test_a_header_of_two_columns_settles_a_comma(write):
    with pytest.warns(qk.QuantkitWarning):
        assert qk.load(write("x,y\n1,5\n2,25\n")).tolist() == [1, 5, 2, 25]


def test_codes_with_decimal_commas_are_not_split(write):
    with pytest.raises(ValueError, match="give decimal"):
        qk.load(write("12,000000\n3,000000\n"), "uint8")


def test_commas_are_settled_by_lines_far_away(write, block_size, monkeypatch):
    block_size(4096)
    monkeypatch.setattr(text_blocks, "_HELD_IN_MEMORY", 2)
    assert qk.load(write("0;0\n" * 20_000 + "1,5;2\n"))[-3:].tolist() == [0, 1.5, 2]
    assert qk.load(write("1,2\n" * 20_000 + "1.5,2\n")).tolist() == [1, 2] * 20_000 + [1.5, 2]
    assert qk.load(write("1,5\n" * 20_000), shape=[20_000]).tolist() == [1.5] * 20_000
    with pytest.raises(ValueError, match=r"line 20001: .*give decimal"):
        qk.load(write("0\n" * 20_000 + "1,5\n"))


@pytest.mark.parametrize(
    ("last", "expected"), [("7", True), ("+7", True), ("7.", False), ("7e+00", False), ("nan", False)]
)
@pytest.mark.parametrize("following", [0, 100])
def test_written_as_integers_leaves_the_file_unread(write, block_size, last, expected, following):
    block_size(500)
    with files.open_reader(write("-3\n" * 9000 + last + "\n1" * following)) as reader:
        assert reader.written_as_integers() is expected
        assert reader.read().size == 9001 + following


def test_qtensor_files_hold_codes(write, tmp_path):
    path = write("12.000000\n-300\n", "a.QNT.tensor")
    with files.open_reader(path) as reader:
        assert (reader.holds_codes, reader.read().tolist()) == (True, [12, -300])
    with pytest.raises(ValueError, match="holds codes"):
        qk.load(path, "float32")
    with pytest.raises(TypeError, match="integer codes"):
        qk.save(tmp_path / "b.qtensor", [0.5])


def test_acuity_samples_load(shared):
    paths = sorted((shared / "samples").glob("*/*.tensor"))
    assert {qk.load(path).shape for path in paths} == {(1, 10), (1, 1, 28, 28)}
    for path in [*paths, *(shared / "networks").glob("*/*put_0.txt*")]:
        np.testing.assert_array_equal(qk.load(path).ravel(), np.loadtxt(path, np.float32))
