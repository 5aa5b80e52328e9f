"""MLPerf Tiny's models, tuned on half of the photos and judged by LiteRT on the other half."""

import numpy as np
import pytest

import quantkit as qk
from quantkit.models import read_graph
from tests.live_runtimes import every_tensor

pytest.importorskip("ai_edge_litert")


def live_logits(model, samples):
    graph = read_graph(model)
    (given,), logits = graph.inputs, graph.nodes[-1].input(0)
    inputs = [qk.quantize(x, given.encoding, runtime="tflite") if given.encoding else x for x in samples]
    found = np.array([every_tensor(model, x, kernels="xnnpack")[logits.id] for x in inputs])
    return qk.dequantize(found, logits.encoding) if logits.encoding else found


@pytest.mark.parametrize(
    ("quantized", "reference", "size", "std", "least_gain"),
    [
        ("pretrainedResnet_quant", "pretrainedResnet", 32, 1, 3.5),
        ("vww_96_int8", "vww_96_float", 96, 255, 12),
    ],
)
def test_the_logits_gain_on_photos_that_were_not_seen(shared, quantized, reference, size, std, least_gain):
    from PIL import Image

    model, reference = (
        (shared / "models" / f"{name}.tflite").read_bytes() for name in (quantized, reference)
    )
    photos = [
        np.asarray(Image.open(path).convert("RGB").resize((size, size), Image.BILINEAR), np.float32)[None]
        / std
        for path in sorted((shared / "photos").glob("*.jpg"))
    ]
    tuned, unseen = qk.tune(model, photos[:48], reference).model, photos[48:]
    expected = live_logits(reference, unseen)
    before, after = (np.square(live_logits(each, unseen) - expected).sum() for each in (model, tuned))
    assert 10 * np.log10(before / after) >= least_gain
