"""The one rule for whether a file holds a tensor's codes or its real values.

The first of these that applies decides:

1. A type that the caller gave for this file. An integer type, or a float of 8 bits or fewer, means codes.
2. A raw or hex file, or a memory dump, holds the tensor's own elements.
3. An image holds real values, unless its pixels go unscaled into a model's quantized uint8 input.
4. A type that the file declares. Those same types are codes, and so is a `.qtensor` file.
5. Text holds real values, unless all its numbers are written as integers and the `Mode` heeds that.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.element_types import (
    ELEMENT_TYPES,
    FLOAT_TYPES,
    INTEGER_TYPES,
    SMALL_FLOAT_TYPES,
    SMALL_INTEGER_TYPES,
    SMALL_TYPES,
    element_type,
    is_integer,
)
from quantkit.encodings import Encoding, Plain
from quantkit.errors import Hint, InvalidValueError, Message, note, warn
from quantkit.files.description import TensorDescription
from quantkit.files.reader import INT64, Reader

REALS = Plain("float32")
_DTYPE = Hint("dtype")


class Mode(Enum):
    """What a file is read for. That settles the cases which the file itself leaves open."""

    #: To be looked at. The description is of this one file, so a type that the caller gave is the file's.
    #: Integers in text are codes only beside a model, since boards dump both kinds under the same names.
    DUMP = auto()
    #: To be compared with another file of the same tensor. Integers in text are codes.
    COMPARE = auto()
    #: To be fed to a model. Text holds real values, and pixels may be codes.
    INPUT = auto()
    #: To be converted into the described tensor. As for INPUT, but the file may have any type: a raw
    #: file needs its own, and integers of another type than the tensor's are real values.
    CONVERT = auto()


class Basis(Enum):
    """Which step of the rule decided."""

    GIVEN_TYPE = auto()
    BITS = auto()
    PIXELS = auto()
    DECLARED_TYPE = auto()
    SPELLING = auto()
    TEXT = auto()


class Contents(NamedTuple):
    """What a file is taken to hold."""

    holds_codes: bool
    #: The type to read it in. Codes in text whose type nothing tells are int64.
    dtype: np.dtype[Any]
    basis: Basis
    #: The end of the sentence "It is read as codes, ...".
    reason: Message


def find_contents(
    reader: Reader,
    tensor: TensorDescription,
    mode: Mode,
    *,
    dtype: str | None = None,
    type_hint: Hint = _DTYPE,
) -> Contents:
    """Decide what an open file holds, and have it check its own shape against the tensor's as it is read.

    Args:
        reader: The file, of which no element has been read.
        tensor: What is known of the tensor.
        mode: What the file is read for.
        dtype: A type that the caller gave for this file alone.
        type_hint: The argument that gives `dtype`, for messages.
    """
    reader.expect_shape(tensor.shape, is_models=tensor.shape_is_models, refuse=mode is Mode.INPUT)
    if dtype is None and mode is Mode.DUMP and tensor.dtype_was_given:
        dtype = tensor.dtype
    holds_bits = reader.needs_type or reader.holds_bits

    def decided(read_as: np.dtype[Any], basis: Basis, *reason: object) -> Contents:
        is_foreign = mode is Mode.CONVERT and read_as.name != tensor.dtype
        is_code_type = read_as.kind in "biu" or read_as.name in SMALL_TYPES
        return Contents(is_code_type and not is_foreign, read_as, basis, Message(*reason))

    if dtype is not None:
        # A float type says "real values". Those in text, or in a wider float type, need not fit it exactly.
        is_wider = reader.dtype in (np.float32, np.float64) or (reader.format == "text" and not holds_bits)
        read_as = FLOAT32 if dtype in FLOAT_TYPES and is_wider else element_type(dtype).dtype
        return decided(read_as, Basis.GIVEN_TYPE, "as ", type_hint, " says")
    # An array of bytes is how NumPy, C and safetensors hold the types that they lack.
    is_bytes = reader.dtype in (np.int8, np.uint8) and not reader.holds_pixels
    holds_bits |= is_bytes and tensor.dtype in SMALL_TYPES
    if holds_bits and tensor.dtype is not None and mode is not Mode.CONVERT:
        return decided(_numpy_type(tensor.dtype), Basis.BITS, f"of type {tensor.dtype}")
    if reader.needs_type:
        others = (", ", _DTYPE, " or ", Hint("like")) if mode is Mode.COMPARE else ()
        raise InvalidValueError(
            f"{reader.name}: a {reader.format} file does not say its element type; give it with ",
            *(type_hint, *others, ", such as ", type_hint._replace(value="uint8")),
        )
    reader.holds_bits = False  # with no type to be the bits of, hexadecimal words are numbers
    if reader.holds_pixels and mode in (Mode.INPUT, Mode.CONVERT) and _takes_pixels(tensor):
        warn(f"{reader.name}: with no mean or std, its pixels are taken as the tensor's codes")
        return decided(np.dtype(np.uint8), Basis.PIXELS, "as pixels that were not scaled")
    if reader.dtype is not None:
        return decided(reader.dtype, Basis.DECLARED_TYPE, f"of type {reader.dtype}")

    is_integer_tensor = tensor.dtype in INTEGER_TYPES or tensor.dtype in SMALL_INTEGER_TYPES
    # A comparison must survive codes outside the type: the wrong signedness is a difference, and no error.
    codes = _numpy_type(str(tensor.dtype)) if is_integer_tensor and mode is not Mode.COMPARE else INT64
    if reader.holds_codes:
        return decided(codes, Basis.DECLARED_TYPE, "as its name says")
    if tensor.dtype in FLOAT_TYPES or tensor.dtype in SMALL_FLOAT_TYPES:
        return decided(FLOAT32, Basis.TEXT, f"since the type is {tensor.dtype}")
    if not (mode is Mode.COMPARE or (mode is Mode.DUMP and is_integer_tensor)):
        return decided(FLOAT32, Basis.TEXT, "since it is text")
    if reader.written_as_integers():
        override = " (", type_hint._replace(value="float32"), " overrides)"
        return decided(codes, Basis.SPELLING, "since all are written as integers", *override)
    advice = (" (", type_hint._replace(value=tensor.dtype), " overrides)") if is_integer_tensor else ()
    return decided(FLOAT32, Basis.SPELLING, "since not all are written as integers", *advice)


def _numpy_type(name: str) -> np.dtype[Any]:
    return element_type(name).dtype if name in ELEMENT_TYPES else np.dtype(name)


def _takes_pixels(tensor: TensorDescription) -> bool:
    return tensor.model_tensor is not None and tensor.dtype == "uint8" and tensor.has_parameters


def is_plain_integer(encoding: Encoding) -> bool:
    """Whether this is an integer type with no parameters."""
    return isinstance(encoding, Plain) and is_integer(encoding.dtype)


def nearest_element_type(dtype: np.dtype[Any]) -> str:
    """The element type in which to work on a file's 64-bit numbers or truth values."""
    return dtype.name if dtype.name in ELEMENT_TYPES else "int32" if dtype.kind in "iu" else "float32"


