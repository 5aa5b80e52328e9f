"""From a path and options to the reader or the writer of the file's format."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from quantkit.errors import FileFormatError, Message
from quantkit.files.description import TensorDescription
from quantkit.files.formats import find_format
from quantkit.files.names import FilePath, split_member
from quantkit.files.options import IMAGE_OPTIONS, TEXT_OPTIONS, ReadOptions
from quantkit.files.reader import Reader
from quantkit.files.source import SizeError, format_hint, open_source
from quantkit.files.writer import WriteOptions, Writer


@contextmanager
def open_with(path: FilePath, options: ReadOptions) -> Iterator[Reader]:
    """`open_reader`, with its keywords as one value."""
    format = find_format(path, options.format, writing=False)
    options = options.checked()._replace(member=split_member(path)[1])
    with open_source(path) as source:
        yield format.reader()(source, format.name, options)


@contextmanager
def open_tensor(path: FilePath, tensor: TensorDescription, options: ReadOptions) -> Iterator[Reader]:
    """Open a file in the tensor's shape. One of another size is told which of the model's tensors fit."""
    try:
        with open_with(path, options._replace(shape=tensor.shape)) as reader:
            yield reader
    except SizeError as error:
        advice = tensor.tensors_that_fit(error.count, error.size)
        if not str(advice) and error.size is None and 3 * error.count == math.prod(tensor.shape or ()):
            advice = Message("\nIf these are pixels packed as 0xRRGGBB, give ", format_hint("packed"), ".")
        raise FileFormatError(error, advice) from None


@contextmanager
def create_with(options: WriteOptions, dtype: np.dtype[Any], shape: Sequence[int] | None) -> Iterator[Writer]:
    """`open_writer`, with its keywords as one value."""
    format = find_format(options.path, options.format, writing=True)
    writer = format.writer()(dtype, shape, options._replace(format=format.name))
    with writer.opened():
        yield writer


def suited_to(path: FilePath, options: ReadOptions) -> ReadOptions:
    """The options that this file's format uses, for when files of several formats share one set."""
    takes = find_format(path, options.format, writing=False).reader().takes
    return options.without(name for name in (*IMAGE_OPTIONS, *TEXT_OPTIONS) if name not in takes)
