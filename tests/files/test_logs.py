"""What boards, debuggers and terminals print."""

import re
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
import warnings

import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.files.logs import splitting
from quantkit.files.logs.reading import read_log

pytestmark = pytest.mark.filterwarnings("ignore::quantkit.QuantkitWarning")
SIX = [5, -6, 70, 0, -128, 127]
CODES = np.random.default_rng(0).integers(-128, 128, 8000).astype(np.int8)
PREFIXES = [
    "09:12:03.{n:03} -> ",
    "09:12:03.{n:03} > ",
    "09:12:03:{n:03} -> ",
    "[2024-03-05 09:12:03.{n:03}] ",
    "[2024-03-05 09:12:03] ",
    "[09:12:03.{n:03}]",
    "[Tue Mar 05 09:12:03.{n:03} 2024] ",
    "2024-03-05T09:12:03.{n:03}Z ",
    "2024-03-05 09:12:03,{n:03} INFO ",
    "Mar  5 09:12:03 ",
    "[{n:5}.000123] ",
    "[{n} ms] ",
    "I ({n}) net: ",
    "\x1b[0;32mI ({n}) net: ",
    "09:12:03.{n:03} > I (09:12:03.{n:03}) conv2: ",
    "[{n:6}][I][main.cpp:42] loop(): ",
    "[00:00:01.{n:03},000] <inf> app: ",
    "[{n:08}] <dbg> app: main: ",
    "03-05 09:12:03.{n:03}  1234  1250 I tflite  : ",
    "D/Model   ( 1234): ",
    "00> ",
    " 0> out: ",
    "I0305 09:12:03.{n:06} 77 run.cc:12] ",
    "[INFO] ",
    "(09:12:03.{n:03}) ",
    "[12:03.{n:03}] ",
    "[+{n}.250] ",
    "[{n}.100000 0.000123] ",
    "<6>[{n:5}.000123][  T12] npu: ",
    "[2024-03-05 09:12:03.{n:03}] [net] [info] ",
    "2024-03-05 09:12:03,{n:03} - net - INFO - ",
    "3/5/2024 9:12:03 AM: ",
    "[09:12:03][D][main:123]: ",
    "[ INFO] [1700000000.{n:03}]: ",
    "2024-03-05 09:12:03.{n:03}  1234-1250  tflite   com.example.app   I  ",
    "Mar 05 09:12:03 board app[123]: ",
    "\x1b[1;32muart:~$ \x1b[m\x1b[8D\x1b[J[00:00:00.{n:03},000] <inf> app: ",
    "I RKNN: [09:12:03.{n:03}] ",
    "{n}ms: ",
    "[DEBUG] main.c:42: ",
    "[core0] ",
    "> ",
    "out: ",
]


def lines_of(values, per_line):
    return [" ".join(map(str, values[at : at + per_line])) for at in range(0, len(values), per_line)]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(("count", "per_line", "end"), [(6, 3, "\n"), (3, 1, "\r\r\n"), (8000, 9, "\r\n")])
def test_prefixes(write, prefix, count, per_line, end):
    end = "\x1b[0m" + end if "\x1b" in prefix else end
    text = "".join(
        prefix.format(n=n) + line + end for n, line in enumerate(lines_of(CODES[:count], per_line))
    )
    with pytest.warns(qk.QuantkitWarning, match="read as a log, and skipped"):
        assert qk.load(write(text), "int8").tolist() == CODES[:count].tolist()


BOOT = """ets Jun  8 2016 00:22:57

rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)
configsip: 0, SPIWP:0xee
clk_drv:0x00,q_drv:0x00,d_drv:0x00,cs0_drv:0x00,hd_drv:0x00,wp_drv:0x00
mode:DIO, clock div:2
load:0x3fff0030,len:7104
ho 0 tail 12 room 4
entry 0x400805e4
I (29) boot: ESP-IDF v5.1.2 2nd stage bootloader
I (29) boot: compile time 09:12:03
I (42) boot.esp32: SPI Speed      : 40MHz
I (56) boot: ## Label            Usage          Type ST Offset   Length
I (63) boot:  0 nvs              WiFi data        01 02 00009000 00006000
I (78) boot:  2 factory          factory app      00 00 00010000 00100000
I (90) esp_image: segment 0: paddr=00010020 vaddr=3f400020 size=0921ch ( 37404) map
I (208) cpu_start: App version:      1
I (230) cpu_start: ELF file SHA256:  1a2b3c4d5e6f7a8b...
I (250) heap_init: At 3FFAE6E0 len 00001920 (6 KiB): DRAM
Arena used: 10240
"""


