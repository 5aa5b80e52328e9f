"""What a board wrote, from a folder, a log, one file or arrays, as named dumps that wait for their type."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.arrays import as_numbers
from quantkit.comparison.file_pairs import Folder, natural, stem
from quantkit.comparison.layer_names import layer_label, names_a_layer, names_an_operand
from quantkit.element_types import INTEGER_TYPES
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, QuantkitError, note
from quantkit.files.contents import Mode, find_contents
from quantkit.files.description import TensorDescription
from quantkit.files.formats import find_format
from quantkit.files.names import FilePath, as_text, plain_name, split_member
from quantkit.files.opening import open_with, suited_to
from quantkit.files.options import ReadOptions
from quantkit.interpreter import Layer

if TYPE_CHECKING:
    from quantkit.files.logs.reading import LoggedTensor

BOARD_DTYPE = Hint("board_dtype")


class Dump(NamedTuple):
    #: What tells its layer: a file's name without its extension, or a log's heading.
    name: str
    #: What messages call it.
    label: str
    #: Takes the name of a tensor's type. Gives integers if the dump holds codes, and otherwise real values.
    read: Callable[[str], np.ndarray]
    #: Whether it is a lone number in a log, which is more often a time or a size than a tensor.
    is_scalar: bool = False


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
    if format == "text" and member is None and options.columns is None:
        from quantkit.files.logs.reading import read_log

        logged = read_log(path, options)
        if len(logged) > 1 or as_text(path) == "-" or any(each.heading for each in logged):
            return _in_log(logged, name, dtype)
    return Board([Dump(name, as_text(path), cache(partial(_read_file, path, options, dtype)))])


def _in_log(logged: Sequence[LoggedTensor], file_name: str, dtype: str | None) -> Board:
    dumps = [
        Dump(heading, f"line {each.line}", cache(partial(_read_logged, each, dtype)), each.is_scalar)
        for each, heading in zip(logged, _headings(logged), strict=True)
    ]
    labelled = [
        each._replace(label=f"{each.name!r} on {each.label}") if each.name else each for each in dumps
    ]
    if len(dumps) == 1 and not names_a_layer(dumps[0].name):
        labelled = [labelled[0]._replace(name=f"{file_name} {dumps[0].name}")]
    return Board(labelled, in_order=True, is_log=True)


def _headings(logged: Sequence[LoggedTensor]) -> list[str]:
    """Each tensor's heading, with its layer where that stands a few lines up, or above the layer's input."""
    headings, layer = [], ""
    for each in logged:
        if names_a_layer(each.heading):
            layer, heading = layer_label(each.heading), each.heading
        else:
            layer = next((layer_label(line) for line in each.above[::-1] if names_a_layer(line)), layer)
            heading = f"{layer} {each.heading}".strip()
        headings.append(heading)
        if not (each.is_scalar or names_an_operand(each.heading)):
            layer = ""  # that was its output
    return headings


def _read_logged(logged: LoggedTensor, own_type: str | None, dtype: str) -> np.ndarray:
    dtype = own_type or dtype
    if logged.is_memory:
        return logged.read(dtype)
    if dtype not in INTEGER_TYPES or not logged.written_as_integers():
        return logged.read("float32")
    try:
        return logged.read(dtype)  # which makes 0xea the int8 -22
    except QuantkitError:
        return logged.read("int64")  # a code outside the type is a difference, and no error


def _read_file(path: FilePath, options: ReadOptions, own_type: str | None, dtype: str) -> np.ndarray:
    with open_with(path, suited_to(path, options)) as reader:
        contents = find_contents(
            reader, TensorDescription(dtype), Mode.COMPARE, dtype=own_type, type_hint=BOARD_DTYPE
        )
        return reader.read(contents.dtype)
