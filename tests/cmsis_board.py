"""A board on this PC: examples/cmsis_board.c, built from Arm's CMSIS-NN and a header that `export` wrote.

board = build_board(shared, tmp_path, model, codes, runtime="tflite:single")
board.run().log                                # every layer, as firmware would print it
board.run(layer=4, bug="no_bias").layers[4]    # the bugs are named in cmsis_board.c
"""

import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from quantkit.firmware import export

# What the calls in cmsis_board.c need when there are no vector instructions.
_SOURCES = """
    convolve_wrapper_s8 convolve_s8 convolve_1x1_s8 convolve_1x1_s8_fast convolve_1_x_n_s8
    convolve_get_buffer_sizes_s8 depthwise_conv_wrapper_s8 depthwise_conv_s8 depthwise_conv_s8_opt
    depthwise_conv_3x3_s8 transpose_conv_wrapper_s8 transpose_conv_s8 nn_transpose_conv_row_s8_s32
    fully_connected_wrapper_s8 fully_connected_s8 fully_connected_per_channel_s8 nn_vec_mat_mult_t_s8
    nn_vec_mat_mult_t_per_ch_s8 nn_mat_mult_nt_t_s8 nn_mat_mult_kernel_s8_s16 q7_to_q15_with_offset
    nn_mat_mult_kernel_row_offset_s8_s16 elementwise_add_s8 elementwise_mul_s8 avgpool_s8 max_pool_s8 pad_s8
    avgpool_get_buffer_sizes_s8 transpose_s8 softmax_s8 nn_softmax_common_s8
    depthwise_conv_get_buffer_sizes_s8
"""
_DEFINES = {"tflite": [], "tflite:single": ["-DCMSIS_NN_USE_SINGLE_ROUNDING"]}


class Run(NamedTuple):
    log: str
    #: Whether the program itself found every layer equal to the header's golden array.
    matches_golden: bool

    @property
    def layers(self):
        """Each layer's codes, flat."""
        return [np.array(part.split(), np.int8) for part in re.split(r"layer .*", self.log)[1:]]


class Board(NamedTuple):
    program: Path

    def run(self, layer=None, bug=None):
        arguments = [] if bug is None else [str(layer), bug]
        result = subprocess.run([self.program, *arguments], capture_output=True, text=True)
        assert result.returncode in (0, 1), f"status {result.returncode}: a call failed, or has no such bug"
        return Run(result.stdout, result.returncode == 0)


def build_board(shared, folder, model, codes, runtime="tflite", *, rounding_of=None):
    """A board that runs `model` on the input `codes`. The kernels round as `rounding_of` does."""
    cmsis = shared / "cmsis-nn"
    if not (shutil.which("gcc") and cmsis.is_dir()):
        pytest.skip("needs gcc and CMSIS-NN")
    export(model, folder / "net.h", codes, runtime=runtime, raw=True)
    objects = Path(_kernels(cmsis, rounding_of or runtime).name).glob("*.o")
    source, program = Path(__file__).parents[1] / "examples" / "cmsis_board.c", folder / "board"
    flags = "-std=c99", "-Wall", "-Werror", "-Wno-unused", "-I", folder, "-I", cmsis / "Include"
    subprocess.run(["gcc", *flags, source, *objects, "-o", program], check=True)
    return Board(program)


@cache
def _kernels(cmsis, runtime):
    """A folder of object files, which lasts as long as this process."""
    folder = tempfile.TemporaryDirectory()
    paths = [next(cmsis.glob(f"Source/*/arm_{name}.c")) for name in _SOURCES.split()]
    subprocess.run(
        ["gcc", "-c", *_DEFINES[runtime], "-I", cmsis / "Include", *paths], cwd=folder.name, check=True
    )
    return folder