@pytest.mark.parametrize(
    "text",
    [
        "out:5,-6,70,\n0,-128,127\n",
        "out: 5 -6 70 0\n-128 127\n",
        "out: 5 -6 70 0 -128\nout: 127\n",
        "output 5 -6 70 0 -128 127\n",
        "result:  [   5   -6   70\n    0 -128  127]\n",
        "x = [5, -6, 70,\n0, -128, 127]",
        "Output data: [[5, -6, 70, 0, -128, 127]]\nInference time: 12 ms\n",
        "y = [\n5, -6, 70,\n0, -128, 127\n]\ndone\n",
        "int8_t out[6] = {5, -6, 70, 0, -128, 127};\n",
        "%y, shape: [6], exponents: [-6], \nvalue: array([5, -6, 70,\n 0, -128, 127],\n      dtype=int8)\n",
        "Output 0: tensor(sizes=[1, 6], [5, -6, 70, 0, -128, 127])\n",
        "Output 0: tensor(sizes=[6], [\n  5, -6, 70,\n  0, -128, 127,\n])\n",
        "(2, 3)\n[[5 -6 70]\n [0 -128 127]]\n",
        "(6,)\n[5 -6 70 0 -128 127]\n",
        "(2, 3) int8\n[[5 -6 70]\n [0 -128 127]]\n",
        "[2 3]\n[[5 -6 70]\n [0 -128 127]]\n",
        "torch.Size([2, 3])\ntensor([[5, -6, 70],\n [0, -128, 127]], dtype=torch.int8)\n",
        "conv1: [1, 2, 3]\n5 -6 70\n0 -128 127\n",
        "Input: 1 2 3\n5\n-6\n70\n0\n-128\n127\n",
        "Epoch: 3\nscale: 0.5\nzero_point: -3\nmean: 0.4 0.5 0.6\n5 -6 70\n0 -128 127\n",
        "(1, 6) [[5 -6 70 0 -128 127]]\n",
        "torch.Size([2, 3]) tensor([[5, -6, 70],\n [0, -128, 127]], dtype=torch.int8)\n",
        "[2, 3]\n5 -6 70\n0 -128 127\n",
        "2x3\n5 -6 70\n0 -128 127\n",
        "6 values: 5 -6 70 0 -128 127 (12 ms)\n",
        "```5 -6 70\n0 -128 127```\n",
        "row 0: 5 -6 70\nrow 1: 0 -128 127\n",
        "y[0..2]: 5 -6 70\ny[3..5]: 0 -128 127\n",
        "[0] 5 [1] -6 [2] 70\n[3] 0 [4] -128 [5] 127\n",
        "scale[0] = 0.5\ndims[0] = 1\ndims[1] = 6\nout: 5 -6 70 0 -128 127\n",
        "I (1) net: 5 -6 70\nW (2) app: low battery\nI (3) heap: 1024\nI (4) net: 0 -128 127\n",
        "conv1:\n5 -6 70\n[   12.123456] usb 1-1: new device\n0 -128 127\n",
        "Breakpoint 1, main () at g.c:4\n4\treturn 0;}\n$1 = {[0] = 5, [1] = -6, 70, 0, -128, 127}\n",
        "f1 f2 f3\n5 -6 70\n0 -128 127\n",
        "```text\n5 -6 70\n0 -128 127\n```\n",
        "5 -6 70\n0 -128 127\ndone\n",
        "5 -6 70 0 -128 127 done\n",
        "5 -6 70\n0 -128 127\n-----\nPredicted class: 3\nuser@board:~$ ",
        "=~=~=~=~=~=~= PuTTY log 2024.03.05 09:12:03 =~=~=~=~=~=~=\r\nout: 5 -6 70 0 -128 127\r\n",
        "\0\0\0\r\nout: 5 -6 70 0 -128 127\n",
        "\0" + "5 -6 70 0 -128 127\n",
        b"\x00\xe0\x1c\xfe\x03\x8c\r\nready\r\n5 -6 70\r\n0 -128 127\r\n",
        BOOT + "I (300) net: 5 -6 70\nI (301) net: 0 -128 127\nI (302) main_task: Returned from app_main()\n",
        "I (300) net: out: 5 -6 70\nI (301) net: 0 -128 127\n",
        "1 outputs:\n" + "".join(f"Output[0][{i}]: (int) {v}\n" for i, v in enumerate(SIX)),
        *(
            "".join(form.format(i=i, v=v, row=i // 3, column=i % 3) + "\n" for i, v in enumerate(SIX))
            for form in [
                "out[{i}] = {v}",
                "output->data.int8[{i:2}]={v};",
                "[{i}] {v}",
                "[{i}]: {v}",
                "{i}: {v}",
                "{i:04}: {v}",
                "{i:3}) {v}",
                "{i}){v}",
                "out({i}) = {v}",
                "mean[{i}] is {v}",
                "class {i}: {v}",
                "m[{row}][{column}] = {v}",
                "m[{row}, {column}] = {v}",
                "I (5) net: y[{i}] = {v}\nW (6) wifi: beacon lost",
            ]
        ),
        "y[0]=5, y[1]=-6, y[2]=70\ny[3]=0, y[4]=-128, y[5]=127\n",
        "0: 5 -6 70\n3: 0 -128 127\n",
        "0: 5 -6 70\n1: 0 -128 127\n",
        "[1] 5 -6 70 0\n[5] -128 127\n",
        "0x05 0xfa 0x46 0x00 0x80 0x7f\n",
        "0x5, 0xfffffffa, 0x46, 0x0, 0xffffff80, 0x7f\n",
        "05 fa 46\n00 80 7f\n",
        "FA:\n05 FA 46 00 80 7F\n",
        "I (9) buf: 05 fa 46 00 80 7f\n",
        "I (9) buf: 0x3ffb4280   05 fa 46 00 80 7f                                 |..F...|\n",
        "[00:00:01.000,000] <inf> app: out\n         05 fa 46 00 80 7f       |..F...  \n",
        "(gdb) x/6db buf\n0x2400 <buf>:\t5\t-6\t70\t0\n0x2404 <buf+4>:\t-128\t127\n(gdb) ",
        "0x2400 <ns::buf<int>+8>:\t0x05\t0xfa\t0x46\t0x00\n0x2404:\t0x80\t0x7f\n",
        "0x2400 <buf>:\t0xfa05\t0x0046\t0x7f80\n",
        "0x2400:\t5 '\\005'\t-6 '\\372'\t70 'F'\t0 '\\000'\t-128 '\\200'\t127 '\\177'\n",
        "0x20000000: 05 fa 46 00 80 7f \n",
        "20000000 = 05 FA 46 00 80 7F   ..F...\n",
        "(gdb) p/d buf\n$1 = {5, -6, 70, 0, \n  -128, 127}\n",
        ":0600000005FA4600807FB6\n:00000001FF\n",
    ],
    ids=lambda text: repr(text[-40:]),
)
def test_forms(write, text):
    assert qk.load(write(text), "int8").ravel().tolist() == SIX


@pytest.mark.parametrize(
    ("text", "dtype", "values"),
    [
        ("1.2500000*2^-1\n-1.7500000*2^2\n1.0*2^-127\n1.0*2^120\n", None, [0.625, -7, 0, 2.0**120]),
        ("x_value: 1.5*2^0\nx_value: -1.0*2^-2\n", None, [1.5, -0.25]),
        ("0x3c00\n0xc000\n", "float16", [1, -2]),
        ("0x3f80 0xc000\n", "bfloat16", [1, -2]),
        ("0x3f800000, 0xc0000000, 0x0\n", "float32", [1, -2, 0]),
        ("3f800000 c0000000\n", "float32", [1, -2]),
        ("0X3F800000 0XC0000000\n", "float32", [1, -2]),
        ("3e800000 3e000000\n", "float32", [0.25, 0.125]),
        ("0\n" * 9000 + "0x3f800000\n", "float32", [0] * 9000 + [1]),
        ("0x0 " * 9000 + "0x3c00\n", "float16", [0] * 9000 + [1]),
        ("00000000 00000012\n00000003 00000004\n", None, [0, 12, 3, 4]),
        ("0000061  -000017\n0000002  0000004\n", None, [61, -17, 2, 4]),
        ("09:12:03 -> x,y\n09:12:03 -> 1,5\n09:12:03 -> 2,25\n", None, [1, 5, 2, 25]),
        ("0x3f800000 0x10\n", None, [0x3F800000, 16]),
        ("0xea 0xffea\n", "int16", [234, -22]),
        ("0x1000 <y>:\t0x3f800000\t0xc0000000\n", "float32", [1, -2]),
        ("0x1000 <y>:\t0.5\t-2\t1e+10\t3\n0x1010 <y+16>:\t4\n", None, [0.5, -2, 1e10, 3, 4]),
        ("$2 = {1, 0 <repeats 11 times>, -2.5}\n", None, [1, *[0] * 11, -2.5]),
        ("$2 = {{1, 0 <repeats 2 times>} <repeats 2 times>, {7, 8, 9}}\n", None, [1, 0, 0, 1, 0, 0, 7, 8, 9]),
        ("$2 = {0x0 <repeats 3 times>, 0xff}\n", "int8", [0, 0, 0, -1]),
        ("score: 0.5\n", None, [0.5]),
        ("output: 0.5\n0.25\n0.75\n", None, [0.5, 0.25, 0.75]),
        ("y[0] = nan\ny[1] = -inf\n", None, [np.nan, -np.inf]),
        ("out: 1,5;2,25\nout: 3;4,5\n", None, [1.5, 2.25, 3, 4.5]),
        ("(1, 2)\n(3, 4)\n", None, [1, 2, 3, 4]),
        ("[1, 2]\n[3, 4]\n", None, [1, 2, 3, 4]),
        ("[[0.5]\n [1.5]]\n", None, [0.5, 1.5]),
        ("000000 000012 000255\n000001 000002 000003\n", None, [0, 12, 255, 1, 2, 3]),
        ("00 01 02\n10 11 12\n", None, [0, 1, 2, 10, 11, 12]),
        ("00 01 02\n" * 50 + "10 11 1f\n", "uint8", [0, 1, 2] * 50 + [16, 17, 31]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_values(write, text, dtype, values):
    np.testing.assert_array_equal(qk.load(write(text), dtype).astype(np.float64), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y[0] = 5\ny[1] = -6\ny[3] = 9\n", "line 3: index 2 is missing"),
        ("y[0] = 5\ny[1] = -6\ny[1] = -6\n", "line 3: .*repeated"),
        ("y[2] = 5\ny[3] = -6\n", "line 1: .*start at 2"),
        ("y[0] = 5\ny[1] = -6\ny[2] =", "line 3"),
        ("y[0] = 5\ny[1] = ovf\ny[2] = 3\n", "line 2: 'ovf'"),
        ("y[0] = 5\ny[1] = 1\n2\ny[2] = 3\n", "line 3: .*wrapped"),
        ("y[0] = 5\ny[1] = 6\nstep: 12\ny[2] = 3\n", "tensors"),
        ("m[0][0] = 1\nm[0][1] = 2\nm[1][1] = 3\n", "line 3: .*missing"),
        ("m[0][0] = 1\nm[0][1] = 2\nm[1][0] = 3\n", "within a row"),
        ("0: 1 2 3\n3: 4 5 6\n9: 7 8 9\n", "line 3: index 6 is missing"),
        ("0001: 1\n0002: 2\n0004: 3\n", "line 3: .*missing"),
        ("1000: 5\n1007: 6\n", "line 2: .*match="),
        ("0x10 <b>:\t1\t2\n0x12 <b+2>:\t1\t2\n0x16 <b+6>:\t1\t2\n", "line 3: address 14 is missing"),
        ("00000000: 0102 0304  ....\n00000008: 0102  ..\n", "line 2: address 00000004 is missing"),
        ("00000000: 01020304 05060708  ........\n", "order of the bytes"),
        ("0000000 01 02\n*\n", "cut short"),
        ("00000000  01 02  |..|\n*\nfffffff0\n", "more than 256 MiB"),
        ("$1 = {0 <repeats 99999999999 times>}\n", "more than 256 MiB"),
        ("$1 = {1, 2, 3...}\n", r"'\.\.\.'"),
        ("$1 = \"\\005\\372F\", '\\000' <repeats 12 times>\n", "print/d"),
        (":0600000005FA4600807FB7\n:00000001FF\n", "line 1: .*checksum"),
        (":0600000005FA4600807FB6\n", "cut short"),
        (":0100000005FA\n:0100020005F8\n:00000001FF\n", "line 2: address 0x1 is missing"),
        ("out: 1 2 3\nGuru Meditation Error: Core 0 panic'ed\n", "line 2: .*cut short"),
        ("1\n2\nabc\n", "line 3: 'abc' is not a number.*match="),
        ("out: 1 2 3\nout: 4 x\n", "line 2: 'x'"),
        ("out: 1 x\nout: 4 5 6\n", "line 1: 'x'"),
        ("1 2 3\n4 5I (20) wifi: connected to the home network\n", "line 2"),
        ("1 2 3\n4 5\x006\n", "line 2"),
        ("out: [1, 2, ..., 9]\n", r"'\.\.\.'"),
        ("out: [1, 2, 3\n", "never closed"),
        ("I (1) a: 1 2\nI (2) b: 3 4\n", "2 tensors"),
        ("out: 1 2\nin: 3 4\n", "2 tensors"),
        ("(2,)\n[1 2]\n(2,)\n[3 4]\n", "2 tensors"),
        ("x: 1 y: 2\nx: 1 y: 3\n", "no numbers.*match="),
        ("in: 1 2 3 out: 4 5 6\n", "match="),
        ("cat: 1\ndog: 2\n", "match="),
        ("09:12:03 -> 1\n09:12:03 -> 2\n09:12:03 -> ovf\n", "line 3: 'ovf'"),
        ("--- 3 messages dropped ---\n<inf> app: 1 2\n", "line 1: .*left lines out"),
        ("out: 1 2\nlast message repeated 2 times\n", "line 2: .*left lines out"),
        ("I (1) net: 1 2 3\nI (2) net: 1 2 W (3) wifi: rssi: 5\n", "line 2"),
        ("0x2400 <b>:\t0\t045\t0112\n", "octal"),
        ("$1 = {0, 017}\n", "octal"),
        ("$1 = {n = 4, d = {1, 2, 3, 4}}\n", "match="),
        ("a:\n1 2\nb:\n3 4\n", "line 3: .*\n  ::#1  'a'.*\n  ::#2  'b'"),
        ("x1," + "5,-6," * 392 + "\n" + "7," * 784 + "\n", "line 1: .*a row of values with a name.*match="),
        ("I (1) net: 1 2\nI (2) netHello\n: 3 4\n", "line 3: .*broken line"),
        ("out: 1 2 3 out: 4 5 6\nout: 7 8 9\n", "line 1"),
        ("09:12:03.101 -> 1\n09:12:03.102 -> 5109:12:03.103 -> 2\n", "line 2"),
        ("0x100\n", "not a code"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_refusals(write, text, message):
    with pytest.raises(qk.QuantkitError, match=f"a.txt.*{message}"):
        qk.load(write(text), "int8")


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("out: 1 2 3\nout: 4 5 1", "line 2, the last, .* cut short"),
        ("y[1] = 5\ny[2] = 6\n", "start at 1"),
        ("layer 0 size=6\n1 2\n3 4\n5\n", "holds 5 values, but .* needs 6"),
        ("(2, 2)\n[1 2 3]\n", "holds 3 values, but .* needs 4"),
        ("0000000 01 02\n", "lacks its last line"),
        ("00000020: 0102  ..\n", "starts at offset 00000020"),
        ("I (1) net: 1 2\nI (2) net: 3 4\nI (3) n", "line 3 stops within its prefix"),
        ("Layer 3 5 -6 70\n", "number after 'Layer' is read as a value"),
        ("I (9) buf: 10 20 07\n", "read as decimal"),
        ("   0  1\n0  5.0  1.0\n1  2.0  3.0\n", "like a header"),
        ("8 -95\n09:12:03.101 -> 1 2 3\n", "line 1 lacks the prefix"),
        ("output: 5\n6\n7\n", "if it has values, match="),
        ("out,5,6\n7,8,9\n", "if it has values, match="),
        ("0x10:\t1\t2\n0x14:\t3\n".replace("0x", "0x200000"), "values of 16 bits"),
        *(
            (
                "\n".join(re.findall(f".{{1,{width}}}", label + lines_of(CODES, 999)[0])),
                f"wrapped at column {width}",
            )
            for width, label in [(80, ""), (80, "out: "), (97, "09:12:03.101 -> ")]
        ),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_doubts_are_voiced(write, text, doubt):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            qk.load(write(text), "int8")
        except qk.QuantkitError:
            assert "wrapped" in doubt  # a number was cut after its sign
    assert re.search(doubt, "\n".join(str(warning.message) for warning in caught))


LAYERS = """boot v1.2.3 @ 80 MHz
layer 1 CONV_2D shape=(2, 2)
1 2
3 4
layer 12 ADD size=2
scale: 0.5
-5 6
Output:
7 8
Output:
9 10
Output scaled: 0.5 1.5
# probe
11 12
done in 12 ms
"""


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("layer 1", [[1, 2], [3, 4]]),
        ("LAYER 12", [-5, 6]),
        ("add", [-5, 6]),
        ("Output#2", [9, 10]),
        ("scaled", [0.5, 1.5]),
        ("probe", [11, 12]),
        ("#3", [7, 8]),
    ],
)
def test_a_tensor_is_chosen_by_its_heading(write, name, values):
    assert qk.load(f"{write(LAYERS)}::{name}").tolist() == values


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "line 6: .*FILE::NAME.*::#1  'layer 1 CONV_2D.*::#4  'Output'"),
        ("::Output", "2 tensors have this heading.*::Output#2"),
        ("::Output#3", "only 2"),
        ("::layer 2", "no tensor has 'layer 2'.*layer 12"),
    ],
)
def test_an_unclear_choice_lists_the_tensors(write, name, message):
    with pytest.raises(qk.QuantkitError, match=f"(?s){message}"):
        qk.load(f"{write(LAYERS)}{name}")


def test_every_tensor_in_order_and_in_any_type(write):
    text = "Layer 0: CONV [1, 2]\n1 2\nLayer 1:\n0: 5\n2: 6\nlayer[2]: 3 4\nlayer[3]: 5 6\n"
    text += "fc\n00000000: 0100 ff7f  ....\n"
    first, damaged, third, fourth, dump = read_log(write(text))
    assert (first.heading, first.shape, first.line) == ("Layer 0: CONV [1, 2]", (1, 2), 2)
    assert (first.read("int8").tolist(), first.read().dtype) == ([[1, 2]], np.float32)
    assert (third.heading, fourth.heading, fourth.written_as_integers()) == ("layer[2]", "layer[3]", True)
    assert (dump.read("int16").tolist(), dump.read("int8").tolist()) == ([1, 32767], [1, 0, -1, 127])
    with pytest.raises(qk.QuantkitError, match="line 5: index 1 is missing"):
        damaged.read("int8")


@pytest.mark.parametrize(
    "command",
    [
        *("xxd", "xxd -g1", "xxd -g4", "xxd -u -c 8", "xxd -a", "xxd -c 32", "xxd -e"),
        *("hexdump -C", "hexdump", "hexdump -x", "hexdump -Cv"),
        *("od", "od -b", "od -x", "od -t x1", "od -t x4", "od -t d1", "od -A x -t x1z", "od -A d -t d1"),
    ],
)
@pytest.mark.parametrize("size", [21, 9003])
def test_real_dump_tools(write, command, size):
    if not shutil.which(command.split()[0]):
        pytest.skip("the tool is absent")
    memory = np.concatenate([CODES[:21], np.zeros(700, np.int8), CODES, np.full(282, 55, np.int8)])[:size]
    memory = memory[: size - size % 4] if command == "xxd -e" else memory
    lines = subprocess.check_output([*command.split(), write(memory.tobytes(), "a.bin")]).splitlines(True)
    assert qk.load(write(b"".join(lines)), "int8").tolist() == memory.tolist()
    if size > 100:
        del lines[200]
        with pytest.raises(qk.QuantkitError, match=r"line 201: address .* is missing"):
            qk.load(write(b"".join(lines)), "int8")


def test_intel_hex_from_objcopy(write, tmp_path):
    if not shutil.which("objcopy"):
        pytest.skip("objcopy is absent")
    memory = np.tile(CODES, 10).view(np.int16)  # beyond the 64 KiB that one address record covers
    command = ["objcopy", "-I", "binary", "-O", "ihex", "--change-addresses", "0x8000000"]
    subprocess.run([*command, write(memory.tobytes(), "a.bin"), tmp_path / "a.hex"], check=True)
    np.testing.assert_array_equal(qk.load(tmp_path / "a.hex", "int16"), memory)
    lines = (tmp_path / "a.hex").read_text().splitlines(keepends=True)
    for damaged, message in ("", "is missing"), (lines[900][:9] + "0000" + lines[900][13:], "checksum"):
        with pytest.raises(qk.QuantkitError, match=f"line 901: .*{message}"):
            qk.load(write("".join([*lines[:900], damaged, *lines[901:]]), "b.hex"), "int16")


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        (
            "n 0 out=[-9,9] (41 ms)\nidle\nn 1 out=[1,-1] (4 ms)\n",
            {"match": r"out=\[(.*?)\]"},
            [-9, 9, 1, -1],
        ),
        ("x: 1 y: 2\r\nx: 3 y: 4", {"match": r"x: (\S+) y: (\S+)$"}, [1, 2, 3, 4]),
        ("a=0.5 b=1.5 n=7\n", {"match": r"\d\.\d"}, [0.5, 1.5]),
        ("row 1 2 3\nother\nrow 4 5 6\n", {"match": "row (.*)", "columns": "0,2"}, [1, 3, 4, 6]),
        ("(1,2)\n(3,4)\n", {"columns": [1]}, [2, 4]),
        ("(1) 0.5\n(2) 1.5\n", {"columns": [1]}, [0.5, 1.5]),
        ("1000,0.25\n1007,-0.5\n", {"columns": [1]}, [0.25, -0.5]),
        ("t;a;b\n1;0,5;2\n2;1,5;3\n", {"columns": "2,1"}, [2, 0.5, 3, 1.5]),
        ("1\t2\n2\t1,5\n", {"columns": [1]}, [2, 1.5]),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", {"columns": "1-2"}, [1.5, 2.5, 3.5, 4.5]),
        ('Run 7\nname,p\n"cat, big",0.5\ndog,"0.25"\n\ndone\n', {"columns": [1]}, [0.5, 0.25]),
        ("Run 7 output\n1 0.5\n2 1.5\nall done\n", {"columns": [1]}, [0.5, 1.5]),
        ("2024-03-05 09:12:03,0.5\n2024-03-05 09:12:04,1.5\n", {"columns": [1]}, [0.5, 1.5]),
        ("09:12:03.101 -> 7,0.5\n09:12:03.140 -> 8,1.5\n", {"columns": "0-1"}, [7, 0.5, 8, 1.5]),
        ("1 0,5\n2 1,5\n", {"columns": [1], "decimal": "comma"}, [0.5, 1.5]),
    ],
)
def test_match_and_columns(write, text, options, values):
    assert qk.load(write(text), **options).tolist() == values


