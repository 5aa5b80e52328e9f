"""Whole files from one encoding to another: which arguments describe which side, and the loop over files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.element_types import ELEMENT_TYPES, FLOAT_TYPES, SMALL_FLOAT_TYPES, element_type, is_integer
from quantkit.encodings import Encoding, Plain, has_blocks
from quantkit.errors import Hint, InvalidValueError, note
from quantkit.files.contents import (
    REALS,
    Basis,
    Mode,
    find_contents,
    is_plain_integer,
    nearest_element_type,
    stored_encoding,
)
from quantkit.files.conversion import Conversion, Watcher, real_batches, unwatched, write_conversion
from quantkit.files.description import Parameters, TensorDescription, describe
from quantkit.files.destination import checked_format, output_folder, outputs_in, refuse_overwriting
from quantkit.files.formats import find_format
from quantkit.files.names import FilePath, is_stream
from quantkit.files.opening import open_tensor
from quantkit.files.options import ReadOptions
from quantkit.files.reader import Reader
from quantkit.files.stored_layout import LayoutChange, StoredLayout
from quantkit.files.writer import WriteOptions

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

SOURCE_TYPE = Hint("source", flag="--from")
_SOURCE_SCALE = Hint("source", flag="--from-scale")


class Converter(NamedTuple):
    """How to convert any number of files. `Converter.between` makes one."""

    #: The files as they are stored, in the shape to read them in.
    source: TensorDescription
    target: TensorDescription
    reading: ReadOptions
    layout: str | None = None
    rounding: str = "double"
    cast: bool = False
    #: The target's encoding, if it was chosen from these very files, which therefore are not in it yet.
    calibrated: Encoding | None = None
    saturate: bool | None = None

    @classmethod
    def between(
        cls,
        source: TensorDescription,
        tensor: TensorDescription,
        to: str | None,
        reading: ReadOptions,
        *,
        layout: str | None = None,
        cast: bool = False,
        saturate: bool | None = None,
    ) -> Converter:
        """`tensor` describes the output, unless `to` is a float type and `source` has no parameters."""
        if to is None and tensor.dtype is None:
            raise InvalidValueError(
                *("give the type to convert to, with ", Hint("like", "MODEL")),
                *(" or ", Hint("to", "uint8|int8|int16|int4|float16|float32|...")),
            )
        if layout is not None:
            LayoutChange.parse(layout)
        bare = tensor._replace(dtype=None, dtype_was_given=False, parameters=Parameters(), model_tensor=None)
        if to in FLOAT_TYPES and to != tensor.dtype and not source.has_parameters:
            source, target = tensor.with_type(source.type_name), bare.with_type(to)
        else:
            shape = tensor.shape
            if tensor.shape_is_models and shape is not None and layout is not None:
                shape = _shape_before(layout, shape)  # the model's shape is that of the result
            source = bare._replace(shape=shape, parameters=source.parameters).with_type(source.type_name)
            target = tensor.with_type(to)
            if layout is not None and not tensor.shape_is_models:
                target = target._replace(shape=None)  # the caller's shape is that of the source
        if cast and not is_plain_integer(target.encoding()):
            raise InvalidValueError(Hint("cast", True), " is for an integer type with no parameters")
        if saturate is not None and (
            target.dtype not in SMALL_FLOAT_TYPES or element_type(str(target.dtype)).bits < 8
        ):
            flag = Hint("saturate", flag="--saturate" if saturate else "--no-saturate")
            raise InvalidValueError(flag, f" is for the 8-bit floats, not for {target.dtype}")
        return cls(source, target, reading, layout, cast=cast, saturate=saturate)

    @property
    def result_type(self) -> Plain:
        """The type of the results, which is known before any file is opened."""
        return Plain(str(self.target.dtype))

    @property
    def _change(self) -> LayoutChange | None:
        return None if self.layout is None else LayoutChange.parse(self.layout)

    @property
    def _stored(self) -> TensorDescription:
        """The source in the shape that its files have, padding included."""
        change, shape = self._change, self.source.shape
        if change is None or change.source.is_dense:
            return self.source
        if shape is None:
            raise InvalidValueError(
                Hint("layout", self.layout), " needs the shape without its padding; give ", Hint("shape")
            )
        return self.source._replace(shape=change.source.stored_shape(shape))

    def plan_outputs(
        self, inputs: Sequence[FilePath], writing: WriteOptions, like: FilePath | None = None
    ) -> list[WriteOptions]:
        """Where each input's result goes. Whatever can be refused before any work is refused here."""
        self._check_image_layout(inputs)
        folder = output_folder(writing.path, len(inputs))
        paths = [writing.path] if folder is None else outputs_in(folder, inputs, writing.format)
        outputs = [writing._replace(path=path) for path in paths]
        for output in outputs[:1]:
            checked_format(output, self.result_type)
        refuse_overwriting(
            [*inputs, like, *self.source.parameters.files, *self.target.parameters.files], paths
        )
        return outputs

    def convert(self, path: FilePath, output: WriteOptions, watch: Watcher = unwatched) -> None:
        """Convert one file, and warn of values that were lost."""
        with open_tensor(path, self._stored, self.reading) as reader:
            target = self.calibrated or self.target.encoding(None, self._result_shape(reader))
            stored = self._source_encoding(reader, target)
            conversion = Conversion(
                reader,
                stored,
                target,
                self.target,
                self.rounding,
                self._change,
                self.source.shape,
                self.cast,
                saturate=self.saturate,
                clips_on_purpose=has_blocks(self.calibrated),
            )
            write_conversion(conversion, output, watch)
        conversion.warn_of_losses()

    def _result_shape(self, reader: Reader) -> tuple[int, ...] | None:
        change, shape = self._change, self.source.shape or reader.shape
        if change is None or shape is None or len(shape) != len(change.permutation):
            return shape
        return tuple(shape[axis] for axis in change.permutation)

    def samples(
        self, path: FilePath, *, whole: bool, may_be_flat: bool = False, watch: Watcher = unwatched
    ) -> Iterator[np.ndarray]:
        """A file's real values, to calibrate on before it is converted. See `real_batches`."""
        if is_stream(path):
            raise InvalidValueError(
                Hint("calibrate"), " reads its input twice, so save what comes from a pipe to a file"
            )
        with open_tensor(path, self._stored, self.reading) as reader:
            stored = stored_encoding(reader, self._stored, type_hint=SOURCE_TYPE)
            change = self._change
            if change is not None and (
                whole or not change.source.is_dense
            ):  # no padding may count as a sample
                change = change._replace(target=StoredLayout.parse(change.target.letters))
            else:
                change = None
            reals = Conversion(reader, stored, REALS, self.source, layout=change, unpadded=self.source.shape)
            yield from real_batches(reals, watch(reals), whole=whole, may_be_flat=may_be_flat)

    def _source_encoding(self, reader: Reader, target: Encoding) -> Encoding:
        """The encoding to read a file in, with a note wherever that is a guess."""
        source = self._stored
        if is_plain_integer(target):
            reader.encoding = None  # a model's weights are wanted as the codes that they are
        has_own_parameters = source.has_parameters or source.model_tensor or reader.encoding
        if has_own_parameters or isinstance(target, Plain):
            stored = stored_encoding(reader, source, type_hint=SOURCE_TYPE)
            looks_like_codes = reader.format == "qtensor" or source.dtype is not None
            if is_plain_integer(stored) and not is_integer(target.dtype) and looks_like_codes:
                note(f"{reader.name}: no parameters were given, so the codes become numbers unscaled")
            return stored

        # Only the output has parameters. The file may hold its codes already, unless they were just chosen.
        tensor = source._replace(dtype=None) if self.calibrated else self.target._replace(shape=source.shape)
        contents = find_contents(reader, tensor, Mode.CONVERT, dtype=source.dtype, type_hint=SOURCE_TYPE)
        if contents.holds_codes:
            if contents.basis is not Basis.PIXELS:
                note(
                    f"{reader.name}: taken to hold {target.dtype} codes already, ",
                    *("which are not quantized again; ", _SOURCE_SCALE, " describes other codes"),
                )
            return target
        if reader.format == "qtensor":
            raise InvalidValueError(
                f"{reader.name} holds codes: give their parameters with ",
                Hint("source", flag="--from-scale and --from-zero-point, or --from-fixed-point"),
            )
        if is_integer(contents.dtype) and contents.dtype.name in ELEMENT_TYPES:
            note(
                f"{reader.name}: its {contents.dtype} elements are taken as real values; ",
                *("if they are codes, give ", _SOURCE_SCALE),
            )
        return Plain(nearest_element_type(contents.dtype))

    def _check_image_layout(self, inputs: Sequence[FilePath]) -> None:
        """Refuse a layout that, undone from the model's shape, leaves no shape to read an image in."""
        before, after = self.source.shape, self.target.shape
        if self.layout is None or not self.source.shape_is_models or before is None or after is None:
            return
        from quantkit.files.formats.image import geometry

        for path in inputs:
            if find_format(path, self.reading.format, writing=False).name != "image":
                continue
            try:
                geometry(before)
            except InvalidValueError:
                geometry(after)  # a model that takes no image is refused in its own shape
                raise InvalidValueError(
                    *(f"{path}: ", Hint("layout", self.layout)),
                    f" cannot turn an image into the model's shape {after}\nLeave out ",
                    *(Hint("layout"), ": an image is read straight into that shape, channels first or last."),
                ) from None


