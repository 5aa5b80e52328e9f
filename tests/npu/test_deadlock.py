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

def delayed(graph, real=vx.Graph.process):
    if not (marker := pathlib.Path(__file__).with_name("delayed once")).exists():
        marker.touch()
        {delay}
    real(graph)

vx.Graph.process = delayed
"""
ASLEEP = "threading.Event().wait()"
BUSY = "end = time.monotonic() + 1; any(time.monotonic() > end for _ in iter(int, 1))"


@pytest.fixture
def network_with(tmp_path, monkeypatch):
    def make(delay):
        (tmp_path / "add.nb").write_bytes(add_network())
        (tmp_path / "sitecustomize.py").write_text(HOOK.format(delay=delay))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(deadlock, "LOOK_INTERVAL", 0.1)
        return qk.Network(tmp_path / "add.nb")

    return make


def test_long_work_is_no_deadlock(network_with):
    with network_with(BUSY) as network:
        np.testing.assert_array_equal(network.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)


def test_a_deadlock_is_an_error_and_the_network_stays_usable(network_with):
    with network_with(ASLEEP) as network:
        with pytest.raises(npu.DriverError, match=r"add\.nb: the emulator has deadlocked"):
            network.run(REAL_A, REAL_B)
        np.testing.assert_array_equal(network.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)
