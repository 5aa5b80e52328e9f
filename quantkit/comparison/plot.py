"""The picture of a comparison: how large the differences are, and where they lie."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.errors import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from quantkit.comparison.differences import Bin
    from quantkit.comparison.pair import Pair

_STRIPS = 400
_MAP_CELLS = 256  # along each side
_SHORTEST_MAP_SIDE = 5
_MOST_TICKS = 19
_MOST_ON_LINEAR_AXIS = 100


def draw(pair: Pair, histogram: tuple[Bin, ...], title: str) -> Figure:
    """A figure that belongs to no window, so that a notebook shows it once and a script needs no display."""
    unit = ", in codes" if pair.in_codes else ""
    errors = errors_of(pair)
    plane = _plane(pair.shape) if math.prod(pair.shape) == pair.count else None
    panels = 2 if plane is None else 3
    figure = new_figure(figsize=(4.2 * panels + 0.6, 4.6), layout="constrained")
    axes = figure.subplots(1, panels)
    figure.suptitle(title)
    _draw_histogram(axes[0], histogram, unit)
    draw_strips(axes[1], errors, unit)
    if plane is not None:
        draw_map(axes[2], errors.reshape(pair.shape), plane, unit)
    return figure


def new_figure(**settings: Any) -> Figure:
    figure = import_extra("matplotlib.figure", extra="plots", purpose="plotting").Figure(**settings)

    def as_png() -> bytes:
        from io import BytesIO

        figure.savefig(data := BytesIO(), format="png")
        return data.getvalue()

    figure._repr_png_ = as_png  # Jupyter learns to show figures only when pyplot makes one
    return figure


def errors_of(pair: Pair) -> np.ndarray:
    """actual - expected, with 0 where that is not finite."""
    expected, actual = (side.compared[: pair.count] for side in (pair.expected, pair.actual))
    with np.errstate(invalid="ignore", over="ignore"):
        errors = actual.astype(np.float64) - expected
    return np.nan_to_num(errors, copy=False, posinf=0, neginf=0)


def _plane(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """The two axes most like an image's: neighbours, long, and of similar size."""
    long = [axis for axis, size in enumerate(shape) if size >= _SHORTEST_MAP_SIDE]
    if len(long) < 2:
        return None
    return min(pairwise(long), key=lambda axes: abs(math.log(shape[axes[0]] / shape[axes[1]])))


def _draw_histogram(ax: Axes, histogram: tuple[Bin, ...], unit: str) -> None:
    places, counts = range(len(histogram)), [bin.elements for bin in histogram]
    colours = ["0.7" if bin.low == bin.high == 0 else "C3" for bin in histogram]
    ax.bar(places, counts, color=colours)
    if max(counts) > _MOST_ON_LINEAR_AXIS:
        ax.set(yscale="log", ylim=(0.5, 2 * max(counts)))
    else:
        ax.locator_params(axis="y", integer=True)
    every = -(-len(histogram) // _MOST_TICKS)
    zero = next(place for place, bin in enumerate(histogram) if bin.low == bin.high == 0)
    ticks = places[zero % every :: every]
    rotation = 90 if len(histogram) > 5 or any(bin.low != bin.high for bin in histogram) else 0
    ax.set_xticks(ticks, [str(histogram[place]) for place in ticks], rotation=rotation, fontsize="small")
    ax.set(xlabel=f"actual - expected{unit}", ylabel="elements")


def draw_strips(ax: Axes, errors: np.ndarray, unit: str) -> None:
    width = -(-errors.size // _STRIPS)
    starts = np.arange(0, errors.size, width)
    edges = np.append(starts, errors.size) - 0.5
    highest, lowest = np.maximum.reduceat(errors, starts), np.minimum.reduceat(errors, starts)
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.stairs(np.maximum(highest, 0), edges, baseline=np.minimum(lowest, 0), fill=True, color="C3", alpha=0.6)
    if width > 1:
        ax.stairs(np.add.reduceat(errors, starts) / np.diff(edges), edges, baseline=None, color="black")
        ax.set_title(f"range and mean of each {width} elements", fontsize="medium")
    reach = 1.1 * (float(np.abs(errors).max()) or 1)
    ax.set(xlabel="flat index", ylabel=f"actual - expected{unit}", ylim=(-reach, reach))
    ax.locator_params(axis="x", integer=True, nbins=5)


def draw_map(ax: Axes, errors: np.ndarray, plane: tuple[int, int], unit: str) -> None:
    others = tuple(axis for axis in range(errors.ndim) if axis not in plane)
    worst = np.abs(errors).max(axis=others)
    rows, columns = worst.shape
    # Reduced here by the maximum, because drawing would drop single wrong elements.
    for axis, size in enumerate(worst.shape):
        worst = np.maximum.reduceat(worst, np.arange(0, size, -(-size // _MAP_CELLS)), axis=axis)
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = ax.imshow(
        worst,
        cmap="Reds",
        vmin=0,
        vmax=worst.max() or 1,
        extent=extent,
        aspect="auto",
        interpolation="nearest",
    )
    ax.figure.colorbar(image, label=f"largest difference{unit}")
    ax.set(xlabel=f"axis {plane[1]}", ylabel=f"axis {plane[0]}")
    ax.set_title(f"shape {errors.shape}", fontsize="medium")
    ax.locator_params(integer=True, nbins=6)
