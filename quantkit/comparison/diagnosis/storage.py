"""Faults in which the right bytes are read as the wrong type."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from quantkit.comparison.diagnosis.case import Case, Hypothesis, Residual, nearer
from quantkit.comparison.pair import Side
from quantkit.element_types import INTEGER_TYPES, SMALL_INTEGER_TYPES, SMALL_TYPES, code_range, element_type

# Wider arrays are often just containers, as Python's lists and text become.
_NARROW_TYPES = (*SMALL_INTEGER_TYPES, "uint8", "int8", "uint16", "int16")


def wrapped(codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Whole numbers as C narrows them to an integer type."""
    low, high = code_range(dtype)
    return (codes - low) % (high - low + 1) + low


def _holds(dtype: np.dtype, codes: np.ndarray) -> bool:
    """Whether these are codes of the type, give or take one of noise."""
    low, high = code_range(dtype)
    return bool(low - 1 <= np.rint(codes.min()) and np.rint(codes.max()) <= high + 1)


def _types_of(case: Case, side: Side) -> list[np.dtype]:
    """The type of a side's codes or, where nothing declares one, the narrowest that could be it."""
    if not case.pair.in_codes:
        return []
    codes = case.at(side, case.sample)
    for declared in (side.stored_type, case.pair.code_type):
        if declared is not None and declared.name in _NARROW_TYPES and _holds(declared, codes):
            return [declared]
    fitting = [np.dtype(name) for name in INTEGER_TYPES if _holds(np.dtype(name), codes)]
    return [dtype for dtype in fitting if dtype.itemsize == fitting[0].itemsize]


def signedness(case: Case) -> Iterator[Hypothesis]:
    """int8 against uint8, and the wider pairs: the same bytes misread, or the same values stored as each."""
    # A dump of misread bytes is whole codes beyond the range. Other real values there just saturate.
    is_dump = {side.name: side.clipped and case.is_on_grid(side) for side in (case.expected, case.actual)}

    def codes(side: Side, indices: np.ndarray) -> np.ndarray:
        return (case.unlimited if is_dump[side.name] else case.at)(side, indices)

    def misread(source: Side, victim: Side, own: np.dtype, other: np.dtype, at: np.ndarray) -> np.ndarray:
        right, found = case.at(source, at), codes(victim, at)
        return nearer(found - wrapped(right, other), wrapped(found, own) - right)

    def converted(source: Side, victim: Side, half: int, at: np.ndarray) -> np.ndarray:
        return (codes(victim, at) - case.at(source, at)) % (2 * half) - half

    for source, victim in case.both_ways():
        if victim is case.expected and not is_dump[victim.name]:
            return  # the first way round has covered it
        found = codes(victim, case.sample)
        for own in _types_of(case, source):
            kind = element_type(own)
            other, half = element_type(f"u{own}" if kind.is_signed else own.name[1:]).dtype, kind.sign_bit
            types = {f"{source.name}_type": own.name, f"{victim.name}_type": other.name}
            if _holds(other, found):
                yield Hypothesis(
                    "signedness",
                    victim,
                    partial(misread, source, victim, own, other),
                    f"the bytes agree, but they are {own} in {source.name} "
                    f"and were read as {other} in {victim.name}",
                    f"read both as the type that the model declares, {own} or {other}",
                    types,
                    unlimited=True,
                )
            if _holds(other, found) or _holds(own, found):
                yield Hypothesis(
                    "signedness",
                    victim,
                    partial(converted, source, victim, half),
                    f"{source.name} is stored as {own} and {victim.name} as {other}, "
                    f"whose codes are {half} apart",
                    f"use one type for both: to convert, flip the top bit (XOR {half:#x}) "
                    f"and move the zero point by {half}",
                    types,
                    unlimited=True,
                )


