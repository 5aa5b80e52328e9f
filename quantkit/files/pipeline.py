"""Work on several threads between input and output that must each stay in order."""

import threading
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from quantkit.jit.threads import get_num_threads, run_each

Item = TypeVar("Item")
Result = TypeVar("Result")

# Starting the pool costs more than it saves on one usual tensor, which is all that most commands see.
_ITEMS_ALONE = 12
_MOST_THREADS = 8  # beyond these, reading and writing are the limit, and memory would only grow
_items_done = 0


def useful_threads() -> int:
    return min(get_num_threads(), _MOST_THREADS) if _items_done >= _ITEMS_ALONE else 1


def pipeline(
    items: Iterable[Item], work: Callable[[Item], Result], finish: Callable[[Result], object], most: int
) -> None:
    """`finish(work(item))` for the first `most` items, in turn. Work overlaps the other steps."""
    global _items_done
    numbered, taking, turn = enumerate(islice(items, most)), threading.Lock(), threading.Condition()
    finished, has_failed = 0, False

    def take() -> tuple[int, Item] | None:
        with taking:
            return None if has_failed else next(numbered, None)

    def run(_: int) -> None:
        nonlocal finished, has_failed
        try:
            for index, item in iter(take, None):
                result = work(item)
                with turn:
                    while finished != index and not has_failed:
                        turn.wait()
                    if not has_failed:
                        finish(result)
                        finished += 1
                        turn.notify_all()
        except BaseException:
            has_failed = True
            with turn:
                turn.notify_all()
            raise

    run_each(run, range(min(useful_threads(), most)))
    _items_done += finished