def test_match_and_columns_within_a_tensor(write):
    assert qk.load(f"{write(LAYERS)}::layer 1", columns=[1]).tolist() == [2, 4]
    path = write("A\nv=1;\nB\nv=2;\nv=3;\n")
    assert qk.load(f"{path}::B", match=r"v=(\d)").tolist() == [2, 3]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 2\n", {"match": "out"}, "match= finds no numbers"),
        ("a\nout=x\n", {"match": "out=(.*)"}, "line 2: 'x'"),
        ("1,2\n3,4\n", {"columns": [2]}, "line 1: .*2 columns"),
        ("1,2\n3,4\n5\n", {"columns": [1]}, "line 3: .*1 columns"),
        ("1,2\n3,\n5,6\n", {"columns": [1]}, "line 2: a cell is empty"),
        ("1,2\n3,N/A\n", {"columns": [1]}, "line 2: 'N/A'"),
        ("1,N/A\n3,4\n", {"columns": [1]}, "line 1: 'N/A'"),
        ("1,\n3,4\n", {"columns": [1]}, "line 1: a cell is empty"),
        ("1,2\nreset\n3,4\n", {"columns": [1]}, "line 2: 'reset'"),
        ("1 0,5\n2 1,5\n", {"columns": [1]}, "decimal="),
        ("t,a\n0,(2)\n1,3\n", {"columns": [1]}, "line 2: '2' in parentheses may be negative"),
        ("0;1,5\n" * 5000 + "1;(2,5)\n", {"columns": [1]}, "line 5001: '2,5' in parentheses"),
        ("0 (7.5)\n", {"columns": [1]}, "line 1: '7.5' in parentheses"),
    ],
)
def test_what_match_and_columns_refuse(write, text, options, message):
    with pytest.raises(qk.QuantkitError, match=message):
        qk.load(write(text), **options)


