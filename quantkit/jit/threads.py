"""The thread pool. Kernels release the GIL, so plain Python threads run them in parallel."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from quantkit.encodings import as_integer
from quantkit.errors import InvalidValueError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256
# Waking a thread costs about as much as converting this many elements.
ELEMENTS_PER_THREAD = 1 << 19
CACHE_LINE = 64

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_num_threads = min(_cores, MAX_THREADS)


def get_num_threads() -> int:
    """The most threads that one call uses. It starts as the number of usable cores."""
    return _num_threads


def set_num_threads(count: int) -> None:
    """Use at most `count` threads a call. Small arrays always use one. Results never depend on it."""
    global _num_threads
    if not 1 <= as_integer("the thread count", count) <= MAX_THREADS:
        raise InvalidValueError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    _num_threads = int(count)


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="quantkit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def run_each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on every item at once, the first on the calling thread. Results keep their order."""
    others: list[Future[Any]] = []
    submitting = threading.Lock()

    def on_the_pool(index: int) -> Result | None:
        with submitting:
            was_refused = index > len(others)  # yet queued, if the reason was that no thread could start
        return None if was_refused else work(items[index])

    try:
        # The calling thread does what the pool refuses, as it does once Python has begun to shut down.
        with submitting, suppress(RuntimeError):
            for index in range(1, len(items)):
                others.append(_pool().submit(on_the_pool, index))
        own = [work(item) for item in (*items[:1], *items[1 + len(others) :])]
    finally:
        for future in others:
            future.exception()  # nothing may still be writing once the caller has control again
    return own[:1] + [future.result() for future in others] + own[1:]


def map_on_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` on any number of items, each taken by a thread that is free. Results keep their order."""
    numbered, taking = enumerate(items), threading.Lock()
    results: dict[int, Result] = {}

    def take_turns(_: object) -> None:
        nonlocal numbered
        try:
            while True:
                with taking:
                    taken = next(numbered, None)
                if taken is None:
                    return
                results[taken[0]] = work(taken[1])
        except BaseException:
            numbered = enumerate(())  # the others stop too
            raise

    run_each(take_turns, range(_num_threads))
    return [results[index] for index in range(len(results))]


def start_in_background(work: Callable[..., object], *arguments: object) -> None:
    """Offer work that nobody waits for, and that may never be done."""
    with suppress(RuntimeError):  # no thread can start, or Python is shutting down
        _pool().submit(work, *arguments)


def run_ranges(
    work: Callable[[int, int], Result], count: int, per_thread: int = ELEMENTS_PER_THREAD
) -> list[Result]:
    """`work(start, stop)` over `range(count)`, shared out so each thread has `per_thread` or more."""
    threads = min(_num_threads, count // per_thread)
    if threads < 2:
        return [work(0, count)]
    starts = [count * index // threads // CACHE_LINE * CACHE_LINE for index in range(threads)]
    return run_each(lambda bounds: work(*bounds), list(pairwise([*starts, count])))
