import pickle
import tracemalloc
from functools import reduce

import numpy as np
import pytest

import quantkit as qk
from quantkit.calibration.calibrate import METHODS
from quantkit.calibration.statistics import Statistics, distributions
from tests.calibration_data import SHAPES, sample, squared_error


def contents(statistics):
    channels = [
        (
            values.means.tobytes(),
            values.radii.tobytes(),
            values.counts.tobytes(),
            values.minimum,
            values.maximum,
        )
        for values in distributions(statistics)
    ]
    return statistics.count, statistics.skipped, channels


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1000,), None),
        ((2**18,), None),
        ((2**18 + 1,), None),
        ((1_200_000,), None),
        ((500, 3), 1),
        ((300_000, 2), -1),
        ((17_000, 65), 1),
    ],
)
def test_batching_and_merge_order_change_nothing(shape, axis):
    rng = np.random.default_rng(1)
    x = rng.laplace(size=shape).astype(np.float32)
    x.flat[::97], x.flat[1::89], x.flat[2::83] = np.nan, 0.0, -0.0
    qk.set_num_threads(1)
    expected = contents(Statistics(axis=axis).update(x))
    qk.set_num_threads(3)
    assert contents(Statistics(axis=axis).update(x)) == expected

    batches = np.split(x[rng.permutation(len(x))], np.sort(rng.integers(0, len(x), 6)))
    one_by_one = Statistics(axis=axis).update(x[:0])
    for batch in batches:
        one_by_one.update(batch)
    assert contents(one_by_one) == expected

    parts = [pickle.loads(pickle.dumps(Statistics(axis=axis).update(batch))) for batch in batches]
    assert contents(reduce(Statistics.merge, parts[::-1], Statistics(axis=axis))) == expected
    assert contents(reduce(lambda total, part: part.merge(total), parts)) == expected


def test_looking_changes_nothing_that_follows():
    x = sample("normal", 400_000)
    statistics = Statistics()
    for batch in np.split(x, [10, 300_000, 300_010]):
        qk.calibrate(statistics.update(batch), "uint8")
    assert contents(statistics) == contents(Statistics().update(x))


def test_batches_with_nothing_finite():
    x, nothing = sample("normal", 300_000), np.full(300_000, np.nan)
    statistics = Statistics().update(nothing).update(nothing).update(x)
    assert contents(statistics) == (300_000, 600_000, contents(Statistics().update(x))[2])
    assert repr(statistics) == "<Statistics of 300,000 values, 600,000 skipped>"


def test_a_batch_may_be_reused_and_a_merged_part_stays_as_it_was():
    batch = np.float32([1, 2])
    part = Statistics().update(batch)
    batch[:] = 9
    total = Statistics().merge(part).update([5.1])
    assert qk.calibrate(total, "uint8", method="minmax") == qk.Affine("uint8", 0.02)
    assert part.count == 2


@pytest.mark.parametrize("method", METHODS)
def test_every_form_of_data_gives_the_same(method):
    x = sample("skewed", 600).reshape(6, 100)
    expected = qk.calibrate(x, "uint8", method=method)
    forms = x.tolist(), [x[:1], x[1:]], iter(x), x.T[::-1], x.astype(">f8"), Statistics().update(x)
    assert [qk.calibrate(form, "uint8", method=method) for form in forms] == [expected] * len(forms)


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_channels_shared_among_threads_get_what_each_would_alone(dtype):
    x = np.random.default_rng(2).laplace(size=(9, 5000)).astype(np.float32) * np.arange(1, 10)[:, None]
    qk.set_num_threads(3)
    encoding, alone = qk.calibrate(x, dtype, axis=0), [qk.calibrate(row, dtype) for row in x]
    assert encoding == qk.Affine(dtype, [e.scale for e in alone], [e.zero_point for e in alone], axis=0)
    error = np.mean(np.square(qk.dequantize(qk.quantize(x, encoding), encoding) - x))
    assert Statistics(axis=0).update(x).quality(encoding).mse == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("threads", [1, 2])
def test_flushing_subnormals_to_zero_changes_no_parameter(threads):
    torch = pytest.importorskip("torch")
    x = np.float32(np.random.default_rng(0).normal(0, 3e-39, (40, 5000)))
    qk.set_num_threads(threads)
    expected = qk.calibrate(x, "uint4", axis=0)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU has no such mode")
    try:
        flushed = qk.calibrate(x, "uint4", axis=0)
    finally:
        torch.set_flush_denormal(False)
    assert flushed == expected


