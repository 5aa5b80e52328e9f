"""What a board wrote, from a folder, a log, one file or arrays, as named dumps that wait for their type."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quantkit.arrays import as_numbers
from quantkit.comparison.file_pairs import Folder, natural, stem
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, note
from quantkit.files.contents import Mode, find_contents
from quantkit.files.description import TensorDescription
from quantkit.files.formats import find_format
from quantkit.files.names import FilePath, as_text, plain_name, split_member
from quantkit.files.opening import open_with, suited_to
from quantkit.files.options import ReadOptions
from quantkit.interpreter import Layer

BOARD_DTYPE = Hint("board_dtype")


class Dump(NamedTuple):
    #: What tells its layer: a file's name without its extension, or a log's heading.
    name: str
    #: What messages call it.
    label: str
    #: Takes the name of a tensor's type. Gives integers if the dump holds codes, and otherwise real values.
    read: Callable[[str], np.ndarray]


class Board(NamedTuple):
    dumps: list[Dump]
    #: Whether the dumps are in the order in which they were written.
    in_order: bool = False
    #: Whether they came from a log, in which one damaged tensor should not spoil the rest.
    is_log: bool = False


def gather_dumps(board: Any, options: ReadOptions, dtype: str | None) -> Board:
    """The dumps of whatever `replay` takes as a board. `dtype` is their type, if not their tensors'."""
    if isinstance(board, str | os.PathLike):
        return (
            _in_folder(Path(board), options, dtype)
            if Path(board).is_dir()
            else _in_file(board, options, dtype)
        )
    if isinstance(board, Mapping):
        named = {
            f"operator {key}" if isinstance(key, int | np.integer) else key: each
            for key, each in board.items()
        }
        if not all(isinstance(name, str) for name in named):
            raise InvalidTypeError("a board's keys must be operators' indices, or names")
        return Board([_of_array(name, each) for name, each in named.items()])
    if isinstance(board, list | tuple) and board and all(isinstance(each, Layer) for each in board):
        outputs = [(layer.index, at, each) for layer in board for at, each in enumerate(layer.outputs)]
        return Board(
            [_of_array(f"operator {index}" + f" output {at}" * bool(at), each) for index, at, each in outputs]
        )
    if isinstance(board, list | tuple) and board and all(isinstance(each, np.ndarray) for each in board):
        return Board(
            [_of_array("", each)._replace(label=f"array {at}") for at, each in enumerate(board)],
            in_order=True,
        )
    return Board([_of_array("output", board)])


def _of_array(name: str, values: Any) -> Dump:
    array = as_numbers(values)
    return Dump(name, name, lambda _: array)


def _in_folder(folder: Path, options: ReadOptions, dtype: str | None) -> Board:
    files = Folder(folder, any_name=options.format is not None)
    advice = "for other extensions, give ", Hint("format", flag="--in-format")
    if not files.names:
        raise InvalidValueError(f"{folder}: there is no tensor file in this folder; ", *advice)
    if files.others:
        more = f" and {len(files.others) - 1} more" * (len(files.others) > 1)
        note(f"left out {min(files.others)}{more}: ", *advice)
    names = sorted(files.names, key=natural)
    return Board(
        [Dump(stem(name), name, cache(partial(_read_file, folder / name, options, dtype))) for name in names]
    )


def _in_file(path: FilePath, options: ReadOptions, dtype: str | None) -> Board:
    format, member = find_format(path, options.format, writing=False).name, split_member(path)[1]
    if format == "npz" and member is None:
        with np.load(path) as archive:
            members = list(archive)
        readers = [cache(partial(_read_file, f"{as_text(path)}::{each}", options, dtype)) for each in members]
        return Board(list(map(Dump, members, members, readers)), in_order=True)
    name = member or stem(plain_name(path))
    return Board([Dump(name, as_text(path), cache(partial(_read_file, path, options, dtype)))])


def _read_file(path: FilePath, options: ReadOptions, own_type: str | None, dtype: str) -> np.ndarray:
    with open_with(path, suited_to(path, options)) as reader:
        contents = find_contents(
            reader, TensorDescription(dtype), Mode.COMPARE, dtype=own_type, type_hint=BOARD_DTYPE
        )
        return reader.read(contents.dtype)
