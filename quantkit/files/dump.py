"""A file's tensor as people look at it: its real values, or its codes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from quantkit.element_types import SMALL_TYPES, is_integer
from quantkit.encodings import Encoding, Plain, has_blocks
from quantkit.errors import Hint, InvalidValueError, note, warn
from quantkit.files.contents import REALS, is_plain_integer, stored_encoding
from quantkit.files.conversion import Conversion, Watcher, unwatched, write_conversion
from quantkit.files.description import TensorDescription
from quantkit.files.destination import checked_format, warn_of_blurred_codes
from quantkit.files.reader import Reader
from quantkit.files.writer import WriteOptions

_RAW = Hint("raw", True)


def _bits_of(encoding: Encoding) -> Plain:
    return Plain("uint8" if encoding.dtype.name in SMALL_TYPES else "uint16")


class Dump:
    """One pass over an open file, in bounded memory. Call either `write` or `scan`.

    Attributes:
        stored: The encoding that the file is taken to be in.
        shown: That of the result: float32, or with `raw` the codes, or the bits of a narrow float type.
    """

    def __init__(self, reader: Reader, tensor: TensorDescription, *, raw: bool = False) -> None:
        self.stored = stored = stored_encoding(reader, tensor)
        self.shown: Encoding = REALS if not raw else stored if is_integer(stored.dtype) else _bits_of(stored)
        if raw and stored == REALS:
            raise InvalidValueError(
                *(f"{reader.name} is taken to hold real values, so ", _RAW, " has no codes to print; "),
                *("if it holds codes, give their type with ", Hint("dtype")),
            )
        if is_plain_integer(stored) and not raw and tensor.model_tensor is None:
            note(
                f"{reader.name}: with no ",
                Hint("scale"),
                " or ",
                Hint("like"),
                ", the values printed are the codes",
            )
        self.raw = raw
        # Nothing here is cast. Saying so only keeps the advice to cast out of the errors.
        self.conversion = Conversion(
            reader, stored, self.shown, tensor, cast=True, keeps_bits=raw, observer=self._see
        )
        #: Called with each block: as it is stored, its encoding, and as it is shown, with every digit.
        self.observer: Callable[[np.ndarray, Encoding, np.ndarray], None] | None = None
        is_narrowed = reader.dtype is None or reader.dtype == np.float64
        self._may_round_integers = stored == REALS and tensor.dtype is None and is_narrowed

    def _see(self, block: np.ndarray, encoding: Encoding, shown: np.ndarray) -> None:
        if (
            self._may_round_integers
            and 2**24 <= np.abs(block).max() <= 2**32
            and (block == np.rint(block)).all()
        ):
            self._may_round_integers = False
            warn(
                f"{self.conversion.reader.name}: its whole numbers are read as float32, which rounds those "
                f"beyond {2**24}; to keep every digit, give ",
                Hint("dtype", "int32"),
            )
        if self.observer is not None:
            is_whole = is_plain_integer(encoding) and not self.raw
            self.observer(block, encoding, block.astype(np.float64) if is_whole else shown)

    def scan(self, watch: Watcher = unwatched) -> None:
        """Read the file for the observer alone."""
        for _ in watch(self.conversion):
            pass

    def write(self, output: WriteOptions, watch: Watcher = unwatched) -> None:
        """Write the result."""
        conversion, stored, name = self.conversion, self.stored, self.conversion.reader.name
        if checked_format(output, self.shown) == "text" and not self.raw and is_integer(stored.dtype):
            if is_plain_integer(stored):
                conversion.target, output = stored, output._replace(integers_as_reals=True)
            elif output.float_format == "fixed" and not has_blocks(stored):
                warn_of_blurred_codes(name, np.min(stored.as_affine().scale))
        write_conversion(conversion, output, watch)
        if conversion.rounded:
            warn(
                f"{name}: float32 rounded {conversion.rounded} of its integers; ", _RAW, " keeps every digit"
            )
