"""The text kernels against the C library."""

import ctypes
import os
import subprocess
import sys
from decimal import Decimal, localcontext

import numpy as np
import pytest

import quantkit as qk
from quantkit.files.text import forms as text_forms
from quantkit.files.text import scan as text_scan

libc = ctypes.CDLL(None)
libc.strtof.restype = ctypes.c_float
libc.strtof.argtypes = ctypes.c_char_p, ctypes.c_void_p


def strtof_bits(tokens):
    return np.array([libc.strtof(token.encode(), None) for token in tokens], np.float32).view(np.uint32)


def any_floats(rng, count):
    return rng.integers(0, 2**32, count, np.uint32).view(np.float32)


def finite_floats(rng, count):
    values = any_floats(rng, count)
    return np.concatenate([values[np.isfinite(values)], rng.standard_normal(count, np.float32) * 100])


def edge_floats():
    """Each power of two and of ten, with its neighbours."""
    powers = [2.0**n for n in range(-149, 128)] + [float(f"1e{n}") for n in range(-45, 39)]
    bits = np.array(powers, np.float32).view(np.uint32)
    values = np.concatenate([bits - 1, bits, bits + 1, [0x7F7FFFFF]]).astype(np.uint32).view(np.float32)
    return np.concatenate([values, -values])


def round_midpoints(values):
    """The exact midpoint above each value, and numbers ever closer to it on both sides."""
    with localcontext(prec=200), np.errstate(over="ignore"):
        for value in np.abs(values):
            middle = (Decimal(float(value)) + Decimal(min(float(np.nextafter(value, np.inf)), 2.0**128))) / 2
            yield from (f"{middle:f}", f"{middle:.8e}", f"{middle:.16e}", f"{float(middle):.18e}")
            for step in "1e-15", "-1e-17", "1e-20", "-1e-60":
                yield f"{middle * (1 + Decimal(step)):.70g}"
                yield f"{middle * (1 + Decimal(step)):.21g}"


def random_tokens(rng, count):
    def digits(most):
        return "".join(map(str, rng.integers(0, 10, rng.integers(0, most))))

    for _ in range(count):
        most = rng.choice([4, 12, 24])
        whole, fraction = digits(most), digits(most)
        mantissa = f"{whole}.{fraction}" if fraction or (whole and rng.random() < 0.5) else whole or "0"
        exponent = rng.choice(["", "", "", f"e{rng.integers(-60, 60):+03}", f"E{rng.integers(-400, 400)}"])
        yield rng.choice(["", "", "-", "+"]) + mantissa + exponent


SPECIAL = """
nan -nan NaN +inf -inf Infinity -INFINITY 0 -0 -0.0 1. .5 -.5e1 +1 1E-5 0x1.8p1 -0X1F 0x1.000001p0
0x1.0000010000000000001p0 0x1p99999 1e99999999999999999999 -1e-99999999999999999999 0e999999
16777217 1e-99 9e+99 000000000000000000000000000000000000000001
0.00000000000000000000000000000000000000000001e44
"""


@pytest.fixture(params=["short", "long", "short plain", "long plain"])
def either_kernel(request, monkeypatch):
    monkeypatch.setattr(text_forms, "has_long_numbers", lambda sample: "long" in request.param)
    monkeypatch.setattr(text_scan, "MOST_LEFT_BY_PLAIN", 1 << 16 if "plain" in request.param else 0)


@pytest.mark.parametrize("separator", ["\n", "\r\n", " ", ", ", '"\n"'])
def test_reader_equals_strtof(write, either_kernel, separator):
    rng = np.random.default_rng(len(separator))
    values = finite_floats(rng, 600)
    tokens = [style % value for style in ("%f", "%r", "%.18e", "%g") for value in values.tolist()]
    tokens += [*round_midpoints(values[::5]), *random_tokens(rng, 2000), *SPECIAL.split()]
    quote = '"' * ('"' in separator)
    read = qk.load(write(quote + separator.join(tokens) + quote))
    np.testing.assert_array_equal(read.view(np.uint32), strtof_bits(tokens))


