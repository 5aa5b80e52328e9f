"""Where in a tensor the errors lie: in some channels, rows or columns, on the border, or in one stretch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from quantkit.calibration.lost_channels import list_indices

# A region is named only if errors scattered at random would keep to one like it less often than this.
_CHANCE = 1e-4
# It must also leave out a fair part of the tensor. A region of any shape has more to prove than a stretch.
_MOST_SCATTERED, _MOST_IN_ONE_PIECE = 0.55, 0.95
_WIDEST_BORDER = 3
_EDGES = ("first", "row"), ("last", "row"), ("first", "column"), ("last", "column")
_SAMPLE = 4096


class Region(NamedTuple):
    """A part of a tensor that holds every error."""

    #: "axis" for some `indices` along one axis, "border" for the edges of the plane of two, and "stretch"
    #: for a run of flat indices.
    kind: str
    axes: tuple[int, ...]
    #: For "border", its width at the top, bottom, left and right. For "stretch", its first and last index.
    indices: tuple[int, ...]
    detail: str


def find_regions(wrong: np.ndarray, live: np.ndarray, channels_last: bool = False) -> tuple[Region, ...]:
    """The regions that every one of the `wrong` elements lies in; both arrays are masks of one shape.

    Only `live` elements are taken to have had a chance of being wrong, so that errors which merely keep
    out of dead channels do not count as confined.
    """
    errors, chances = int(np.count_nonzero(wrong)), int(np.count_nonzero(live))
    if not errors:
        return ()

    def is_telling(inside: int, log_choices: float, most: float) -> bool:
        share = inside / chances
        return share <= most and log_choices + errors * math.log(share) < math.log(_CHANCE)

    names = axis_names(wrong.shape, channels_last)
    regions = []
    for region, inside in _border(wrong, live, names):
        if is_telling(inside, len(_EDGES) * math.log(_WIDEST_BORDER + 1), _MOST_IN_ONE_PIECE):
            regions.append(region)
    for axis, size in enumerate(wrong.shape if wrong.ndim > 1 else ()):
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        hit = np.flatnonzero(wrong.any(axis=others))
        if hit.size == size or any(axis in region.axes for region in regions):
            continue
        inside = int(np.count_nonzero(live.take(hit, axis)))
        if hit[-1] - hit[0] + 1 == hit.size:
            telling = is_telling(inside, 2 * math.log(size), _MOST_IN_ONE_PIECE)
        else:
            choices = math.lgamma(size + 1) - math.lgamma(hit.size + 1) - math.lgamma(size - hit.size + 1)
            telling = is_telling(inside, choices, _MOST_SCATTERED)
        if telling:
            detail = f"{_name_indices(hit, size, names[axis])} (axis {axis})"
            regions.append(Region("axis", (axis,), tuple(hit.tolist()), detail))
    if not regions:
        flat = wrong.reshape(-1)
        first, last = int(flat.argmax()), flat.size - 1 - int(flat[::-1].argmax())
        inside = int(np.count_nonzero(live.reshape(-1)[first : last + 1]))
        if errors > 2 and is_telling(inside, 2 * math.log(errors), _MOST_IN_ONE_PIECE):
            detail = _name_indices(np.arange(first, last + 1), flat.size, "element")
            regions.append(Region("stretch", (), (first, last), detail))
    return tuple(regions)


def live_elements(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Where the two are not both at the commonest value, as they are in a ReLU's zeros."""
    values, counts = np.unique(expected.flat[:: expected.size // _SAMPLE + 1], return_counts=True)
    usual = values[counts.argmax()]
    return (expected != usual) | (actual != usual)


def axis_names(shape: tuple[int, ...], channels_last: bool = False) -> tuple[str, ...]:
    """What to call one step along each axis. Of an image's axes, the two nearest in size are its plane."""
    if len(shape) == 2:
        return "row", "channel" if channels_last else "column"
    if len(shape) not in (3, 4):
        return ("position",) * len(shape)
    first, second, third = shape[-3:]
    channels_first = not channels_last and abs(math.log(second / third)) < abs(math.log(first / second))
    return ("batch item",) * (len(shape) - 3) + (
        ("channel", "row", "column") if channels_first else ("row", "column", "channel")
    )


def _border(wrong: np.ndarray, live: np.ndarray, names: tuple[str, ...]) -> Iterator[tuple[Region, int]]:
    """The thinnest frame that holds every error, if it has several edges, and its count of live elements."""
    if "row" not in names or "column" not in names:
        return
    plane = names.index("row"), names.index("column")
    others = tuple(axis for axis in range(wrong.ndim) if axis not in plane)
    hit = np.asarray(wrong.any(axis=others))
    rows, columns = hit.shape
    if hit[rows // 2, columns // 2]:
        return

    def interior(widths: tuple[int, ...]) -> tuple[slice, slice]:
        top, bottom, left, right = widths
        return slice(top, max(rows - bottom, 0)), slice(left, max(columns - right, 0))

    frames = product(range(_WIDEST_BORDER + 1), repeat=len(_EDGES))
    by_area = sorted(frames, key=lambda widths: -hit[interior(widths)].size)
    widths = next((widths for widths in by_area if not hit[interior(widths)].any()), None)
    if widths is None or np.count_nonzero(widths) < 2 or not hit[interior(widths)].size:
        return
    edges = [
        f"the {end} {name}" if width == 1 else f"the {end} {width} {name}s"
        for (end, name), width in zip(_EDGES, widths, strict=True)
        if width
    ]
    which = f"{widths[0]} wide, all round" if len(set(widths)) == 1 else " and ".join(edges)
    counts = np.count_nonzero(live, axis=others) if others else live
    detail = f"the border: {which} (axes {plane[0]} and {plane[1]})"
    yield Region("border", plane, widths, detail), int(counts.sum() - counts[interior(widths)].sum())


def _name_indices(indices: np.ndarray, size: int, name: str) -> str:
    count, plural = indices.size, "s" * (indices.size > 1)
    if indices[-1] == count - 1 or indices[0] == size - count:
        end = "first" if indices[0] == 0 else "last"
        return f"the {end} {f'{count} ' * (count > 1)}{name}{plural} of {size}"
    return f"{name}{plural} {list_indices(indices)} of {size}"
