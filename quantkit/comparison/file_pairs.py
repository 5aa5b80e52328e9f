"""Which files in two folders of layer dumps belong together, and in what order."""

from __future__ import annotations

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from quantkit.comparison.layer_names import index_in, uid_in
from quantkit.errors import FileFormatError
from quantkit.files import format_of, read_text

_CELL = re.compile(r'"([^"]*)"|(\S+)')
_ARROWS = ("->", "=>", "=")


class FilePair(NamedTuple):
    """Two files, relative to their folders, and the model's tensor if a mapping names it."""

    expected: str
    actual: str
    tensor: str | None = None
    #: Whether only the numbers in their names paired them.
    by_number: bool = False

    @property
    def files(self) -> tuple[str, str]:
        return self.expected, self.actual

    @property
    def name(self) -> str:
        return stem(self.expected)

    @property
    def uid(self) -> int | None:
        """The OpenVX operation that the board's name for the dump tells of."""
        return next((uid for uid in map(uid_in, (self.actual, self.expected)) if uid is not None), None)


class FilePairs(NamedTuple):
    pairs: list[FilePair]
    only_expected: list[str]
    only_actual: list[str]
    #: The files of either folder whose extension is not a tensor format's.
    left_out: list[str]
    #: The end of the sentence "Paired ...".
    how: str = "by name"

    def with_pairs(self, pairs: list[FilePair]) -> FilePairs:
        """The same files with these `pairs`, put in the order of the network as far as names tell it."""
        # The board's names begin with the operator, and only the uid in them follows the network.
        by_uid = all(pair.uid is not None for pair in pairs)
        pairs = sorted(pairs, key=lambda pair: (pair.uid if by_uid else 0, natural(pair.name), pair[:2]))
        expected = {*self.only_expected, *(pair.expected for pair in self.pairs)}
        actual = {*self.only_actual, *(pair.actual for pair in self.pairs)}
        return self._replace(
            pairs=pairs,
            only_expected=sorted(expected - {pair.expected for pair in pairs}, key=natural),
            only_actual=sorted(actual - {pair.actual for pair in pairs}, key=natural),
        )


def pair_files(
    expected: Path, actual: Path, mapping: Path | None = None, *, any_name: bool = False
) -> FilePairs:
    """Pair files as the mapping says, then by name, then without the extension, then by number.

    Only files with a tensor format's extension count, unless `any_name` is set.
    """
    folders = [Folder(path, mapping, any_name) for path in (expected, actual)]
    left_out = sorted({*folders[0].others, *folders[1].others}, key=natural)
    found = FilePairs([], folders[0].names, folders[1].names, left_out)
    if mapping:
        found = found.with_pairs(list(dict.fromkeys(_mapped(mapping, *folders))))._replace(how="by the map")
    for key in (str, stem):
        found = found.with_pairs(found.pairs + _alike(found, key))
    # A stray file on each side may share a number by chance, so numbers must pair more than names did.
    numbered = [pair._replace(by_number=True) for pair in _alike(found, _number)]
    if len(numbered) <= len(found.pairs):
        return found
    one, other = ({*map(_number, names)} - {None} for names in (found.only_expected, found.only_actual))
    for lower, upper in (one, other), (other, one):
        if 0 in lower and {(number or 0) + 1 for number in lower} == upper:
            return found  # one side may count from 1, or lack a layer at each end; only a model can tell
    return found.with_pairs(found.pairs + numbered)._replace(how="by the number in each name")


def _number(name: str) -> int | None:
    return None if uid_in(name) is not None else index_in(stem(name))


def _alike(files: FilePairs, key: Callable[[str], object]) -> list[FilePair]:
    """The unpaired files whose key exactly one file on each side has."""
    groups: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((files.only_expected, files.only_actual)):
        for name in names:
            groups[key(name)][side].append(name)
    groups.pop(None, None)
    return [FilePair(one[0], other[0]) for one, other in groups.values() if len(one) == len(other) == 1]


def stem(name: str) -> str:
    """A file's name without its format's extension."""
    format = format_of(name)
    extensions = "|".join(map(re.escape, format.extensions if format else ()))
    return re.sub(rf"(?i)(?:{extensions})(?:\.gz)?$", "", name)


