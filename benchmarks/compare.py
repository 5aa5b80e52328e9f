"""Runs quantkit beside its peers, and prints the table in docs/performance.md."""

import argparse
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from .race import Race, measure

AREAS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def _races(areas: list[str], pattern: str) -> Iterator[Race]:
    for area in areas:
        for race in getattr(import_module(f".bench_{area}", __package__), "races", tuple)():
            if re.search(pattern, f"{race.work} {race.elements}"):
                yield race


def _duration(seconds: float) -> str:
    unit, size = next(
        pair for pair in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1] or pair[1] < 1e-5
    )
    return f"{seconds / size:.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=AREAS, help="run just this area")
    parser.add_argument("--match", default="", help="run just the races whose name matches this pattern")
    parser.add_argument("--seconds", type=float, default=1.5, help="how long to time each race")
    options = parser.parse_args()

    print("| Work | Elements | Threads | quantkit | Times as fast as (floor) |\n|---|--:|--:|--:|---|")
    for race in _races(options.only or AREAS, options.match):
        ours, *theirs = measure(race, options.seconds)
        cells = []
        for peer, seconds in zip(race.peers, theirs, strict=True):
            ratio = seconds / ours
            floor = (
                "" if peer.floor is None else f" ({peer.floor:.3g}{', **missed**' * (ratio < peer.floor)})"
            )
            cells.append(f"{peer.name} {ratio:.2f}{floor}")
        print(
            f"| {race.work} | {race.elements:,} | {race.threads} | {_duration(ours)} | {'; '.join(cells)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