@pytest.mark.parametrize("prefix", ["", "09:12:03.101 -> "])
@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_columns_of_a_wide_table(write, prefix, separator):
    table = np.resize(CODES, (300, 784))
    rows = [prefix + separator.join(map(str, row)) for row in table.tolist()]
    read = qk.load(write("\n".join(rows) + "\n"), "int8", columns="783,1-2")
    np.testing.assert_array_equal(read, table[:, [783, 1, 2]].ravel())
    rows[200], _, last = rows[200].rpartition(separator)
    rows[201] += separator + last
    with pytest.raises(qk.QuantkitError, match="line 201: this row has 783 columns"):
        qk.load(write("\n".join(rows) + "\n"), "int8", columns="783,1-2")


def test_ctrl_c_stops_a_pattern_that_backtracks_for_ever(write):
    program = "import quantkit as qk, sys; qk.load; print(flush=True); qk.load(sys.argv[1], match='(a+)+$')"
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {program}"
    command = [sys.executable, "-c", program, write("a" * 99 + "b\n")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert re.search(rb"(?s)picking\.py.*KeyboardInterrupt", process.communicate(timeout=20)[1])
        finally:
            process.kill()


def test_three_indices_at_size(write):
    values = CODES[:7840].reshape(28, 28, 10)
    lines = [f"conv1[{h}][{w}][{c}] = {value}\n" for (h, w, c), value in np.ndenumerate(values)]
    np.testing.assert_array_equal(qk.load(write("".join(lines)), "int8"), values)
    for start, count in (5003, 1), (5000, 10), (5600, 280), (5870, 10), (7830, 10):
        with pytest.raises(qk.QuantkitError, match="missing"):
            qk.load(write("".join(lines[:start] + lines[start + count :])), "int8")


def test_a_million_lines(write):
    values = np.tile(CODES, 125)
    lines = [f"out[{index}] = {value}\n" for index, value in enumerate(values.tolist())]
    np.testing.assert_array_equal(qk.load(write("".join(lines)), "int8"), values)
    del lines[987_654]
    with pytest.raises(qk.QuantkitError, match="line 987655: index 987654 is missing"):
        qk.load(write("".join(lines)), "int8")
    plain = "\n".join(map(str, values.tolist()))
    np.testing.assert_array_equal(qk.load(write(plain + "\ndone\n"), "int8"), values)
    with pytest.raises(qk.QuantkitError, match="line 1000001: 'Segmentation fault'"):
        qk.load(write(plain + "\nSegmentation fault\n"), "int8")


@pytest.mark.parametrize("end", ["\n", " "], ids=["lines", "one line"])
def test_memory_is_bounded(write, end):
    row = "I (2041) net: " * (end == "\n") + lines_of(CODES, 16)[0] + end
    path = write("I (2040) net: 1 " + end + row * (60_000_000 // len(row)) + "\n")
    qk.load(write("out: 1 2\n" * 9000, "b.txt"), "int8")  # compiles
    tracemalloc.start()
    with files.open_reader(path) as reader:
        count = sum(chunk.size for chunk in reader.chunks("int8"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1 + 16 * (60_000_000 // len(row))
    assert peak < 55_000_000


@pytest.mark.parametrize(
    "form",
    [
        "{v} {v}",
        "09:12:03.1 -> {v},{v}",
        "I ({i}) n1: y: {v} 7",
        "y[{i}] = {v}",
        "{i:08x}: {h}  .",
        "y2[0][{at[0]}][{at[1]:2}, {at[2]}] = {v}",
    ],
)
def test_the_kernel_agrees_with_the_table_on_damaged_logs(write, monkeypatch, form):
    def outcome(path, threshold):
        monkeypatch.setattr(splitting, "_WORTH_A_KERNEL", threshold)
        try:
            return qk.load(path, "int16" if "{v}" in form else "int8").tolist()
        except qk.QuantkitError:
            return None

    random = np.random.default_rng(1)
    whole = "".join(
        form.format(i=i, v=v, h=f"{v & 255:02x}", at=np.unravel_index(i, (4, 2, 3))) + "\n"
        for i, v in enumerate(CODES[:24].tolist())
    )
    assert outcome(write(whole), 0) == outcome(write(whole), 1 << 30) is not None
    for _ in range(60):
        at = random.integers(len(whole))
        text = whole[:at] + random.choice([*"12 \n-:]x", ""]) + whole[at + random.integers(3) :]
        # The kernel takes any digits in a prefix, so damage there alone need not stop it.
        assert outcome(write(text), 0) in (outcome(write(text), 1 << 30), outcome(write(whole), 0) or []), (
            text
        )


def test_a_message_among_the_values_does_not_end_a_chosen_tensor(write):
    text = "I (1) net: conv\nI (2) net: 1 2\n{}\nI (4) net: 3 4\nI (5) net: fc\nI (6) net: 5 6\n"
    assert qk.load(f"{write(text.format('I (3) wifi:state: run'))}::conv").tolist() == [1, 2, 3, 4]
    with pytest.warns(qk.QuantkitWarning, match="'tick' on line 3 is taken as the next heading"):
        assert qk.load(f"{write(text.format('I (3) timer: tick'))}::conv").tolist() == [1, 2]
    with pytest.warns(qk.QuantkitWarning, match="'free heap low' on line 3 is taken as the next heading"):
        assert qk.load(f"{write(text.format('I (3) net: free heap low'))}::conv").tolist() == [1, 2]


def test_headings_and_line_numbers_survive_long_runs_of_messages(write):
    messages = "".join(f"I ({n}) radio: joined channel {n % 13}\n" for n in range(3000))
    text = f"{messages}I (1) net: layer 1\nI (1) net: 1 2\n{messages}I (1) net: layer 2\nI (1) net: 3 4\n"
    found = [(each.heading, each.line, each.above[-2]) for each in read_log(write(text))]
    assert found == [("layer 1", 3002, "joined channel 9"), ("layer 2", 6004, "joined channel 9")]


@pytest.mark.parametrize("command", ["xxd -p", "od -t d1", "od -t x1"])
@pytest.mark.parametrize("size", [9, 32, 2_100_000])  # od's addresses gain a digit at 2 MiB
def test_dumps_of_any_length(write, command, size):
    if not shutil.which(command.split()[0]):
        pytest.skip("the tool is absent")
    memory = np.resize(CODES, size)
    text = subprocess.check_output([*command.split(), write(memory.tobytes(), "a.bin")])
    np.testing.assert_array_equal(qk.load(write(text), "int8"), memory)


def test_what_gdb_prints(write, tmp_path):
    if not (shutil.which("gdb") and shutil.which("cc")):
        pytest.skip("gdb or cc is absent")
    codes = [*CODES[:50].tolist(), *[0] * 30, *CODES[50:70].tolist()]
    source = "signed char b[] = {%s}; float f[] = {%s}; int main() {}" % ((str(codes)[1:-1],) * 2)
    subprocess.run(["cc", "-g", write(source, "a.c"), "-o", tmp_path / "a.out"], check=True)
    commands = [
        "x/100db b",
        "x/100xb b",
        "x/25xw b",
        "x/100cb b",
        "p/d b",
        "p/x b",
        "x/100fw f",
        "x/100xw f",
        "p f",
    ]
    script = write("set width 80\n" + "".join(f"echo ===\\n\n{each}\n" for each in commands), "script")
    printed = subprocess.check_output(["gdb", "-nx", "-batch", "-x", script, tmp_path / "a.out"], text=True)
    for command, text in zip(commands, printed.split("===\n")[1:], strict=True):
        assert qk.load(write(text), "int8" if command.endswith("b") else "float32").tolist() == codes, command


@pytest.mark.filterwarnings("error")
def test_a_printed_array_has_no_short_row(write):
    array = CODES[:24].reshape(2, 3, 4)
    assert qk.load(write(repr(array)), "int8").tolist() == array.ravel().tolist()


@pytest.mark.parametrize(
    ("text", "dtype", "doubt"),
    [("0x3f800000\n", None, "read as numbers"), ("0x00000033\n", "float32", "tiny")],
)
def test_hexadecimal_words_that_may_mean_the_other_thing(write, text, dtype, doubt):
    with pytest.warns(qk.QuantkitWarning, match=doubt):
        qk.load(write(text), dtype)


def test_a_short_tensor_with_no_letter_is_hexadecimal_among_hexadecimal_ones(write):
    path = write("layer 0:\n80 fa 01\nlayer 1:\n4a 0f\nlayer 2:\n68 98\n")
    assert qk.load(f"{path}::layer 2", "int8").tolist() == [104, -104]
    assert read_log(path)[2].read("int8").tolist() == [104, -104]
    path = write("mac:\n4a 0f 3e\nout:\n68 98\n")
    with pytest.warns(qk.QuantkitWarning, match="read as decimal, though another tensor is hexadecimal"):
        assert qk.load(f"{path}::out", "int8").tolist() == [68, 98]


def test_a_tick_and_a_tasks_name_are_a_prefix(write):
    assert qk.load(write("[   103][nn_task] out:\n[   106][nn_task] 99 -107\n")).tolist() == [99, -107]