def natural(name: str) -> list[str | int]:
    """The key that puts layer2 before layer10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


class Folder:
    """The tensor files in a folder and below it, as `names`, and its other files, as `others`."""

    def __init__(self, path: Path, mapping: Path | None = None, any_name: bool = False) -> None:
        self.path, self.names, self.others = path, list[str](), list[str]()
        next(path.iterdir(), None)  # raises if the folder cannot be read, which rglob would pass over
        for file in path.rglob("*"):
            relative = file.relative_to(path)
            is_hidden = any(part.startswith(".") for part in relative.parts)
            is_mapping = mapping is not None and file.resolve() == mapping.resolve()
            if not (file.is_dir() or is_hidden or is_mapping):
                (self.names if any_name or format_of(file) else self.others).append(relative.as_posix())

    def matches(self, name: str) -> list[str]:
        """The files that a mapping may mean: it may leave out the extension, or begin with the folder."""
        name = Path(name.replace("\\", "/")).as_posix()
        for spelling in (name, name.removeprefix(f"{self.path.as_posix()}/")):
            if spelling in self.names:
                return [spelling]
            if found := [file for file in self.names if stem(file) == spelling]:
                return sorted(found)
        return []


def _mapped(mapping: Path, *folders: Folder) -> Iterator[FilePair]:
    entries = list(_entries(mapping, folders))
    if (
        entries
        and entries[0][1][0].casefold() in ("expected", "host")
        and not folders[0].matches(entries[0][1][0])
    ):
        entries = entries[1:]  # a header
    if not entries:
        raise FileFormatError(f"{mapping}: it maps no layers; write EXPECTED ACTUAL, one pair a line")
    for place, cells in entries:
        if len(cells) not in (2, 3) or not all(cells):
            raise FileFormatError(
                f"{mapping}, {place}: expected two file names and perhaps a tensor's, not {cells}; "
                "put quotes around a name with spaces"
            )
        files = []
        for folder, name in zip(folders, cells, strict=False):
            if len(found := folder.matches(name)) != 1:
                cause = f"could be any of {', '.join(found)}" if found else "is not a tensor file"
                raise FileFormatError(f"{mapping}, {place}: {name!r} {cause} in {folder.path}")
            files += found
        yield FilePair(files[0], files[1], cells[2] if cells[2:] else None)


def _entries(mapping: Path, folders: Sequence[Folder]) -> Iterator[tuple[str, list[str]]]:
    """The place and cells of each entry, in a JSON object or in lines."""
    text = read_text(mapping)
    if text.lstrip().startswith("{"):
        try:
            pairs = json.loads(text, object_pairs_hook=list)
        except (ValueError, RecursionError) as error:
            raise FileFormatError(f"{mapping}: not valid JSON: {error}") from None
        yield from ((f"key {key!r}", [key, str(value)]) for key, value in pairs)
        return
    for number, whole_line in enumerate(text.split("\n"), 1):
        line = re.sub(r"(^|\s)#.*", "", whole_line).strip()
        # Tensors' names hold semicolons, commas and spaces, so the separator is the one that gives two files.
        unquoted = re.sub(r'"[^"]*"', "", line)
        try:
            splits = [_cells(line, mark) for mark in "\t,; " if mark in unquoted or mark == " "]
        except csv.Error as error:
            raise FileFormatError(f"{mapping}, line {number}: {error}") from None
        has_files = (each for each in splits if each[1:] and all(map(Folder.matches, folders, each)))
        if cells := next(has_files, splits[0]):
            yield f"line {number}", cells


def _cells(line: str, separator: str) -> list[str]:
    """At most three cells. The third, a tensor's name, takes the rest of the line."""
    if separator == " ":
        words = _CELL.findall(line)
        cells = [
            quoted or (bare.removesuffix(":") if at < 2 else bare) for at, (quoted, bare) in enumerate(words)
        ]
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    # Tabs that align columns leave empty cells, as does a separator at the end of a line.
    cells = [cell.strip() for cell in cells if cell.strip() not in _ARROWS and (cell or separator != "\t")]
    while cells and not cells[-1]:
        cells.pop()
    return [*cells[:2], separator.join(cells[2:])] if cells[2:] else cells
