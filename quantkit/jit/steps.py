"""Kernels bound to their buffers, and the two ways to run them: once, or again and again as a `Program`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from quantkit.jit.cache import direct_address, load_kernel
from quantkit.jit.threads import CACHE_LINE, get_num_threads, run_each, start_in_background

# A thread of a program spins between steps, so it is worth one for far less work than a sleeping thread is.
_WAKING_COST = 16
#: Each counter of a program has a cache line of its own, so that threads do not slow each other.
COUNTER_STRIDE = CACHE_LINE // 8


class Scratch(NamedTuple):
    """Stands for an argument: a buffer of this many bytes, which each thread has to itself."""

    size: int


class Call(NamedTuple):
    """A kernel that is called as `kernel(start, stop, *arguments)`, and returns 0.

    It does the units of work from `start` to `stop`, of `size` in all, so threads can share them.
    """

    #: The name and variant, as `load_kernel` takes them.
    kernel: tuple[Any, ...]
    size: int
    #: Contiguous arrays, bytes, numbers and `Scratch`.
    arguments: tuple[Any, ...]
    #: About how many units take three microseconds. No thread is given fewer.
    grain: int

    def bounds(self, threads: int, grains: int = 1) -> list[tuple[int, int]]:
        parts = max(1, min(threads, self.size // max(1, self.grain * grains)))
        return list(pairwise(self.size * part // parts for part in range(parts + 1)))


#: A Python function holds the GIL, and stops a program's other threads.
Step: TypeAlias = Call | Callable[[], object]


def aligned_empty(size: int, boundary: int = CACHE_LINE) -> np.ndarray:
    """Bytes that start on a cache line, or on another `boundary`."""
    room = np.empty(size + boundary, np.uint8)
    return room[-room.ctypes.data % boundary :][:size]


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A contiguous copy that starts on a cache line."""
    copy = aligned_empty(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_steps(steps: Iterable[Step]) -> None:
    """Run each step in turn."""
    for step in steps:
        if not isinstance(step, Call):
            step()
        elif step.size:
            bounds = step.bounds(get_num_threads(), _WAKING_COST)
            if any(run_each(partial(_run_part, step), bounds)):
                raise AssertionError(f"kernel {step.kernel[0]} refused its arguments")


def _run_part(call: Call, bounds: tuple[int, int]) -> int:
    arguments = (aligned_empty(each.size) if isinstance(each, Scratch) else each for each in call.arguments)
    return load_kernel(*call.kernel)(*bounds, *arguments)


class Program:
    """Steps made ready to run many times, by one caller at a time. Drop it if a run is interrupted.

    Consecutive kernels run without returning to Python, and threads pass from one to the next by
    spinning. A layer of a small model takes less time than it takes to wake a thread.
    """

    def __init__(self, steps: Sequence[Step], threads: int) -> None:
        calls = [step for step in steps if isinstance(step, Call)]
        sizes = [each.size for call in calls for each in call.arguments if isinstance(each, Scratch)]
        scratch = [aligned_empty(max(sizes, default=0)) for _ in range(threads)]
        self._stages: list[Callable[[], object]] = []
        for are_calls, group in groupby(steps, lambda step: isinstance(step, Call)):
            members: list[Any] = list(group)
            self._stages += [_Chain(members, scratch)] if are_calls else members

    def __call__(self) -> None:
        for stage in self._stages:
            stage()


# Callers on several threads already fill the cores, so a chain asks for help only when it runs alone.
_running: set[_Chain] = set()


class _Chain:
    """Consecutive kernels, as the table of addresses that `kernels.chain` walks."""

    def __init__(self, calls: Sequence[Call], scratch: Sequence[np.ndarray]) -> None:
        self._alive: list[object] = [calls, scratch]  # the table holds only addresses
        calls = [call for call in calls if call.size]
        table, counters = [], 0
        shares = [call.bounds(len(scratch)) for call in calls]
        for call, bounds in zip(calls, shares, strict=True):
            table += [direct_address(*call.kernel), len(bounds)]
            for (start, stop), own in zip(bounds, scratch, strict=False):
                arguments = [
                    own[: each.size] if isinstance(each, Scratch) else each for each in call.arguments
                ]
                words = np.array(
                    [start, stop, *(word for each in arguments for word in _words(each))], np.int64
                )
                self._alive.append(words)
                table.append(words.ctypes.data)
            counters += 1 + len(bounds)
        shared_work = sum(call.size // max(1, call.grain) for call in calls if call.size >= 2 * call.grain)
        self._threads = max(map(len, shares), default=1) if shared_work >= 2 * _WAKING_COST else 1
        self._arguments = (
            np.array(table, np.int64).tobytes(),
            aligned_copy(np.zeros(counters * COUNTER_STRIDE, np.int64)).data,
        )
        self._kernel, self._runs = load_kernel("chain.walk"), 0

    def _walk(self, thread: int, run: int) -> int:
        return self._kernel(thread, run, *self._arguments)

    def __call__(self) -> None:
        self._runs += 1
        try:
            _running.add(self)
            for thread in range(1, self._threads if len(_running) == 1 else 1):
                start_in_background(self._walk, thread, self._runs)  # one that comes late finds nothing to do
            if self._walk(0, self._runs):
                raise AssertionError("a kernel refused its arguments")
        finally:
            _running.discard(self)


def _words(argument: Any) -> tuple[int, ...]:
    """An argument as a kernel's direct entry reads it."""
    if isinstance(argument, int | np.integer):
        return (int(argument),)
    if isinstance(argument, float):
        return (int(np.float64(argument).view(np.int64)),)
    buffer = argument if isinstance(argument, np.ndarray) else np.frombuffer(argument, np.uint8)
    assert buffer.flags.c_contiguous
    return buffer.ctypes.data, buffer.nbytes
