"""Tuning small models. Written models are judged by the live runtimes, on samples that tuning never saw."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import quantkit as qk
from tests.live_runtimes import every_tensor, outputs
from tests.random_layers import matrix_layer
from tests.tflite_models import Operator, Tensor, layer_model, tflite_model, with_shapes

pytest.importorskip("ai_edge_litert")
pytest.importorskip("tflite_micro")

SAMPLES = np.random.default_rng(0).normal(0, 0.25, (160, 1, 8, 8, 3)).astype(np.float32).clip(-1, 0.99)
SEEN, UNSEEN = SAMPLES[:96], SAMPLES[96:]
# Each tensor's range, about as calibration would leave it.
RANGES = {"first": (0, 1.2), "second": (-1.6, 1.6), "sum": (-2, 2.4), "logits": (-1.5, 1.5)}


def network(ranges=None, dead_bias=None):
    """A classifier in float, or with `ranges` in int8: two convolutions, add, pool, dense and softmax."""
    rng, tensors, operators = np.random.default_rng(1), [], []

    def activation(name, ends, shape=None):
        scale = (ends[1] - ends[0]) / 255
        quantized = Tensor(name, shape, "int8", scale, round(-128 - ends[0] / scale))
        tensors.append(quantized if ranges else Tensor(name, shape, "float32"))
        return len(tensors) - 1

    def layer(operator, inputs, name, like=None, **options):
        ends = (0, 255 / 256) if operator == "SOFTMAX" else (ranges or RANGES)[like or name]
        operators.append(Operator(operator, inputs, [activation(name, ends)], options=options))
        return len(tensors) - 1

    def weighted(x, shape, name):
        weights, bias = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape), rng.normal(0, 0.05, shape[0])
        new = [
            Tensor(f"{name}/w", shape, "float32", data=weights),
            Tensor(f"{name}/b", bias.shape, "float32", data=bias),
        ]
        if ranges:
            scales = abs(weights).reshape(len(bias), -1).max(1) / 127
            codes = np.rint(weights / scales.reshape(-1, *[1] * (len(shape) - 1)))
            bias = np.rint(bias / (tensors[x].scale * scales))
            if name == dead_bias:
                bias[0], scales[0] = 2**31 - 1, 1e-9
            new = [
                replace(new[0], dtype="int8", scale=scales, data=codes),
                replace(new[1], dtype="int32", scale=tensors[x].scale * scales, data=bias),
            ]
        tensors.extend(new)
        return [x, len(tensors) - 2, len(tensors) - 1]

    image, same = (
        activation("image", (-1, 127 / 128), (1, 8, 8, 3)),
        {"padding": "same", "stride_h": 1, "stride_w": 1},
    )
    first = layer("CONV_2D", weighted(image, (8, 3, 3, 3), "first"), "first", activation="relu", **same)
    second = layer("CONV_2D", weighted(first, (8, 3, 3, 8), "second"), "second", **same)
    total = layer("ADD", [first, second], "sum")
    window = {"padding": "valid", "stride_h": 2, "stride_w": 2, "filter_height": 2, "filter_width": 2}
    pooled = layer("MAX_POOL_2D", [total], "pooled", like="sum", **window)
    logits = layer("FULLY_CONNECTED", weighted(pooled, (10, 128), "logits"), "logits")
    scores = layer("SOFTMAX", [logits], "scores", beta=1.0)
    return tflite_model(with_shapes(tensors, operators, [0]), operators, [0], [scores])


def stretched(**factors):
    return network({name: tuple(np.multiply(ends, factors.get(name, 1))) for name, ends in RANGES.items()})


def live_sqnr(model, samples=UNSEEN):
    """At the logits: TFLite Micro on the model, against LiteRT on the float network."""
    described, floats = qk.read_model(model), network()
    logits = described.find("logits")
    index = described.tensors.index(logits)
    expected = np.array([every_tensor(floats, x, kernels="own")[index] for x in samples])
    codes = [
        every_tensor(model, qk.quantize(x, described.inputs[0].encoding, runtime="tflite"), kernels="micro")[
            index
        ]
        for x in samples
    ]
    actual = (np.array(codes, float) - logits.zero_point) * logits.scale
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


@pytest.fixture(scope="module")
def wide():
    return stretched(first=6, second=6, sum=4)


@pytest.fixture(scope="module")
def report(wide):
    return qk.tune(wide, SEEN, network())


def test_the_written_model_is_better_on_other_samples(wide, report):
    assert live_sqnr(report.model) > live_sqnr(wide) + 6
    assert live_sqnr(qk.tune(wide, SEEN).model) > live_sqnr(wide) + 6


def test_the_report_has_what_the_runtimes_give_on_every_fourth_sample(wide, report):
    assert report.before.sqnr_db == pytest.approx(live_sqnr(wide, SEEN[3::4]), abs=0.01)
    assert report.after.sqnr_db == pytest.approx(live_sqnr(report.model, SEEN[3::4]), abs=0.01)
    assert "not accuracy" in str(report)
    assert "<table>" in report._repr_html_()


def test_only_parameters_and_biases_change_and_the_formats_rules_hold(wide, report):
    old, new = ({each.name: each for each in qk.read_model(model).tensors} for model in (wide, report.model))
    changed = {name for name in old if old[name] != new[name]}
    assert changed <= {"first", "second", "sum", "pooled", "logits", "second/b", "logits/b"}
    assert len(report.model) == len(wide)
    assert new["pooled"].encoding == new["sum"].encoding != old["sum"].encoding
    for layer, x in ("second", "first"), ("logits", "pooled"):
        assert new[f"{layer}/b"].scale == pytest.approx(
            np.multiply(new[x].scale, new[f"{layer}/w"].scale), rel=1e-6
        )
    x = qk.quantize(UNSEEN[0], new["image"].encoding)
    for runtime, kernels in ("tflite", "micro"), ("xnnpack", "xnnpack"):
        ours = qk.Interpreter(report.model, runtime).run(x, raw=True)
        np.testing.assert_array_equal(ours, outputs(report.model, x, kernels=kernels))


def test_inputs_change_only_when_asked(wide):
    tuned = [qk.read_model(qk.tune(wide, SEEN / 4, tune_ends=ends).model) for ends in (False, True)]
    assert tuned[0].inputs[0].scale == 1 / 128 > 2 * tuned[1].inputs[0].scale
    assert tuned[1].outputs[0].encoding == qk.Affine("int8", 1 / 256, -128)


@pytest.mark.parametrize("factor", [10, 0.1])
@pytest.mark.parametrize("name", RANGES)
def test_a_range_that_is_ten_times_off_ranks_first(name, factor):
    first = qk.tune(stretched(**{name: factor}), SEEN, rank_only=True).ranking[0]
    assert first.name == name
    assert first.unused_codes > 0.85 if factor > 1 else first.clipped > 0.1


def test_nothing_changes_if_nothing_helps(report, tmp_path):
    again = qk.tune(stretched(), SEEN, network())
    for _ in range(3):  # until the rounding noise that a change reshuffles stops looking like a gain
        model, again = again.model, qk.tune(again.model, SEEN, network())
    assert not again.changed
    assert "Nothing clearly helped" in str(again)
    again.save(tmp_path / "same.tflite")
    assert (tmp_path / "same.tflite").read_bytes() == model


def test_a_dead_channels_bias_is_warned_of_and_does_not_overflow():
    model = network({**RANGES, "first": (0, 7)}, dead_bias="second")
    with pytest.warns(qk.QuantkitWarning, match="bias"):
        tuned = qk.tune(model, SEEN)
    assert tuned.encoding("first").scale == qk.read_model(model).find("first").scale
    assert next(row for row in tuned.ranking if row.name == "second").dead_channels == 1


def test_a_range_can_be_moved_by_hand(report):
    moved = report.with_range("pooled", -0.5, 0.5)
    assert qk.read_model(moved.model).find("sum").scale == pytest.approx(1 / 255)
    assert moved.after.sqnr_db == pytest.approx(live_sqnr(moved.model, SEEN[3::4]), abs=0.01)
    assert moved.after.sqnr_db < report.after.sqnr_db - 6
    for name, ends, says in [
        ("scores", (0, 2), "must stay"),
        ("sum", (0, 1e-9), "beyond what"),
        ("x", (0, 1), "0 of"),
    ]:
        with pytest.raises(qk.QuantkitError, match=says):
            report.with_range(name, *ends)


@pytest.mark.parametrize(
    ("samples", "says"),
    [
        (SEEN[:5], "at least 8 different samples.*got 5"),
        (np.zeros((50, 8, 8, 3)), "50 are constant"),
        (SEEN[[0, 1] * 20], "38 are repeats"),
        (SEEN.transpose(0, 1, 4, 2, 3), "transpose"),
        (np.where(SEEN > 0.9, np.nan, SEEN), "NaN"),
        (3, "arrays, files or a folder"),
    ],
)
def test_unfit_samples_are_refused(wide, samples, says):
    with pytest.raises(qk.QuantkitError, match=says):
        qk.tune(wide, samples)


def test_an_images_options_are_refused_for_arrays(wide):
    with pytest.raises(qk.QuantkitError, match="mean= is for images, and no sample is one"):
        qk.tune(wide, SEEN, mean=0.5, std=2)


def test_several_inputs_take_a_stack_each_or_tuples():
    a, b, y = (Tensor(name, (1, 8, 8, 3), "int8", 0.01, 3) for name in "aby")
    model, others = layer_model("ADD", [a, b], y), SEEN[::-1]
    stacked, paired = (
        qk.tune(model, samples, rank_only=True)
        for samples in [(SEEN, others), zip(SEEN, others, strict=True)]
    )
    assert stacked.before == paired.before
    for samples, says in [((SEEN, others[:-1]), "input 1 has fewer samples"), (SEEN, "has 2 inputs")]:
        with pytest.raises(qk.QuantkitError, match=says):
            qk.tune(model, samples)


def test_samples_on_another_scale_are_warned_of(wide):
    with pytest.warns(qk.QuantkitWarning, match="beyond the input's range"):
        qk.tune(wide, SEEN * 255, rank_only=True)
    with pytest.raises(qk.QuantkitError, match=r"beyond the input's range.*mean="):
        qk.tune(wide, SEEN * 255)


def test_another_models_float_form_is_refused(wide):
    other = bytearray(network())
    weights = qk.models.read_graph(bytes(other)).nodes[0].input(1).values
    with pytest.raises(qk.QuantkitError, match="not the float form"):
        qk.tune(wide, SEEN, bytes(other).replace(weights.tobytes(), (-9 * weights).tobytes()))
    with pytest.raises(qk.QuantkitError, match="quantized"):
        qk.tune(network(), SEEN)


def test_memory_does_not_grow_with_the_samples():
    rng, shape = np.random.default_rng(0), (1, 64, 64, 8)
    geometry = shape, (8, 1, 1, 8), [], {"padding": "same", "stride_h": 1, "stride_w": 1}
    model, _ = matrix_layer(rng, "CONV_2D", "int8", geometry=geometry)

    def peak(count):
        tracemalloc.start()
        qk.tune(model, (rng.random(shape, np.float32) for _ in range(count)), rank_only=True)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    qk.set_num_threads(1)
    peak(32)  # which compiles
    assert peak(320) < 1.2 * peak(32)


def test_a_dask_cluster_gives_the_same_model(wide, report):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        assert qk.tune(wide, SEEN, network(), executor=client).model == report.model


def test_the_command_reads_a_folder_and_writes_the_model(cli, wide, report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(wide)
    (tmp_path / "float.tflite").write_bytes(network())
    (tmp_path / "samples").mkdir()
    for index, sample in enumerate(SEEN):
        qk.save(f"samples/{index:03}.{'txt' if index % 2 else 'npy'}", sample)
    result = cli(
        "tune", "model.tflite", "samples", "--reference", "float.tflite", "-o", "tuned.tflite", "--json"
    )
    assert (tmp_path / "tuned.tflite").read_bytes() == report.model
    assert json.loads(result.out)["samples"] == {"fitted": 72, "set_aside": 24}
    ranked = cli("tune", "model.tflite", "samples")
    assert ranked.status == 0
    assert "CONV_2D" in ranked.out
    assert "after" not in ranked.out
    for output in "model.tflite", "tuned.onnx", "-":
        assert cli("tune", "model.tflite", "samples", "-o", output).status == 2
    assert (tmp_path / "model.tflite").read_bytes() == wide
