"""Pictures for choosing parameters, drawn with matplotlib. Each function returns the axes it drew on.

Each draws on `ax` if it is given, and otherwise on a new figure.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from quantkit.calibration.calibrate import make_scheme
from quantkit.calibration.range_search import minmax
from quantkit.calibration.statistics import channel_losses, decibels, distributions, gather
from quantkit.element_types import code_range, element_type
from quantkit.encodings import Affine, Encoding, check_encoding
from quantkit.errors import InvalidTypeError, InvalidValueError, import_extra
from quantkit.ops.functions import add
from quantkit.ops.fused_activation import ACTIVATIONS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import DTypeLike

__all__ = ["add_error", "distribution", "error_against_scale", "error_per_channel"]

Encodings: TypeAlias = Encoding | Mapping[str, Encoding] | None

FIGURE_SIZE = 8, 3.6
_BARS = 200
_SCALES = 300
_UNLIMITED_STEPS = 1 << 52
_DASHES = "-", "--", "-.", ":"


def distribution(data: Any, encodings: Encodings = None, *, ax: Axes | None = None) -> Axes:
    """The histogram of the values, with the range that each encoding covers.

    Args:
        data: Whatever `calibrate` takes.
        encodings: One encoding, or a dict of them by legend label. Of one that is per channel, the
            overall range is drawn.
        ax: The axes to draw on.

    >>> x = np.random.default_rng(0).normal(size=1000)
    >>> ax = qk.plots.distribution(x, {"mse": qk.calibrate(x, "int8")})
    >>> ax.figure.savefig("range.png")
    """
    labelled, statistics = _labelled(encodings), gather(data, None)
    low, high = np.transpose([(values.minimum, values.maximum) for values in distributions(statistics)])
    low, high = min(low.min(), 0), max(high.max(), 0)
    half_bar = (high - low or 1) / (_BARS - 1) / 2
    edges = low + half_bar * np.arange(-1, 2 * _BARS, 2)
    counts = sum(np.diff(values.count_up_to(edges)) for values in distributions(statistics))

    ax = _axes(ax)
    ax.stairs(counts, edges, fill=True, color="0.75")
    for index, (label, affine) in enumerate(labelled.items()):
        ends = np.subtract.outer(element_type(affine.dtype).limits, affine.zero_point) * affine.scale
        start, stop = ends.min(), ends.max()
        overall = "" if affine.axis is None else ", over all channels"
        ax.axvline(start, label=f"{label}: {start:.4g} to {stop:.4g}{overall}", **_style(index))
        ax.axvline(stop, **_style(index))
    ax.set(xlabel="real value", ylabel="values in each bar", yscale="log", ylim=(0.5, 2 * np.max(counts)))
    return _with_legend(ax)


def error_against_scale(
    data: Any,
    dtype: DTypeLike,
    encodings: Encodings = None,
    *,
    symmetric: bool = False,
    narrow_range: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The mean squared error of each scale with its best zero point, split into rounding and clipping.

    Rounding is the error that would remain if codes had no limits.

    Args:
        data: Whatever `calibrate` takes, for one scale a tensor.
        dtype, symmetric, narrow_range: Which codes there are, as for `calibrate`.
        encodings: One encoding, or a dict of them by legend label. Each one's scale is marked.
        ax: The axes to draw on.

    >>> x = np.random.default_rng(0).normal(size=1000)
    >>> qk.plots.error_against_scale(x, "int8", qk.calibrate(x, "int8")).get_xlabel()
    'scale'
    """
    labelled, scheme = (
        _labelled(encodings),
        make_scheme(dtype, symmetric=symmetric, narrow_range=narrow_range),
    )
    statistics = gather(data, None)
    if statistics.axis is not None or any(affine.axis is not None for affine in labelled.values()):
        raise InvalidValueError("error against scale is for one scale a tensor; pass one channel's values")
    (values,) = distributions(statistics)
    if not values.energy:
        raise InvalidValueError("every value is zero, so no scale has any error")
    marked = np.array([affine.scale for affine in labelled.values()])
    full = minmax(values, scheme).scale
    scales = np.geomspace(marked.min(initial=full) / 3, marked.max(initial=full) * 2, _SCALES)
    total = values.try_scales(scales, scheme.steps, scheme.below)[1] / values.count
    rounding = values.try_scales(scales, _UNLIMITED_STEPS, _UNLIMITED_STEPS // 2)[1] / values.count

    ax = _axes(ax)
    ax.loglog(scales, total, color="black", label="total")
    ax.plot(scales, rounding, color="0.5", linestyle="--", label="rounding")
    ax.plot(scales, total - rounding, color="0.5", linestyle=":", label="clipping")
    for index, (label, scale) in enumerate(zip(labelled, marked, strict=True)):
        ax.axvline(scale, label=f"{label}: {scale:.3g}", **_style(index))
    ax.set(xlabel="scale", ylabel="mean squared error", ylim=(np.median(total[-_SCALES // 2 :]) / 30, None))
    ax.xaxis.set_major_locator(_matplotlib("ticker").LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    return _with_legend(ax)


def error_per_channel(
    data: Any, encodings: Encodings, *, axis: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each channel's signal to quantization noise. A channel with no error at all has no point.

    Args:
        data: Whatever `calibrate` takes.
        encodings: One encoding, or a dict of them by legend label.
        axis: The axis that channels run along, if neither the encodings nor `data`, as statistics, have one.
        ax: The axes to draw on.

    >>> weights = np.random.default_rng(0).normal(size=(4, 100)) * [[1], [2], [4], [8]]
    >>> choices = {"per tensor": qk.calibrate(weights, "int8"), "each": qk.calibrate(weights, "int8", axis=0)}
    >>> qk.plots.error_per_channel(weights, choices).get_xlabel()
    'channel along axis 0'
    """
    labelled = _labelled(encodings)
    if axis is None:
        axis = next((affine.axis for affine in labelled.values() if affine.axis is not None), None)
    statistics = gather(data, axis)
    if statistics.axis is None:
        raise InvalidValueError("give the axis that the channels run along, such as axis=0")

    ax = _axes(ax)
    for index, (label, affine) in enumerate(labelled.items()):
        signal, noise, _ = channel_losses(statistics, affine)
        ax.plot(decibels(signal, noise), "o^sv"[index % 4], markersize=3, label=label)
    ax.set(xlabel=f"channel along axis {statistics.axis}", ylabel="SQNR (dB), higher is better")
    ax.xaxis.set_major_locator(_matplotlib("ticker").MaxNLocator(integer=True))
    ax.grid(axis="y", color="0.9")
    return _with_legend(ax)


def add_error(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    ax: Axes | None = None,
) -> Axes:
    """For every pair of 8-bit codes, how far `add` is from the real sum, in steps of the output.

    Args:
        a_encoding, b_encoding, out_encoding: The encodings of the two inputs and of the sum.
        activation, runtime, rounding: As for `add`.
        ax: The axes to draw on.

    >>> a, b, out = qk.Affine("int8", 0.05), qk.Affine("int8", 0.03), qk.Affine("int8", 0.08)
    >>> qk.plots.add_error(a, b, out).figure.savefig("add.png")
    """
    a, b, out = _labelled({"a": a_encoding, "b": b_encoding, "out": out_encoding}).values()
    if a.dtype.itemsize != 1:
        raise InvalidTypeError(f"a map of all input pairs is for 8-bit types, not {a.dtype}")
    codes = (np.arange(256) + code_range(a.dtype)[0]).astype(a.dtype)
    result = add(codes, codes[:, None], a, b, out, activation=activation, runtime=runtime, rounding=rounding)
    a_values, b_values = _real(codes, a), _real(codes, b)
    exact = np.clip(a_values + b_values[:, None], *ACTIVATIONS[activation])

    ax = _axes(ax)
    colours = _matplotlib("pyplot").get_cmap("RdBu_r", 15).with_extremes(under="0.3", over="0.3")
    extent = a_values[0], a_values[-1], b_values[0], b_values[-1]
    errors = (_real(result, out) - exact) / out.scale
    image = ax.imshow(errors, colours, vmin=-0.75, vmax=0.75, extent=extent, origin="lower")
    image.set_interpolation("nearest")
    ax.figure.colorbar(image, ax=ax, extend="both", label="error in output steps (grey: saturated)")
    ax.set(xlabel="real value of a", ylabel="real value of b", aspect="auto", box_aspect=1)
    return ax


def _real(codes: np.ndarray, affine: Affine) -> np.ndarray:
    """In float64, so that the picture shows the operator's error alone."""
    return (codes.astype(float) - affine.zero_point) * affine.scale


def _labelled(encodings: Encodings) -> dict[str, Affine]:
    if encodings is None:
        return {}
    if not isinstance(encodings, Mapping):
        check_encoding(encodings, small_types=True)
        return {encodings.dtype.name: encodings.as_affine()}
    for encoding in encodings.values():
        check_encoding(encoding, small_types=True)
    return {label: encoding.as_affine() for label, encoding in encodings.items()}


def _matplotlib(module: str) -> Any:
    return import_extra(f"matplotlib.{module}", extra="plots", purpose="plotting")


def _axes(ax: Axes | None) -> Axes:
    return _matplotlib("pyplot").subplots(figsize=FIGURE_SIZE, layout="constrained")[1] if ax is None else ax


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "linestyle": _DASHES[index % len(_DASHES)], "linewidth": 1.3}


def _with_legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax
