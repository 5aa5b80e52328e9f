"""Printing. Reports go to stdout; notes, warnings, errors and progress go to stderr.

Nothing here interprets markup, and everything escapes control characters, so a name from a model, a
label or a file name can be passed as it is. A `Hint`, or a `Message` that has some, is spelled with flags.
"""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from quantkit.errors import Message

_PROGRESS_DELAY = 0.5  # seconds; quicker work shows none
_PROGRESS_INTERVAL = 0.1
_BAR_WIDTH = 24
_ERASE_LINE = "\r\x1b[K"

_progress_is_shown = False


def plain(text: object) -> str:
    """`text` on one line, with anything that a terminal would act on spelled as an escape."""
    return "".join(
        character if character.isprintable() or character in "\xa0\u3000" else ascii(character)[1:-1]
        for character in (text.for_command() if isinstance(text, Message) else str(text))
    )


def say(line: str | Message = "") -> None:
    """Print one line of a report."""
    _write(sys.stdout, plain(line) + "\n")


def note(*parts: object) -> None:
    """Tell the user something that is not part of the data."""
    _tell("note", Message(*parts))


def warn(*parts: object) -> None:
    """Tell the user that the result may not be what they want."""
    _tell("warning", Message(*parts))


def report_error(*parts: object) -> None:
    """Print an error. A command raises instead, unless it carries on after the failure."""
    _tell("error", Message(*parts))


def table_lines(
    header: Sequence[str] | None, rows: Iterable[Sequence[object]], *, align: str = ""
) -> list[str]:
    """Aligned columns, never cut short. `align` has "<" or ">" for each; the default is "<"."""
    lines = [[plain("" if cell is None else cell) for cell in row] for row in [header, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align.ljust(len(widths), "<"), widths, strict=False)]
    return ["  ".join(map(format, line, formats)).rstrip() for line in lines]


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]], *, align: str = "") -> None:
    """Print `table_lines`."""
    for line in table_lines(header, rows, align=align):
        say(line)


def json_text(report: object) -> str:
    """Strict JSON. NumPy values become plain ones, and NaN and infinities become null."""
    import json

    return json.dumps(_jsonable(report), indent=2, allow_nan=False)


def print_json(report: object) -> None:
    """Print `json_text`."""
    _write(sys.stdout, json_text(report) + "\n")


@contextlib.contextmanager
def progress(label: str, total: float | None, *, clock: bool = False) -> Iterator[Callable[[float], None]]:
    """Give a function that adds to the work done, shown as a share of `total` on a terminal only.

    Where one step may take minutes, `clock` shows the time running on between steps.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    start = time.monotonic()
    due = start + _PROGRESS_DELAY if on_terminal else math.inf
    done, has_drawn = 0.0, False

    def draw() -> None:
        global _progress_is_shown
        nonlocal due, has_drawn
        if (now := time.monotonic()) >= due:
            due = now + _PROGRESS_INTERVAL
            line = f"{_gauge(done, total)} {plain(label)}" + f", {now - start:.0f} s" * clock
            # A line that wraps could not be erased.
            _write(sys.stderr, line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1])
            _progress_is_shown = has_drawn = True

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        if not clock:
            draw()

    try:
        with _repeating(draw) if clock and on_terminal else contextlib.nullcontext():
            yield advance
    finally:
        if has_drawn:
            _write(sys.stderr, "")  # which erases the line first


@contextlib.contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    import threading

    def repeat() -> None:
        while not stop.wait(2 * _PROGRESS_INTERVAL):
            action()

    stop, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def flush_output() -> None:
    """Write what standard output still holds, so that a failure is reported as any other."""
    _write(sys.stdout, "")


def _gauge(done: float, total: float | None) -> str:
    if not total:
        return f"{done:,.0f}"
    share = min(done / total, 1)
    return f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}"


def _tell(kind: str, message: Message) -> None:
    lines = "\n".join(map(plain, message.for_command().split("\n")))
    _write(sys.stderr, f"{kind}: {lines}\n")


def _write(stream: TextIO | None, text: str) -> None:
    global _progress_is_shown
    if _progress_is_shown:
        _progress_is_shown = False
        _write(sys.stderr, _ERASE_LINE)
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())  # or Python would fail again on its way out
        # A reader that has left, or lost notes, change neither the command's files nor its status.
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, "standard output") from None


def _jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
