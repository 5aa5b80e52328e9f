"""Runs quantkit beside its peers, and marks each ratio that is below its floor."""

import argparse
import re
from collections.abc import Iterator
from importlib import import_module
from itertools import starmap
from pathlib import Path

from .chart import draw
from .race import Peer, Race, measure

AREAS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def _races(areas: list[str], pattern: str) -> Iterator[Race]:
    for area in areas:
        for race in getattr(import_module(f".bench_{area}", __package__), "races", tuple)():
            if re.search(pattern, f"{race.work} {race.elements}"):
                yield race


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def _cell(peer: Peer, ratio: float) -> str:
    if peer.floor is None:
        return f"{peer.name} {ratio:.2f}"
    return f"{peer.name} {ratio:.2f} ({peer.floor:.3g}{', **missed**' * (ratio < peer.floor)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=AREAS, help="run just this area")
    parser.add_argument("--match", default="", help="run just the races whose name matches this pattern")
    parser.add_argument("--seconds", type=float, default=1.5, help="how long to time each race")
    parser.add_argument("--chart", type=Path, help="also draw the whole models' ratios in this file")
    options = parser.parse_args()

    print("| Work | Elements | Threads | Time | Times as fast as (floor) |\n|---|--:|--:|--:|---|")
    against_xnnpack = {}
    for race in _races(options.only or AREAS, options.match):
        ours, *theirs = measure(race, options.seconds)
        ratios = [(peer, seconds / ours) for peer, seconds in zip(race.peers, theirs, strict=True)]
        cells = (
            race.work,
            f"{race.elements:,}",
            race.threads,
            _duration(ours),
            "; ".join(starmap(_cell, ratios)),
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        for peer, ratio in ratios:
            if peer.name == "LiteRT with XNNPACK":
                against_xnnpack[race.work.partition(",")[0]] = ratio
    if options.chart:
        draw(against_xnnpack, options.chart)


if __name__ == "__main__":
    main()
