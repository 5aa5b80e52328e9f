"""Which files in two folders of layer dumps belong together, and in what order."""

from __future__ import annotations

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from quantkit.errors import FileFormatError
from quantkit.files import format_of, read_text

_CELL = re.compile(r'"([^"]*)"|(\S+)')
_ARROWS = ("->", "=>", "=")


class Layer(NamedTuple):
    """Two files, relative to their folders, and the model's tensor if a mapping names it."""

    expected: str
    actual: str
    tensor: str | None = None

    @property
    def name(self) -> str:
        return stem(self.expected)

    @property
    def uid(self) -> int | None:
        """The OpenVX operation that the board's name for the dump tells of."""
        found = (
            re.search(r"(?:^|[_/])uid_([0-9]{1,10})(?![0-9])", name) for name in (self.actual, self.expected)
        )
        return next((int(match[1]) for match in found if match), None)


class Pairing(NamedTuple):
    layers: list[Layer]
    only_expected: list[str]
    only_actual: list[str]
    #: The files of either folder whose extension is not a tensor format's.
    left_out: list[str]


def pair_layers(
    expected: Path, actual: Path, mapping: Path | None = None, *, any_name: bool = False
) -> Pairing:
    """Pair files as the mapping says, then by name, then by name without the extension.

    Only files with a tensor format's extension count, unless `any_name` is set.
    """
    folders = [_Folder(path, mapping, any_name) for path in (expected, actual)]
    layers = list(dict.fromkeys(_mapped(mapping, *folders))) if mapping else []
    left = set(folders[0].names) - {layer.expected for layer in layers}
    right = set(folders[1].names) - {layer.actual for layer in layers}
    for key in (str, stem):
        groups: defaultdict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate((left, right)):
            for name in names:
                groups[key(name)][side].append(name)
        found = [Layer(one[0], other[0]) for one, other in groups.values() if len(one) == len(other) == 1]
        layers += found
        left -= {layer.expected for layer in found}
        right -= {layer.actual for layer in found}
    # The board's names begin with the operator, and only the uid in them follows the network.
    by_uid = all(layer.uid is not None for layer in layers)
    layers.sort(key=lambda layer: (layer.uid if by_uid else 0, _natural(layer.name), layer[:2]))
    left_out = set(folders[0].others + folders[1].others)
    return Pairing(layers, *(sorted(names, key=_natural) for names in (left, right, left_out)))


def stem(name: str) -> str:
    """A file's name without its format's extension."""
    format = format_of(name)
    extensions = "|".join(map(re.escape, format.extensions if format else ()))
    return re.sub(rf"(?i)(?:{extensions})(?:\.gz)?$", "", name)


def _natural(name: str) -> list[str | int]:
    """The key that puts layer2 before layer10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


class _Folder:
    def __init__(self, path: Path, mapping: Path | None, any_name: bool) -> None:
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


def _mapped(mapping: Path, *folders: _Folder) -> Iterator[Layer]:
    entries = list(_entries(mapping))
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
        yield Layer(*files, *cells[2:])


def _entries(mapping: Path) -> Iterator[tuple[str, list[str]]]:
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
        separator = next((mark for mark in "\t,;" if mark in re.sub(r'"[^"]*"', "", line)), None)
        if separator:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise FileFormatError(f"{mapping}, line {number}: {error}") from None
        else:
            cells = [quoted or bare.removesuffix(":") for quoted, bare in _CELL.findall(line)]
        # Tabs that align columns leave empty cells, as does a separator at the end of a line.
        cells = [
            cell.strip() for cell in cells if cell.strip() not in _ARROWS and (cell or separator != "\t")
        ]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield f"line {number}", cells
