"""Softmax along rows. The exponentials come from a table, by each code's distance below its row's maximum."""

from collections.abc import Callable

from llvmlite import ir

from quantkit.element_types import code_range
from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Buffer, Index, Variable, loop
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES
from quantkit.kernels.tensor.loops import (
    as_index,
    covering,
    scalar_loop,
    spread,
    widths,
    written_out,
)

#: From a row's sum and the kernel's constants, a function from exponentials to codes not yet limited.
_Normaliser = Callable[[Lanes, Buffer], Callable[[Lanes], Lanes]]


def _row_maximum(row: Buffer, length: Index) -> Index:
    found = Variable(row.load(1))
    for count in widths(length, (16, 1)):
        best = Variable(row.load(count))
        with covering(length, count) as at:
            best.set(best.get().at_least((row + at).load(count)))
        lanes = best.get()
        while lanes.count > 1:
            lanes = Lanes.at_least(*lanes.split(lanes.count // 2))
        found.set(lanes)
    return as_index(found.get())


def _softmax(
    source: str, target: str, entry: str, term: Callable[[Lanes], Lanes], normaliser: _Normaliser
) -> Kernel:
    """A unit of work is one row. `term` gives what an exponential, of type `entry`, adds to its row's sum."""
    low, high = code_range(target)

    def body(
        start: Index,
        stop: Index,
        length: Index,
        table: Buffer,
        constants: Buffer,
        exponentials: Buffer,
        x: Buffer,
        out: Buffer,
    ) -> None:
        with loop(start, stop) as row:
            codes = x + row * length
            largest, total = _row_maximum(codes, length), Variable(term(table.load(1).like(0)))
            with scalar_loop(length * 0, length) as at:
                exponential = (table + (largest - as_index((codes + at).load(1)))).load(1)
                (exponentials + at).store(exponential)
                total.set(total.get() + term(exponential))
            normalised = normaliser(total.get(), constants)
            for count in widths(length, (REGISTER_BYTES // 4, 1)):
                with covering(length, count) as at:
                    result = normalised((exponentials + at).load(count))
                    (out + row * length + at).store(result.at_least(low).at_most(high).astype(target))

    return written_out(
        body, INTEGER, reads(entry), reads(entry), writes(entry), reads(source), writes(target)
    )


def _product(a: Lanes, b: Lanes) -> Lanes:
    """Of two fixed-point numbers in int64 lanes, dropping 31 fraction bits with ties going up."""
    return (a * b + (1 << 30)) >> 31


def _bit_length(value: Lanes) -> Lanes:
    zeros = value.call("llvm.ctlz.v1i64", value.value.type, value.value, ir.IntType(1)(0))
    return 64 - Lanes(value.builder, zeros, "int64")


def fixed_point(source: str, target: str) -> Kernel:
    """gemmlowp's, for 8-bit inputs. `ops.softmax.SoftmaxPlan.reference` explains the steps."""
    low, high = code_range(target)

    def normaliser(total: Lanes, _: Buffer) -> Callable[[Lanes], Lanes]:
        bits = _bit_length(total)
        half = ((total << (62 - bits)) >> 31).at_most(2**31 - 1)  # the sum, shifted into [0.5, 1)
        estimate = _product(half, half.like(-1010580540)) + 1515870810
        for _step in range(3):
            estimate = estimate + (_product(estimate, (1 << 29) - _product(half, estimate)) << 2)
        reciprocal = (estimate << 1).at_most(2**31 - 1).astype("uint32")
        shift = (bits + (11 - (high - low).bit_length()) - 1).at_most(31).astype("uint32")

        def normalised(exponential: Lanes) -> Lanes:
            factors = (
                each.astype("uint64")
                for each in (exponential.view("uint32"), spread(reciprocal, exponential.count))
            )
            share = _product(*factors).astype("uint32")
            return (((share >> spread(shift, share.count)) + 1) >> 1).view("int32") + low

        return normalised

    return _softmax(
        source, target, "int32", lambda each: (each.view("uint32").astype("int64") + 2048) >> 12, normaliser
    )


def interpolated() -> Kernel:
    """TFLite's for int16. The constants are its table of 1 / (1 + x)."""

    def normaliser(total: Lanes, table: Buffer) -> Callable[[Lanes], Lanes]:
        bits = _bit_length(total)
        fraction = ((((total << (62 - bits)) >> 44) + 1 >> 1) - (1 << 16)).at_least(0).at_most(65535)
        base, following = ((table + as_index(fraction >> 7) + step).load(1) for step in (0, 1))
        reciprocal = base + (((following - base) * (fraction & 127).astype("int32") + 64) >> 7)
        shift = (bits - 2).at_most(31).astype("int32")
        return lambda each: ((each * spread(reciprocal, each.count) >> spread(shift, each.count)) + 1) >> 1

    return _softmax("int16", "int16", "int32", lambda each: each.astype("int64"), normaliser)


def floating_point(source: str, target: str) -> Kernel:
    """LiteRT's optimized one. The constants are the output's scale and zero point."""

    def normaliser(total: Lanes, constants: Buffer) -> Callable[[Lanes], Lanes]:
        reciprocal, zero_point = 1 / (total * constants.load(1)), (constants + 1).load(1).astype("int32")

        def normalised(exponential: Lanes) -> Lanes:
            steps = (exponential * spread(reciprocal, exponential.count)).at_most(2.0**20)
            # The float32 just below a half makes truncation round exactly, with ties going up.
            half = 0.5 if target == "uint8" else 0.5 - 2.0**-25
            return (steps + half).astype("int32") + spread(zero_point, steps.count)

        return normalised

    return _softmax(source, target, "float32", lambda each: each, normaliser)