def test_the_quality_of_a_narrow_range_that_leaves_out_the_zero_point():
    statistics = Statistics().update([0.0, 1.0, 2.25])
    quality = statistics.quality(qk.Affine("uint8", 1.0, 0), narrow_range=True)
    assert quality.mse == pytest.approx((1 + 0.25**2) / 3)


def test_memory_does_not_grow_with_the_batches():
    batch = sample("normal", 100_000)
    qk.calibrate([batch] * 3, "uint8")
    _, peak = peak_memory(lambda: qk.calibrate((batch * (1 + step / 300) for step in range(300)), "uint8"))
    assert peak < 20e6  # of 120 MB that pass through


def test_a_large_array_is_not_copied_whole():
    qk.set_num_threads(1)
    x = np.broadcast_to(np.int8([[0, 51], [0, -51]]), (1, 10_000_000, 2, 2))
    qk.calibrate(x[:, :200_000], "uint8", axis=2)
    encoding, peak = peak_memory(lambda: qk.calibrate(x, "uint8", method="minmax", axis=2))
    assert encoding == qk.Affine("uint8", 0.2, [0, 255], axis=2)
    assert peak < 80e6  # 160 MB as float32


@pytest.mark.parametrize(("count", "tolerance"), [(3_000, 1e-9), (400_000, 0.01)])
@pytest.mark.parametrize("name", SHAPES)
def test_quality_is_what_the_values_suffer(name, count, tolerance):
    x = sample(name, count).astype(float)
    encoding = qk.calibrate(x, "int8", method="percentile", percentile=99)
    quality = Statistics().update(x).quality(encoding)
    error = squared_error(x, encoding.scale, encoding.zero_point, -128, 127)
    codes = np.rint(x / encoding.scale) + encoding.zero_point
    assert quality.mse == pytest.approx(error / count, rel=tolerance)
    assert quality.sqnr_db == pytest.approx(10 * np.log10(np.sum(x * x) / error), abs=5 * tolerance)
    assert quality.clipped == pytest.approx(np.mean((codes < -128) | (codes > 127)), rel=tolerance)


def test_quality_of_exact_narrow_and_per_channel_encodings():
    statistics = Statistics(axis=0).update([[-128, 2], [0.5, 1]])
    exact = qk.Affine("int8", [1, 0.5], axis=0)
    assert statistics.quality(exact) == (np.inf, 0, 0)
    assert statistics.quality(exact, narrow_range=True)[1:] == (0.25, 0.25)
    assert statistics.quality(qk.FixedPoint("int8", 1))[1:] == (64**2 / 4, 0.25)


def test_refusals():
    rows = Statistics(axis=0).update(np.ones((2, 3)))
    for action, message in [
        (lambda: rows.merge(Statistics()), "axis=None into axis=0"),
        (lambda: rows.merge([1]), "use update"),
        (lambda: rows.merge(Statistics(axis=0).update([1])), "earlier batches had 2"),
        (lambda: rows.update(np.broadcast_to(np.int8(1), (2, 2**38))), "at most"),
        (lambda: rows.quality(qk.Affine("int8", [1, 1, 1], axis=1)), "for 3 channels"),
        (lambda: rows.quality(qk.Plain("float16")), "not an integer type"),
        (lambda: qk.calibrate(rows, "int8", axis=1), "statistics have axis=0"),
    ]:
        with pytest.raises(qk.QuantkitError, match=message):
            action()
    assert (rows.count, rows.skipped) == (6, 0)


def test_a_dask_cluster_calibrates_and_quantizes():
    distributed = pytest.importorskip("dask.distributed", reason="dask is in the dask extra")
    import dask.array

    x = sample("laplace", 900_000).reshape(-1, 3)
    chunks = dask.array.from_array(x, chunks=(25_000, 2))
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        with distributed.get_task_stream(client) as tasks:
            encoding = qk.calibrate(chunks, "uint8")
        assert sum(str(task["key"]).startswith("gather") for task in tasks.data) == chunks.npartitions
        assert encoding == qk.calibrate(x, "uint8")
        assert qk.calibrate(chunks, "int8", axis=-1) == qk.calibrate(x, "int8", axis=-1)
        codes = chunks.map_blocks(qk.quantize, encoding).compute()
    np.testing.assert_array_equal(codes, qk.quantize(x, encoding), strict=True)
