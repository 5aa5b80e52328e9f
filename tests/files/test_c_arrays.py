import re
import shutil
import subprocess

import numpy as np
import pytest

import quantkit as qk
from quantkit.files import c_syntax
from quantkit.files.text import c_literals

ENCODINGS = {
    "int": qk.Affine("int32", 0.1, -3),
    "2nd input": qk.Affine("uint8", [0.5, 1e-7], [0, 255], axis=0),
    "fixed": qk.FixedPoint("int16", -2),
    "half": qk.Plain("float16"),
    "log": qk.Plain("float32"),
}


@pytest.mark.parametrize(("compiler", "extension"), [("cc", "h"), ("cc", "c"), ("c++", "cc")])
def test_written_arrays_compile_to_the_same_bytes(tmp_path, compiler, extension):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is absent")
    values = np.float32([[0.1, -0.0, 1e-30, 3], [np.inf, -np.inf, np.nan, -3e38]])
    includes, writes, expected = "#include <stdio.h>\n", "", b""
    for name, encoding in ENCODINGS.items():
        codes = qk.quantize(values, encoding)
        qk.save(tmp_path / f"{name}.{extension}", codes, encoding=encoding)
        read = qk.load(tmp_path / f"{name}.{extension}")
        assert (read.dtype, read.shape, read.tobytes()) == (codes.dtype, (2, 4), codes.tobytes())
        includes += f'#include "{name}.{extension}"\n'
        writes += "fwrite({0}, sizeof {0}, 1, stdout);".format(c_syntax.c_identifier(name))
        expected += codes.tobytes()
    checks = """const float scales[] = TENSOR_2ND_INPUT_SCALES; const int shape[HALF_RANK] = HALF_SHAPE;
        return !(INT_DATA_SCALE == 0.1f && 1-INT_DATA_ZERO_POINT == 4 && FIXED_FIXED_POINT == -2
                 && FIXED_SCALE == 4 && scales[1] == 1e-7f && shape[1] == 4);"""
    main = tmp_path / f"main.{'cc' if extension == 'cc' else 'c'}"
    main.write_text(f"{includes}int main(void) {{ {writes} {checks} }}\n")
    subprocess.run([compiler, "-Wall", "-Werror", "-pedantic", main, "-o", tmp_path / "main"], check=True)
    assert subprocess.check_output([tmp_path / "main"]) == expected


@pytest.mark.parametrize(
    ("text", "dtype", "values"),
    [
        (
            "#pragma once\n#include <stdint.h>\n\nconst int8_t basic_input[3] = {-128, 0,\n 127};\n",
            "int8",
            [-128, 0, 127],
        ),
        ("#define N 2\nstatic q15_t w[N] __attribute__((aligned(4))) =\n{ -300, +5, };", "int16", [-300, 5]),
        (
            "/* a[] = {9}; */ // b[] = {9};\nint x[2][2] = {{1, 010,}, /* 9, */\n{0x10, 4L}};",
            "int32",
            [[1, 8], [16, 4]],
        ),
        ("alignas(8) const signed char x[] = {0xff, (signed char)0x80, (-3)};", "int8", [-1, -128, -3]),
        ("const int64_t bias[] = {-9007199254740993LL};", "int64", [-9007199254740993]),
        ("float x[] = {1.5f, -.25F, 2., 0x1p-1f, 0x1f, 3};", "float32", [1.5, -0.25, 2, 0.5, 31, 3]),
        (
            "unsigned char a_bin[] = {\r\n  0x01, 0xfe\r\n};\r\nunsigned int a_bin_len = 2;\r\n",
            "uint8",
            [1, 254],
        ),
        ("constexpr int kRow = 2 * 1;\nconst int8_t x[1][kRow] = {{1, 2}};", "int8", [[1, 2]]),
        ("  0x01, 0xfe\n", "uint8", [1, 254]),
    ],
)
def test_other_peoples_arrays(write, block_size, text, dtype, values):
    for size in 1, 2, 3, 7, 1000:
        block_size(size)
        read = qk.load(write(text, "a.h"))
        assert (read.dtype, read.tolist()) == (dtype, values)


def test_xxd_bytes_take_any_type(write):
    path = write("unsigned char a[] = {\n  0x00, 0x00, 0xc0, 0xbf\n};\n", "a.c")
    assert qk.load(path, "int8").tolist() == [0, 0, -64, -65]
    with pytest.warns(qk.QuantkitWarning, match="little-endian float32"):
        assert qk.load(path, "float32").tolist() == [-1.5]


def test_an_unknown_type_must_be_given(write):
    path = write("sample_t x[] = {1, -2};", "a.h")
    assert qk.load(path, "int16").tolist() == [1, -2]
    with pytest.raises(ValueError, match="element type"):
        qk.load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int x;", "no array"),
        ("int x[] = {};", "empty"),
        ("int x[] = {1, 2", "never closed"),
        ("int x[3] = {1, 2};", "3 elements, but lists 2"),
        ("int x[] = {1};\nint y[] = {2};", "more than one"),
        ("int8_t x[] = {\n1,\n200};", "line 3: '200' is not a code"),
        ("int x[][2] = {{1, 2, 3}};", "declared with 2 elements, but lists 3"),
        ("int x[][N] = {{1, 2}, {3}};", "length is not known"),
        ("int x[][2] = {1, {2, 3}};", "middle of a row"),
        ("int x[][99999999999] = {{1}};", "limit"),
        ("int x[] = {(int8_t)1e9};", "does not fit the int8"),
        ("int x[] = {1,\n,2};", "line 2: there is no value"),
        ("int x[] = {1,\n\n2 * 3};", "line 3: '2 . 3'"),
        ("int x[] = {1,\n#if A\n2,\n#endif\n3};", "line 2"),
    ],
)
def test_refusals(write, block_size, text, message):
    for size in 1, 4, 1000:
        block_size(size)
        with pytest.raises(ValueError, match=f"a.h.*{message}"):
            qk.load(write(text, "a.h"))


