"""Every tensor of a log, for a caller that knows better than the log what each one is."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from quantkit.files.formats.text import TextReader
from quantkit.files.logs import picking
from quantkit.files.logs.splitting import Splitter
from quantkit.files.logs.tensor import Tensor
from quantkit.files.names import FilePath
from quantkit.files.options import ReadOptions
from quantkit.files.source import Source, open_source
from quantkit.files.text.blocks import read_blocks

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class _SplitReader(TextReader):
    """Reads a tensor that has been split off already. Its file is closed by now."""

    def __init__(self, source: Source, options: ReadOptions, tensor: Tensor) -> None:
        self._split = tensor
        super().__init__(source, "text", options)

    def _open(self) -> None:
        self._take(self._split, is_counted=True)

    def progress(self) -> None:
        return None


class LoggedTensor:
    """A tensor of a log, not yet converted to any type.

    Attributes:
        heading: The nearest line of text above it, then its own label, without any prefixes.
        above: Up to four lines of text above it, the nearest last.
        shape: The shape or size that was printed with it, or None.
        line: The number of its first line of values.
        is_scalar: Whether it is a lone `name: 5`, which is seldom a tensor.
        is_memory: Whether it is a hexadecimal dump, so that its count depends on the type.
    """

    def __init__(self, source: Source, options: ReadOptions, tensor: Tensor) -> None:
        self._parts = source, options, tensor
        self.heading, self.line = tensor.heading(), tensor.line
        self.above = [text.decode(errors="replace") for text in tensor.above]
        self.shape = tensor.shape.sizes if tensor.shape else None
        self.is_scalar, self.is_memory = tensor.is_scalar, bool(tensor.word_size)

    def __repr__(self) -> str:
        return f"<{self.heading!r} on line {self.line}>"

    def written_as_integers(self) -> bool:
        """Whether no value has a point or an exponent."""
        return _SplitReader(*self._parts).written_as_integers()

    def read(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """The values as `dtype`, in the printed shape if they fill it. A lost line is an error here."""
        return _SplitReader(*self._parts).read(dtype)


def read_log(path: FilePath, options: ReadOptions | None = None) -> list[LoggedTensor]:
    """The tensors of a log, in order. Their text is held in memory.

    Args:
        path: The log, or "-" for standard input.
        options: Of these, `decimal` and `match` are used. A line that does not match is a heading.

    >>> from pathlib import Path
    >>> _ = Path("uart.log").write_text("Layer 0:\\n1 2\\nLayer 1:\\n-3 4\\n")
    >>> [(tensor.heading, tensor.read("int8").tolist()) for tensor in read_log("uart.log")]
    [('Layer 0', [1, 2]), ('Layer 1', [-3, 4])]
    """
    given = (options or ReadOptions()).checked()
    splitter = Splitter(io.BytesIO(), comments_are_headings=True)
    if given.match is not None:
        splitter.take_apart = picking.taking_matches(given.match)
    with open_source(path) as source:
        kept = ReadOptions(decimal=given.decimal)
        tensors = list(splitter.split(read_blocks(source)))
        for tensor in tensors:
            splitter.settle_radix(tensor)
        return [LoggedTensor(source, kept, tensor) for tensor in tensors]
