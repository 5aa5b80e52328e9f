"""The chart in docs/performance.md."""

from pathlib import Path


def draw(ratios: dict[tuple[str, int], float], path: Path) -> None:
    """One bar for each work and size: XNNPACK's time over quantkit's."""
    from matplotlib.figure import Figure

    works, sizes = (list(dict.fromkeys(parts)) for parts in zip(*ratios, strict=True))
    figure = Figure((8, 1 + 0.36 * len(works)), layout="constrained")
    axes, height = figure.add_subplot(), 0.8 / len(sizes)
    for index, size in enumerate(sizes):
        shown = [(row, ratios[work, size]) for row, work in enumerate(works) if (work, size) in ratios]
        places = [row - 0.4 + (index + 0.5) * height for row, _ in shown]
        bars = axes.barh(places, [ratio for _, ratio in shown], height, label=f"{size:,} elements")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=1, linestyle="--", zorder=0)
    axes.set_yticks(range(len(works)), [work.replace("`", "") for work in works])
    axes.set(xlabel="Times as fast as XNNPACK, on one thread", ylim=(len(works) - 0.5, -0.5))
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(sizes), frameon=False)
    figure.savefig(path, dpi=110)