def test_users_text_stays_text():
    names = "conv/1:0", "2nd", "class", "uint8_t", "猫", ""
    assert list(map(c_syntax.c_identifier, names)) == [
        "conv_1_0",
        "tensor_2nd",
        "class_data",
        "uint8_t_data",
        "tensor",
        "tensor",
    ]
    assert c_syntax.c_comment("a*/\n/*??/é") == r"/* a* /\n/ *? ?/\xe9 */"


AS_COMPILED = [
    "int8_t a[2][3] = {{1, 2}, {3}};",
    "int8_t a[][2][3] = {{{1}, {2, 3},}, {{4}}, {}, {5, 6, 7, 8}};",
    "#define N 3\n#define M (N * 2)\nshort a[][M] = {{1}, {2, 3}};",
    "#define N \\\n 3\nshort a[][N] = {1, 2, 3, {4}};",
    "int16_t a[] = {(int8_t)0xFF, (int8_t) 200, (uint8_t)-1, ((uint8_t)(int8_t)(300)), (int)-2.9f, 010};",
    "float a[] = {(int)2.75, (uint8_t)257, (float)0.1, (double)1e-3f, 0x10, 010, 1e-45f, -0.0f, 3u};",
    "double a[] = {0.10000000149011612, 0.1f, (float)0.1, 0.1};",
    "int a[] = {1, // one \\\n 2,\n 3, /* \\\n */ 4, \\\n 5, // C:\\ \r\n 6,\r\n 7};",
    'const char *url = "http://a/*"; int b[2] = {8, 9};\nint a[] = {1, 2}; /* */ int c[][1] = {{7}};',
]


@pytest.mark.filterwarnings("ignore:.*filled with zeros")
@pytest.mark.parametrize("text", AS_COMPILED)
def test_arrays_have_the_compilers_values(write, block_size, monkeypatch, tmp_path, text):
    if not shutil.which("cc"):
        pytest.skip("cc is absent")
    main = '#include <stdio.h>\n#include <stdint.h>\n#include "a.h"\n'
    main += "int main() { fwrite(a, sizeof a, 1, stdout); }"
    path = write(text + "\n", "a.h")
    subprocess.run(["cc", "-w", write(main, "main.c"), "-o", tmp_path / "main"], check=True)
    expected = subprocess.check_output([tmp_path / "main"])
    for size, threshold in (1, 1 << 30), (7, 1 << 30), (1000, 1 << 30), (7, 0), (1000, 0):
        block_size(size)
        monkeypatch.setattr(c_literals, "WORTH_A_KERNEL", threshold)
        assert qk.load(f"{path}::a").tobytes() == expected


@pytest.mark.parametrize(
    ("kind", "spell"),
    [
        ("int8_t", str),
        ("int8_t", lambda value: hex(value & 255)),
        ("int16_t", lambda value: f"{value:#o}".replace("o", "") if value % 50 == 0 else f"\t{value}"),
        ("float", lambda value: f"{value}.0f"),
        ("float", lambda value: f"{value:.8e}F"),
    ],
)
def test_large_arrays(write, kind, spell):
    values = np.random.default_rng(0).integers(-128, 128, (200, 784)).tolist()
    rows = [", ".join(map(spell, row)) for row in values]
    flat = f"{kind} a[] = {{\n" + ",\n".join(rows) + "};"
    assert qk.load(write(flat, "a.h"), shape=(200, 784)).tolist() == values

    rows[150], values[150][-1] = rows[150].rpartition(",")[0], 0
    with pytest.warns(qk.QuantkitWarning, match="filled with zeros"):
        read = qk.load(write(f"{kind} a[200][784] = {{{{" + "},\n{".join(rows) + "}};", "a.h"))
    assert read.tolist() == values

    for damage, message in (
        (",,", "no value"),
        (" ", "not a number"),
        (", 1x,", "'1x'"),
        (" 1,,", "not a number"),
    ):
        lines = flat.split("\n")
        lines[150] = lines[150].replace(",", damage, 1)
        with pytest.raises(ValueError, match=f"line 151: .*{message}"):
            qk.load(write("\n".join(lines), "a.h"))


def test_an_array_is_chosen_by_name(write):
    path = write("int x[] = {1};\n#if A\nint y[] = {2};\n#else\nint y[] = {3};\n#endif\n", "a.h")
    assert qk.load(f"{path}::x").tolist() == [1]
    for name, message in ("", "a.h::x\nIt has x, y"), ("::z", "no such array"), ("::y", "one array called y"):
        with pytest.raises(ValueError, match=message):
            qk.load(f"{path}{name}")


def test_a_cast_to_an_unknown_type_is_reported(write):
    with pytest.warns(qk.QuantkitWarning, match="casts to s8 are left out"):
        assert qk.load(write("int x[] = {(s8)200};", "a.h")).tolist() == [200]


def test_no_name_collides_with_the_c_librarys_mathematics(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("cc is absent")
    declared = subprocess.check_output(["cc", "-E", "-P", "-"], input="#include <math.h>", text=True)
    names = set(re.findall(r"(?:double|float|int) ([a-z][a-z\d]*) ?\(", declared))
    assert "log10" in names
    for name in names:
        qk.save(tmp_path / f"{name}.h", np.float32([np.inf]))
    (tmp_path / "main.c").write_text("".join(f'#include "./{name}.h"\n' for name in names))
    subprocess.run(["cc", "-fsyntax-only", tmp_path / "main.c"], check=True)
