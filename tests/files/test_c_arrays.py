import shutil
import subprocess

import numpy as np
import pytest

import quantkit as qk
from quantkit.files import c_syntax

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