def _shape_before(layout: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    permutation = LayoutChange.parse(layout).permutation
    if len(shape) != len(permutation):
        raise InvalidValueError(
            Hint("layout"), f" names {len(permutation)} axes, but the model's shape is {shape}"
        )
    return tuple(shape[permutation.index(axis)] for axis in range(len(shape)))


def convert_files(
    inputs: FilePath | Sequence[FilePath],
    output: FilePath,
    to: DTypeLike | Encoding | None = None,
    *,
    source: DTypeLike | Encoding | None = None,
    like: FilePath | None = None,
    tensor: str | None = None,
    shape: Sequence[int] | None = None,
    layout: str | None = None,
    runtime: str | None = None,
    cast: bool = False,
    saturate: bool | None = None,
    out_format: str | None = None,
    float_format: str = "exact",
    name: str | None = None,
    **reading: Any,
) -> list[FilePath]:
    """Quantize, dequantize or requantize tensor files in bounded memory, and return the files written.

    Args:
        inputs: One file, or several.
        output: The file to write, or a folder in which each result keeps its input's name.
        to: The results' encoding, or a bare element type.
        source: The inputs' encoding if they hold codes, or the element type of raw files.
        like: A model, whose tensor describes the results. If `to` is a float type, it describes the inputs.
        tensor: Which of the model's tensors: a name, "input:N" or "output:N". By default its first input.
        shape: The inputs' shape, in place of their own or the model's.
        layout: A transposition, such as "nhwc:nchw", or a change of padding, such as "nchw16:nchw".
        runtime: Whose arithmetic to reproduce. By default "vnn".
        cast: Truncate and saturate into an integer type that has no parameters, and do not refuse.
        saturate: As for `quantize`: what an 8-bit float does where it overflows.
        out_format: The results' format, whatever their extension. In a folder it is "raw" by default.
        float_format, name: As for `save`.
        reading: The other keywords of `load`, such as `mean` or `columns`.

    >>> qk.save("in.txt", [0.25, 0.75, -1.25])
    >>> convert_files("in.txt", "in.bin", qk.Affine("uint8", 0.5, 3))
    ['in.bin']
    >>> qk.load("in.bin", "uint8")
    array([4, 5, 1], dtype=uint8)
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    wanted = describe(to)
    described = describe(
        None, wanted.parameters, like=like, tensor=tensor, side="input", shape=shape, runtime=runtime
    )
    converter = Converter.between(
        describe(source),
        described,
        wanted.type_name,
        ReadOptions(**reading),
        layout=layout,
        cast=cast,
        saturate=saturate,
    )
    outputs = converter.plan_outputs(paths, WriteOptions(output, out_format, float_format, name=name), like)
    if (folder := output_folder(output, len(paths))) is not None:
        folder.mkdir(parents=True, exist_ok=True)
    for path, each in zip(paths, outputs, strict=True):
        converter.convert(path, each)
    return [each.path for each in outputs]
