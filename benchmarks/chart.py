"""The chart in docs/performance.md."""

from pathlib import Path


def draw(ratios: dict[str, float], path: Path) -> None:
    """One bar for each model: the time of LiteRT with XNNPACK over quantkit's."""
    from matplotlib.figure import Figure

    figure = Figure((7, 0.8 + 0.32 * len(ratios)), layout="constrained")
    axes = figure.add_subplot()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), 0.6), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1, linestyle="--")
    axes.set_xlabel("Times as fast as LiteRT with XNNPACK, on one thread")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
