"""What users stored with the release opens whole, and goes on giving the release's answers."""

import gzip
import pickle

import numpy as np
import pytest

import quantkit as qk
from tests.release import cases
from tests.release.cases import STORED, recorded
from tests.release.interface import state_breaks, without_new_macros

pytestmark = pytest.mark.filterwarnings("ignore::quantkit.QuantkitWarning")
PICKLES, CALIBRATIONS, FILES = recorded("pickles"), recorded("calibrations"), recorded("files")


def unpickled(name):
    return pickle.loads((STORED / "pickles" / f"{name}.pickle").read_bytes())


def answer(name):
    with np.load(STORED / "answers.npz") as answers:
        return answers[name]


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_opens_whole_and_can_be_stored_again(name):
    value = unpickled(name)
    assert not list(state_breaks(PICKLES[name], value))
    assert not list(state_breaks(PICKLES[name], pickle.loads(pickle.dumps(value))))
    assert repr(value)


def test_results_keep_their_classes_and_attributes():
    for name, result in cases.results().items():
        assert type(unpickled(name)) is type(result)
        assert not list(state_breaks(PICKLES[name], result, name))


def test_a_stored_comparison_still_reports_and_plots():
    stored, fresh = unpickled("comparison"), cases.results()["comparison"]
    assert stored.to_dict().keys() == fresh.to_dict().keys()
    assert str(stored).splitlines()[0] == str(fresh).splitlines()[0]
    assert stored.plot().axes


@pytest.mark.parametrize("name", cases.encodings())
def test_a_stored_encoding_converts(name):
    stored, fresh = unpickled(name), cases.encodings()[name]
    assert (stored, hash(stored)) == (fresh, hash(fresh))
    assert stored.dtype == np.dtype(PICKLES[name]["attributes"]["dtype"])
    codes = qk.quantize(cases.values(2, 3), stored)
    np.testing.assert_array_equal(qk.dequantize(codes, stored), answer(name), strict=True)


@pytest.mark.parametrize("suffix", ["", "_called"])
@pytest.mark.parametrize("name", cases.plans())
def test_a_stored_plan_computes(name, suffix):
    stored, fresh = unpickled(name + suffix), cases.plans()[name]
    assert (stored, hash(stored)) == (fresh, hash(fresh))
    np.testing.assert_array_equal(stored(*cases.operands(stored.dtype)), answer(name), strict=True)


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_stored_statistics_calibrate_and_go_on_gathering(name):
    assert not list(state_breaks(CALIBRATIONS[name]["as_stored"], cases.calibrations(unpickled(name))))
    batch, axis = cases.later_batch(name), unpickled(name).axis
    for continued in (
        unpickled(name).update(batch),
        unpickled(name).merge(qk.Statistics(axis=axis).update(batch)),
        qk.Statistics(axis=axis).update(batch).merge(unpickled(name)),
    ):
        assert not list(state_breaks(CALIBRATIONS[name]["continued"], cases.calibrations(continued)))


def test_stored_statistics_of_nothing_start_gathering():
    assert unpickled("empty_statistics").update(cases.values(2, 3)).count == 6


@pytest.mark.parametrize("name", FILES)
def test_a_stored_tensor_file_loads(name):
    loaded = qk.load(STORED / "files" / name, FILES[name]["given"])
    assert loaded.dtype.name == FILES[name]["dtype"]
    assert loaded.astype(float).tolist() == FILES[name]["values"]


@pytest.mark.parametrize("name", FILES)
def test_a_tensor_file_is_written_as_before(name, tmp_path):
    encoding, options = cases.tensor_files()[name]
    qk.save(tmp_path / name, qk.quantize(cases.values(2, 3), encoding), encoding=encoding, **options)
    unpack = gzip.decompress if name.endswith(".gz") else bytes
    before, now = (unpack((folder / name).read_bytes()) for folder in (STORED / "files", tmp_path))
    if b"#define" in before:
        before, now = (without_new_macros(before.decode(), text.decode()) for text in (before, now))
    assert now == before


def test_a_stored_node_trace_loads():
    (node,) = qk.layout.read_node_trace(STORED / "files/vx_node_trace_db.json")
    assert node == unpickled("trace_node")
