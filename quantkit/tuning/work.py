"""Shares the samples among threads or a cluster, a few at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from threadpoolctl import threadpool_limits

from quantkit.jit.threads import get_num_threads, run_each

Result = TypeVar("Result")
#: Gets the name of a stage, how much of it is done, and how much there is, if that is known.
Progress: TypeAlias = Callable[[str, int, int | None], object]

_SAMPLES_A_TASK = 4
_TASKS_IN_FLIGHT = 16  # on a cluster


class Work:
    """Where `tune` computes, and whom it tells how far it is."""

    def __init__(self, executor: Any = None, progress: Progress | None = None) -> None:
        self._executor = executor
        self.progress: Progress = progress or (lambda *_: None)

    def counted(self, stage: str, items: Iterable[Result]) -> Iterator[Result]:
        for done, item in enumerate(items, 1):
            yield item
            self.progress(stage, done, None)

    def map(
        self,
        stage: str,
        task: Callable[[Any, list[Any]], Result],
        shared: Any,
        samples: Iterable[Any],
        count: int,
    ) -> Iterator[Result]:
        """`task(shared, some samples)` for all the samples, in order. Few tasks are in memory at once."""
        executor, remaining, done = self._executor, iter(samples), 0
        if hasattr(executor, "scatter"):  # Dask would otherwise send the model again with every task
            (shared,) = executor.scatter([shared], broadcast=True, hash=False)
        groups = iter(lambda: list(islice(remaining, _SAMPLES_A_TASK)), [])
        while wave := list(islice(groups, get_num_threads() if executor is None else _TASKS_IN_FLIGHT)):
            if executor is None:
                # Our threads fill the cores already, and BLAS's own would only wait on one another.
                with threadpool_limits(1, "blas"):
                    results = run_each(lambda group: task(shared, group), wave)
                yield from results
            else:
                futures = [executor.submit(task, shared, group) for group in wave]
                yield from (future.result() for future in futures)
            done += sum(map(len, wave))
            self.progress(stage, done, count)