def byte_order(case: Case) -> Iterator[Hypothesis]:
    """Big-endian against little-endian."""

    def swapped_codes(dtype: np.dtype, indices: np.ndarray) -> np.ndarray:
        e, a = case.at(case.expected, indices), case.at(case.actual, indices)
        swapped_e, swapped_a = (codes.astype(np.int64).astype(dtype).byteswap() for codes in (e, a))
        return nearer(swapped_a - e, swapped_e - a)

    def swapped_floats(dtype: np.dtype, source: Side, victim: Side, indices: np.ndarray) -> np.ndarray:
        restored = victim.given[indices].astype(dtype).view(f"u{dtype.itemsize}").byteswap().view(dtype)
        return np.clip(case.positions(restored, indices), *case.limits(source)) - case.at(source, indices)

    def hypothesis(dtype: np.dtype, predicted: Side, residual: Residual, where: str) -> Hypothesis:
        detail = f"the {dtype.itemsize} bytes of each {dtype} are in reverse order in {where}"
        fix = f"write little-endian elements, or swap them: numpy.fromfile(FILE, '{dtype}').byteswap()"
        return Hypothesis("byte-order", predicted, residual, detail, fix, {"dtype": dtype.name})

    for dtype in dict.fromkeys(_types_of(case, case.expected) + _types_of(case, case.actual)):
        if dtype.itemsize > 1:
            yield hypothesis(dtype, case.actual, partial(swapped_codes, dtype), "one of the two")
    for source, victim in case.both_ways():
        if victim.is_real:
            dtype = victim.given.dtype
            yield hypothesis(dtype, source, partial(swapped_floats, dtype, source, victim), victim.name)


def nibble_order(case: Case) -> Iterator[Hypothesis]:
    """Packed codes with the first of each byte in its high bits, where ONNX and LiteRT have it in the low."""
    pair, expected, actual = case.pair, case.expected, case.actual

    def swapped_codes(per_byte: int, indices: np.ndarray) -> np.ndarray:
        partners = indices ^ (per_byte - 1)
        is_there = partners < pair.count  # in the last byte, the partner may be mere filling
        moved = case.at(expected, np.where(is_there, partners, indices))
        return np.where(is_there, case.at(actual, indices) - moved, np.nan)

    def swapped_halves(indices: np.ndarray) -> np.ndarray:
        right, found = (case.at(side, indices) % 256 for side in (expected, actual))
        return found - (right % 16 * 16 + right // 16)

    residuals: list[tuple[int, Residual]] = []
    names = {side.stored_type.name for side in pair.sides} | {getattr(pair.code_type, "name", "")}
    for bits in {SMALL_TYPES[name].bits for name in names & SMALL_TYPES.keys()} & {2, 4}:
        residuals.append((bits, partial(swapped_codes, 8 // bits)))
    if not residuals and any(dtype.itemsize == 1 for dtype in _types_of(case, actual)):
        residuals.append((4, swapped_halves))  # packed files that were compared as bytes
    for bits, residual in residuals:
        what = "two 4-bit halves of each byte are swapped" if bits == 4 else "codes of each byte are reversed"
        yield Hypothesis(
            "nibble-order",
            actual,
            residual,
            f"the {what} in one of the two",
            "put the first code of each byte in its lowest bits, as ONNX and LiteRT do",
            {"bits": bits},
        )


def int16_as_int8(case: Case) -> Iterator[Hypothesis]:
    """nbg-benchmark's affine int16 decoder, which takes each byte of the buffer for an int8 code."""

    def buffer_bytes(source: Side, victim: Side, indices: np.ndarray) -> np.ndarray:
        words = case.at(source, indices // 2)
        return byte_residual(np.where(indices % 2, words // 256, words), victim, indices)

    def low_bytes(source: Side, victim: Side, indices: np.ndarray) -> np.ndarray:
        return byte_residual(case.at(source, indices), victim, indices)

    def byte_residual(predicted: np.ndarray, victim: Side, indices: np.ndarray) -> np.ndarray:
        return wrapped(case.at(victim, indices) - predicted, np.dtype(np.int8))

    for source, victim in case.both_ways():
        is_16_bit = any(dtype.itemsize == 2 for dtype in _types_of(case, source))
        if not (is_16_bit and _holds(np.dtype(np.int8), case.at(victim, case.sample))):
            continue
        fix = "read the buffer as int16: it has two bytes an element"
        if victim.size in (source.size, 2 * source.size):
            detail = f"{victim.name} is the bytes of {source.name}'s int16 buffer, each read as an int8 code"
            yield Hypothesis(
                "int16-as-int8",
                victim,
                partial(buffer_bytes, source, victim),
                detail + (", as nbg-benchmark reads affine int16" if victim.size == source.size else ""),
                fix,
            )
        if victim.size == source.size:
            detail = f"{victim.name} has only the low byte of each int16 code"
            yield Hypothesis("int16-as-int8", victim, partial(low_bytes, source, victim), detail, fix, bits=1)