def test_reader_equals_strtof_at_the_edges_of_float32(write, either_kernel):
    tokens = list(round_midpoints(edge_floats()[: edge_floats().size // 2]))
    np.testing.assert_array_equal(qk.load(write("\n".join(tokens))).view(np.uint32), strtof_bits(tokens))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("separator", ["\n", "\r\n", "\r", " # 1,2\n"])
def test_a_block_may_end_anywhere(write, block_size, separator, threads):
    tokens = list(random_tokens(np.random.default_rng(1), 80))
    good, bad = write(separator.join(tokens)), write(separator.join([*tokens, "oops"]), "b.txt")
    qk.set_num_threads(threads)
    for size in *range(1, 24), 700, 701:
        block_size(size)
        np.testing.assert_array_equal(qk.load(good).view(np.uint32), strtof_bits(tokens))
        with pytest.raises(ValueError, match="line 81: 'oops'"):
            qk.load(bad)


@pytest.mark.parametrize("form", ["{} ", "{},", "{}, ", "{};", '"{}",', '" {} " ', "[{}],", "comma"])
def test_a_long_line_may_be_cut_anywhere(write, block_size, form):
    tokens = [f"{value:.3f}" for value in np.random.default_rng(2).standard_normal(5000)]
    text = ";".join(tokens).replace(".", ",") if form == "comma" else "".join(map(form.format, tokens))
    path = write(f"{text} # {'1, ' * 20_000}\r\n")
    for size in range(17_000, 17_012):
        block_size(size)
        np.testing.assert_array_equal(qk.load(path).view(np.uint32), strtof_bits(tokens))


@pytest.mark.parametrize("style", ["%d", "%d.000000", "%.18e", "%+d."])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "uint32"])
def test_codes_are_exact(write, dtype, style):
    limits = np.iinfo(dtype)
    codes = [limits.min, limits.max, *np.random.default_rng(3).integers(limits.min, limits.max, 500).tolist()]
    read = qk.load(write("\n".join(style % code for code in codes)), dtype)
    assert read.dtype == dtype
    assert read.tolist() == codes


@pytest.mark.parametrize("place", [0, 1, 17, 33, 64, 199])
@pytest.mark.parametrize(
    "token",
    ["256", "-1", "1.5", "1.0000000000001", "1." + "0" * 40 + "1", "1e-999", "1e30", "nan", "4294967297"],
)
def test_what_is_no_code_is_refused(write, token, place):
    lines = ["7"] * 200
    lines[place] = token
    with pytest.raises(ValueError, match=f"line {place + 1}: .* is not a code"):
        qk.load(write("\n".join(lines)), "uint8")


@pytest.mark.parametrize(
    "token",
    [
        "-",
        ".",
        "-.",
        "1.2.3",
        "1-2",
        "--1",
        "1e",
        "1e+",
        "e+05",
        "-e+05",
        "1e+05e+05",
        "1x",
        "na",
        "nano",
        "1_0",
    ],
)
def test_a_damaged_number_is_refused_within_a_plain_run(write, either_kernel, token):
    with pytest.raises(ValueError, match=r"line 51: .* is not a number"):
        qk.load(write("1.5\n" * 50 + token + "\n1.5" * 50))


def test_fixed_writer_equals_printf(tmp_path):
    ties = (np.arange(-2000, 2000) / 128).astype(np.float32)
    values = np.concatenate([finite_floats(np.random.default_rng(4), 40_000), edge_floats(), ties])
    qk.save(tmp_path / "a.txt", values, float_format="fixed")
    assert (tmp_path / "a.txt").read_text().splitlines() == [f"{value:f}" for value in values.tolist()]


@pytest.mark.parametrize("float_format", ["fixed", "exact"])
def test_non_finite_values_are_spelled_as_in_c(tmp_path, float_format):
    bits = np.array([0x7FC00000, 0xFFC00000, 0x7F800000, 0xFF800000], np.uint32)
    qk.save(tmp_path / "a.txt", bits.view(np.float32), float_format=float_format)
    assert (tmp_path / "a.txt").read_bytes() == b"nan\n-nan\ninf\n-inf\n"


def test_exact_writer_reads_back_and_is_short(tmp_path):
    values = np.concatenate([finite_floats(np.random.default_rng(5), 20_000), edge_floats()])
    qk.save(tmp_path / "a.txt", values)
    tokens = (tmp_path / "a.txt").read_text().split()
    np.testing.assert_array_equal(strtof_bits(tokens), values.view(np.uint32))
    np.testing.assert_array_equal(np.array(tokens, np.float64).astype(np.float32), values)
    qk.save(tmp_path / "a.txt", [0.1, -0.0, 3, 1e-5, 0.0078125, 123.456, 2**31, 3e38])
    expected = "0.1 -0.0 3.0 1e-05 0.0078125 123.456 2147483648.0 3e+38"
    assert (tmp_path / "a.txt").read_text().split() == expected.split()


def test_integers_are_written_in_full(tmp_path):
    numbers = [sign * (10**n + step) for n in range(19) for step in (-1, 0) for sign in (1, -1)]
    numbers += [2**63 - 1, -(2**63)]
    qk.save(tmp_path / "a.qtensor", numbers)
    assert (tmp_path / "a.qtensor").read_text() == "".join(f"{number}\n" for number in numbers)
    assert qk.load(tmp_path / "a.qtensor").tolist() == numbers


def test_threads_change_nothing(tmp_path):
    values = np.random.default_rng(6).standard_normal(1_200_000, np.float32)
    for threads in 1, 5:
        qk.set_num_threads(threads)
        qk.save(tmp_path / f"{threads}.txt", values)
        np.testing.assert_array_equal(qk.load(tmp_path / f"{threads}.txt"), values)
    assert (tmp_path / "1.txt").read_bytes() == (tmp_path / "5.txt").read_bytes()


def test_a_generic_cpu_gives_the_same():
    chosen = "reader_equals_strtof and long"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    result = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True)
    assert result.returncode == 0, result.stdout.decode()


@pytest.mark.filterwarnings("ignore::quantkit.QuantkitWarning")
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_plain_scanner_changes_no_value_and_no_message(write, monkeypatch, dtype):
    def outcome(path, allowance):
        monkeypatch.setattr(text_scan, "MOST_LEFT_BY_PLAIN", allowance)
        try:
            with qk.files.open_reader(path) as reader:
                return reader.written_as_integers(), reader.read(dtype).tobytes()
        except qk.QuantkitError as error:
            return str(error)

    rng = np.random.default_rng(5)
    odd = [
        *"-+.e,;\t#[]()'\r\xa0",
        "nan",
        "-inf",
        "1e1",
        "0x7",
        "300",
        ".0",
        "1" * 40,
        " " * 9000,
        "\r\n",
        "",
    ]
    for _ in range(300):
        text = rng.choice(["\n", " ", "\r\n"]).join(
            map(str, rng.integers(-128, 128, rng.choice([1, 33, 2500])))
        )
        at = rng.integers(len(text) + 1)
        path = write(text[:at] + rng.choice(odd) + text[at:])
        assert outcome(path, 128) == outcome(path, 0)
