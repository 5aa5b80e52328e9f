"""The real emulator, in a worker that is made to stop as a deadlock stops it."""

import numpy as np
import pytest

import quantkit as qk
from quantkit import npu
from quantkit.npu import deadlock
from tests.openvx_networks import REAL_A, REAL_B, add_network, needs_driver

pytestmark = needs_driver

HOOK = """
import pathlib, threading, time, quantkit_openvx as vx

def delayed(graph, real=vx.Graph.{method}):
    with pathlib.Path(__file__).with_name("calls").open("a") as calls:
        earlier = calls.tell()
        calls.write(".")
    if earlier < {times}:
        {delay}
    real(graph)

vx.Graph.{method} = delayed
"""
ASLEEP = "threading.Event().wait()"
BUSY = "end = time.monotonic() + 1; any(time.monotonic() > end for _ in iter(int, 1))"


@pytest.fixture
def network_with(tmp_path, monkeypatch):
    def make(method, times, delay):
        (tmp_path / "add.nb").write_bytes(add_network())
        (tmp_path / "sitecustomize.py").write_text(HOOK.format(method=method, times=times, delay=delay))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(deadlock, "LOOK_INTERVAL", 0.1)
        return qk.Network(tmp_path / "add.nb")

    return make


@pytest.mark.parametrize(
    ("method", "delay", "calls"), [("process", ASLEEP, 2), ("verify", ASLEEP, 2), ("process", BUSY, 1)]
)
def test_a_deadlock_is_tried_again_and_long_work_is_not(network_with, tmp_path, method, delay, calls):
    with network_with(method, 1, delay) as network:
        np.testing.assert_array_equal(network.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)
    assert (tmp_path / "calls").read_text() == "." * calls


def test_a_second_deadlock_is_an_error_and_the_network_stays_usable(network_with):
    with network_with("process", 2, ASLEEP) as network:
        with pytest.raises(npu.DriverError, match=r"add\.nb: the emulator has deadlocked"):
            network.run(REAL_A, REAL_B)
        np.testing.assert_array_equal(network.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)


def test_a_series_goes_on_from_where_it_deadlocked(network_with):
    reported = []
    with network_with("process", 3, f"time.sleep(0.25) if earlier < 2 else {ASLEEP}") as network:
        timing = network.measure(REAL_A, REAL_B, loops=5, progress=reported.append)
    assert sum(reported) == len(timing.seconds) == 5
    np.testing.assert_array_equal(timing.outputs[0], REAL_A + REAL_B)
