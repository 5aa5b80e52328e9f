"""What the release documents and no class declares: attributes set while running, and kinds of error."""

import numpy as np
import pytest

import quantkit as qk
import quantkit_openvx as vx
from quantkit import files
from quantkit.models import neuron
from tests.openvx_networks import needs_driver
from tests.release.cases import STORED, faults, recorded


@pytest.mark.parametrize("kind", recorded("causes"))
def test_a_cause_keeps_its_name_and_parameters(kind):
    cause = qk.compare(*faults()[kind]).causes[0]
    assert cause.kind == kind
    assert set(recorded("causes")[kind]) <= cause.parameters.keys()


def test_a_reader_gives_its_shape_and_a_writer_takes_one_late(tmp_path):
    with (
        files.open_reader(STORED / "files/affine.h") as reader,
        files.open_writer(tmp_path / "copy.npy", "uint8") as writer,
    ):
        for chunk in reader.chunks("uint8"):
            writer.write(chunk)
        writer.shape = reader.shape
    assert (reader.format, reader.dtype) == ("c", np.uint8)
    assert np.load(tmp_path / "copy.npy").tolist() == recorded("files")["affine.h"]["values"]


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: qk.Affine("uint8", 0), ValueError),
        (lambda: qk.quantize([1], "uint8"), TypeError),
        (lambda: qk.quantize([1], qk.Affine("int8", 1), runtime="unheard-of"), ValueError),
        (lambda: qk.dequantize(np.int8([1]), qk.Affine("uint8", 1)), TypeError),
        (lambda: qk.load(STORED / "inputs/labels.txt"), ValueError),
        (lambda: qk.read_model(STORED / "inputs/labels.txt", format="tflite"), ValueError),
        (lambda: qk.layout.convert_axis(4, 4), ValueError),
    ],
)
def test_a_refusal_is_caught_as_before(call, kind):
    with pytest.raises(kind) as caught:
        call()
    assert isinstance(caught.value, qk.QuantkitError)


def test_a_neuron_error_has_its_code():
    with pytest.raises(neuron.NeuronError) as caught:
        neuron.check_result(8, "compiling")
    assert caught.value.code == 8


def test_a_status_error_has_its_call_and_status():
    error = vx.StatusError("vxVerifyGraph", -1)
    assert (error.call, error.status, error.status_name) == ("vxVerifyGraph", -1, "VX_FAILURE")


@needs_driver
def test_a_network_describes_itself():
    with qk.Network(STORED / "inputs/add.nb") as network:
        assert network.emulated is True
        assert network.verify_seconds > 0
        assert [each.shape for each in [*network.inputs, *network.outputs]] == [(1, 2, 3, 4)] * 3
