"""From a path and options to the reader of the file's format."""

from collections.abc import Iterator
from contextlib import contextmanager

from quantkit.files.formats import find_format
from quantkit.files.names import FilePath, split_member
from quantkit.files.options import IMAGE_OPTIONS, TEXT_OPTIONS, ReadOptions
from quantkit.files.reader import Reader
from quantkit.files.source import open_source


@contextmanager
def open_with(path: FilePath, options: ReadOptions) -> Iterator[Reader]:
    """`open_reader`, with its keywords as one value."""
    format = find_format(path, options.format, writing=False)
    options = options.checked()._replace(member=split_member(path)[1])
    with open_source(path) as source:
        yield format.reader()(source, format.name, options)


def suited_to(path: FilePath, options: ReadOptions) -> ReadOptions:
    """The options that this file's format uses, for when files of several formats share one set."""
    takes = find_format(path, options.format, writing=False).reader().takes
    return options.without(name for name in (*IMAGE_OPTIONS, *TEXT_OPTIONS) if name not in takes)
