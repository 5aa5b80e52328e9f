"""Arm's own kernels as the board: its log, under both roundings, and with bugs in its calls."""

import numpy as np
import pytest

import quantkit as qk
from tests.cmsis_board import build_board

X = np.random.default_rng(0).integers(-128, 128, (1, 32, 32, 3), np.int8)
BUGS = [
    (1, "no_bias", "bias"),
    (2, "one_multiplier", "per-tensor-scale"),
    (3, "input_offset_sign", "input-offset"),
    (4, "padding_off_by_one", "padding-side"),
    (5, "shift_off_by_one", "multiplier"),
    (8, "relu_at_code_zero", "activation"),
    (9, "no_input_offset", "input-offset"),
    (10, "no_output_offset", "zero-point"),
    (12, "padding_off_by_one", "padding-side"),
    (14, "no_bias", "bias"),
]


@pytest.mark.parametrize(("runtime", "other"), [("tflite", "tflite:single"), ("tflite:single", "tflite")])
def test_the_resnet(shared, tmp_path, runtime, other):
    model, log = shared / "models" / "pretrainedResnet_quant.tflite", tmp_path / "uart.log"
    board = build_board(shared, tmp_path, model, X, runtime)

    def replayed(*bug):
        log.write_text(board.run(*bug).log)
        return qk.replay(model, log, X)

    report = replayed()
    assert report.passed and report.runtime == runtime and other not in report.runtimes
    assert len(report.layers) == 16 and not report.warnings
    for layer, bug, kind in BUGS:
        report = replayed(layer, bug)
        assert [(each.index, each.causes[0].kind) for each in report.wrong] == [(layer, kind)], bug
        assert report.runtime == runtime