def stored_encoding(reader: Reader, tensor: TensorDescription, *, type_hint: Hint = _DTYPE) -> Encoding:
    """The encoding of the elements in a file that `tensor` describes, under `Mode.DUMP`.

    A note tells of any guess. Weights bring their own encoding, which serves unless another is given.
    """
    contents = find_contents(reader, tensor, Mode.DUMP, type_hint=type_hint)
    own_type = nearest_element_type(contents.dtype)
    if contents.holds_codes:
        if contents.basis is Basis.SPELLING:
            note(f"{reader.name}: read as {tensor.dtype} codes, since its numbers are all integers")
        brings_own = tensor.model_tensor is None and not tensor.has_parameters
        if brings_own and reader.encoding is not None and reader.encoding.dtype == contents.dtype:
            return reader.encoding
        return tensor.encoding(own_type, reader.shape)
    if tensor.dtype in INTEGER_TYPES or tensor.dtype in SMALL_TYPES:
        advice = type_hint._replace(value=tensor.dtype)
        note(f"{reader.name}: read as real values; if they are codes, give ", advice)
    elif tensor.has_parameters:
        raise InvalidValueError(
            *(f"{reader.name} is taken to hold real values, so ", tensor.parameters.given[0]),
            *(" has nothing to describe; if it holds codes, give their type with ", type_hint),
        )
    return Plain(own_type)
