"""Calibration beside torch's observers, and on the weights of a real network."""

import numpy as np
import pytest

import quantkit as qk
from tests.calibration_data import SHAPES, least_squared_error, sample, squared_error

LAYERS = "conv1", "layer1.0.conv1", "layer2.0.downsample.0", "layer3.1.conv2", "fc"


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="torch is in the bench extra")


@pytest.fixture(scope="module")
def weights():
    hub = pytest.importorskip("huggingface_hub", reason="huggingface_hub is in the notebooks extra")
    safetensors = pytest.importorskip("safetensors.numpy", reason="safetensors is in the notebooks extra")
    try:
        path = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:  # each release of the client reports an unreachable hub in its own way
        pytest.skip(f"cannot download timm/resnet18.a1_in1k: {type(error).__name__}")
    return safetensors.load_file(path)


def observe(torch, name, x, **options):
    observer = getattr(torch.ao.quantization, name)(**options)
    observer(torch.from_numpy(x))
    return [each.numpy() for each in observer.calculate_qparams()]


def assert_no_worse_than_histogram_observer(torch, x):
    ours = qk.calibrate(x, "uint8")
    theirs = observe(torch, "HistogramObserver", x)
    assert squared_error(x, ours.scale, ours.zero_point) <= 1.005 * squared_error(x, *theirs)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("dtype", "torch_dtype", "limits"),
    [
        ("uint8", "quint8", {}),
        ("int8", "qint8", {}),
        ("int8", "qint8", {"quant_min": -127, "quant_max": 127}),
        ("int16", "int16", {"quant_min": -32768, "quant_max": 32767}),
    ],
)
def test_minmax_is_torchs_to_the_bit(torch, dtype, torch_dtype, limits, symmetric):
    rng = np.random.default_rng(0)
    x = (rng.normal(rng.normal(size=(300, 1)), 1, (300, 5)) * rng.lognormal(1, 1, (300, 1))).astype(
        np.float32
    )
    ours = {"method": "minmax", "symmetric": symmetric, "narrow_range": limits.get("quant_min") == -127}
    theirs = {"dtype": getattr(torch, torch_dtype), **limits}
    kind = "symmetric" if symmetric else "affine"

    expected = observe(
        torch, "PerChannelMinMaxObserver", x, qscheme=getattr(torch, f"per_channel_{kind}"), **theirs
    )
    assert qk.calibrate(x, dtype, axis=0, **ours) == qk.Affine(dtype, *expected, axis=0)
    expected = observe(torch, "MinMaxObserver", x, qscheme=getattr(torch, f"per_tensor_{kind}"), **theirs)
    assert qk.calibrate(torch.from_numpy(x), dtype, **ours) == qk.Affine(dtype, *expected)


@pytest.mark.parametrize("count", [3_000, 400_000])
@pytest.mark.parametrize("name", SHAPES)
def test_mse_is_no_worse_than_histogram_observer(torch, name, count):
    assert_no_worse_than_histogram_observer(torch, sample(name, count))


@pytest.mark.parametrize("layer", LAYERS)
def test_mse_on_real_weights_is_no_worse_than_histogram_observer(torch, weights, layer):
    assert_no_worse_than_histogram_observer(torch, weights[f"{layer}.weight"])


@pytest.mark.parametrize("layer", LAYERS)
def test_mse_on_real_weights_is_within_one_percent_of_brute_force(weights, layer):
    x = weights[f"{layer}.weight"]
    encoding = qk.calibrate(x, "uint8")
    assert squared_error(x, encoding.scale, encoding.zero_point) <= 1.01 * least_squared_error(x)
    per_channel = qk.calibrate(x[:2], "uint8", symmetric=True, axis=0)
    for channel, scale in zip(x, per_channel.scale, strict=False):
        assert squared_error(channel, scale, 128) <= 1.01 * least_squared_error(channel, 128)


def test_a_data_loader_gives_batches(torch):
    x = sample("normal", 600).reshape(50, 3, 4)
    loader = torch.utils.data.DataLoader(torch.from_numpy(x), batch_size=16)
    assert qk.calibrate(loader, "int8", axis=1) == qk.calibrate(x, "int8", axis=1)
