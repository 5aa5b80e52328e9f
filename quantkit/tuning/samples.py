"""A model's samples: read once, checked, and kept on disk so that memory does not grow with them."""

from __future__ import annotations

import hashlib
import os
import tempfile
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from quantkit.arrays import as_numbers, as_reals
from quantkit.calibration.sample_files import files_in
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, QuantkitWarning
from quantkit.files import load
from quantkit.files.formats import find_format
from quantkit.files.opening import suited_to
from quantkit.files.options import IMAGE_OPTIONS, TEXT_OPTIONS, ReadOptions
from quantkit.models import TensorInfo, values
from quantkit.models.element_files import ELEMENT_FORMATS, load_elements

Sample = Sequence[np.ndarray]  # a float32 array for each of a model's inputs, or of its outputs

FEWEST_SAMPLES = 8
_ENOUGH_SAMPLES = 32
_SET_ASIDE = 4  # one in this many


class Spool:
    """A list of samples of one shape, on disk."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self._record = np.dtype([(str(index), np.float32, shape) for index, shape in enumerate(shapes)])
        self._file, self._lock, self._count = tempfile.TemporaryFile(), threading.Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, sample: Sample) -> None:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            self._file.writelines(np.ascontiguousarray(array, np.float32).data for array in sample)
            self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sample]:
        for index in range(self._count):
            with self._lock:
                self._file.seek(index * self._record.itemsize)
                record = np.frombuffer(self._file.read(self._record.itemsize), self._record)
            yield [record[name][0] for name in self._record.names or ()]


def split_samples(samples: Iterator[Sample], inputs: Sequence[TensorInfo]) -> tuple[Spool, Spool]:
    """The samples to fit to, and every fourth, set aside. A repeat could be in both, so it is dropped."""
    shapes = [info.shape or () for info in inputs]
    fitted, set_aside = Spool(shapes), Spool(shapes)
    seen: set[bytes] = set()
    given = constant = 0
    for given, sample in enumerate(samples, 1):
        if not all(np.isfinite(array).all() for array in sample):
            raise InvalidValueError(f"sample {given} has NaN or infinite values")
        digest = hashlib.sha256(b"".join(array.tobytes() for array in sample)).digest()
        if all(array.size > 1 and array.min() == array.max() for array in sample):
            constant += 1
        elif digest not in seen:
            seen.add(digest)
            (fitted if len(seen) % _SET_ASIDE else set_aside).append(sample)
    faults = {"constant": constant, "repeats": given - constant - len(seen)}
    left_out = " and ".join(f"{count} are {fault}" for fault, count in faults.items() if count)
    if len(seen) < FEWEST_SAMPLES:
        found = f"of the {given} given, {left_out}" if left_out else f"got {given}"
        raise InvalidValueError(
            f"tuning needs at least {FEWEST_SAMPLES} different samples, better 100; {found}"
        )
    if left_out:
        _warn(f"of {given} samples, {left_out}; those are left out")
    if len(seen) < _ENOUGH_SAMPLES:
        _warn(f"{len(seen)} samples are few, and what helps on them may not help on others; give about 100")
    return fitted, set_aside


def _warn(*parts: object) -> None:
    warnings.warn(QuantkitWarning(*parts), stacklevel=4)


def read_samples(
    given: Any, inputs: Sequence[TensorInfo], runtime: str, options: ReadOptions
) -> Iterator[Sample]:
    """Each sample in what `tune` was given."""
    if isinstance(given, str | os.PathLike | np.ndarray):
        given = [given]
    if not np.iterable(given):
        raise InvalidTypeError(f"samples are arrays, files or a folder, not {type(given).__name__}")
    is_one_for_each = isinstance(given, tuple | list) and not any(isinstance(x, tuple | list) for x in given)
    unused = set(options.given((*IMAGE_OPTIONS, *TEXT_OPTIONS)))
    for item in [given] if len(inputs) > 1 and is_one_for_each else given:
        parts = item if len(inputs) > 1 else [item]
        if not isinstance(parts, tuple | list) or len(parts) != len(inputs):
            raise InvalidValueError(
                f"the model has {len(inputs)} inputs: give a folder or a stack of samples for each, "
                "or in Python a tuple for each sample"
            )
        each = (
            _arrays(part, info, runtime, options, unused) for part, info in zip(parts, inputs, strict=True)
        )
        for sample in zip_longest(*each):
            if short := [index for index, array in enumerate(sample) if array is None]:
                raise InvalidValueError(f"input {short[0]} has fewer samples than the others")
            yield sample
    if unused:
        kind = "images" if min(unused) in IMAGE_OPTIONS else "text files"
        raise InvalidValueError(Hint(min(unused)), f" is for {kind}, and no sample is one")


def _arrays(
    item: Any, info: TensorInfo, runtime: str, options: ReadOptions, unused: set[str]
) -> Iterator[np.ndarray]:
    """One input's samples. Each option that a file takes is struck from `unused`."""
    if not isinstance(item, str | os.PathLike):
        yield from _unstacked(as_numbers(item), info, runtime)
        return
    for path in files_in(os.fspath(item), options.format):
        format, own = find_format(path, options.format, writing=False).name, suited_to(path, options)
        unused -= set(own.given(unused))
        if format == "npy":
            try:
                yield from _unstacked(
                    np.load(path, mmap_mode="r") if path.endswith(".npy") else load(path), info, runtime
                )
            except InvalidValueError as error:
                raise InvalidValueError(f"{path}: ", error) from None
        elif format in ELEMENT_FORMATS or (
            format == "image" and own.mean is own.std is None and info.dtype == "uint8"
        ):
            yield values.decode(info, load_elements(info, path, runtime, own), runtime).reshape(
                info.shape or ()
            )
        else:
            reals = TensorInfo(info.name, info.shape, "float32")
            yield load_elements(reals, path, runtime, own).reshape(info.shape or ())


def _unstacked(array: np.ndarray, info: TensorInfo, runtime: str) -> Iterator[np.ndarray]:
    """One sample, or several along the first axis."""
    if array.dtype.name == info.dtype and info.quantization != "none":
        _warn(f"{info.dtype} samples are taken as the input's codes; for real values, give floats")
        for each in array if array.ndim > 1 and array.size != info.size else [array]:
            yield values.decode(info, values.fitted(info, each), runtime)
        return
    for each in array if array.ndim > 1 and array[0].size == info.size else [array]:
        yield as_reals(values.fitted(info, each))
