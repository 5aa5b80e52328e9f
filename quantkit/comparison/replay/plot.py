"""The picture of a replay: the error by layer, and where it lies in the first wrong one."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from quantkit.comparison.plot import draw_map, draw_strips, errors_of, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from quantkit.comparison.replay.report import Replay, ReplayedLayer

_MOST_NAMED_LAYERS = 32
_TITLE_WIDTH = 120


def draw(replay: Replay) -> Figure:
    first = next(iter(replay.wrong), None)
    figure = new_figure(figsize=(11, 4.2 if first is None else 7.6), layout="constrained")
    figure.suptitle(textwrap.fill(replay.text()[0], _TITLE_WIDTH), fontsize="medium", parse_math=False)
    if first is None or first.comparison is None:
        _draw_layers(figure.subplots(), replay.layers)
        return figure
    axes = figure.subplot_mosaic([["layers", "layers"], ["map", "channels"]])
    _draw_layers(axes["layers"], replay.layers)
    pair = first.comparison._pair
    errors, unit = errors_of(pair), ", in codes" * pair.in_codes
    if errors.size == np.prod(pair.shape) and len(pair.shape) == 4 and max(pair.shape[1:3]) > 1:
        draw_map(axes["map"], errors.reshape(pair.shape), (1, 2), unit)
        axes["map"].set(xlabel="column", ylabel="row")
    else:
        draw_strips(axes["map"], errors, unit)
    axes["map"].set_title(f"operator {first.index} ({first.operator}), shape {pair.shape}", fontsize="medium")
    _draw_channels(axes["channels"], errors, pair.shape[-1] if pair.shape else 1)
    return figure


def _draw_layers(ax: Axes, layers: list[ReplayedLayer]) -> None:
    places = np.array([layer.index for layer in layers])
    shares = np.array([100 * layer.differing / max(layer.count, 1) for layer in layers])
    is_right = np.array([bool(layer.count) and not layer.differing for layer in layers])
    bars = ax.bar(places, shares, color="C3")
    labels = [
        f"{layer.causes[0].kind if layer.causes else ''}\nup to {layer.worst:.4g}" if layer.differing else ""
        for layer in layers
    ]
    if np.count_nonzero(shares) <= 8:
        ax.bar_label(bars, labels, fontsize="small")
    ax.plot(places[is_right], shares[is_right], "o", color="C2", clip_on=False, label="exactly right")
    ax.set(ylabel="codes that differ (%)", ylim=(0, 1.35 * (shares.max() or 1)))
    if len(layers) <= _MOST_NAMED_LAYERS:
        names = [f"{layer.index} {layer.operator}" for layer in layers]
        ax.set_xticks(places, names, rotation=35, ha="right", fontsize="x-small")
    else:
        ax.set(xlabel="operator")
    ax.legend(frameon=False, loc="upper right")


def _draw_channels(ax: Axes, errors: np.ndarray, channels: int) -> None:
    worst = np.abs(np.pad(errors, (0, -errors.size % channels))).reshape(-1, channels).max(axis=0)
    ax.stairs(worst, np.arange(channels + 1) - 0.5, fill=True, color="C3", alpha=0.6)
    ax.set(xlabel="channel", ylabel="largest difference")
    ax.locator_params(axis="x", integer=True)
