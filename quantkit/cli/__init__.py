"""The `quantkit` command: how it starts, and how each kind of failure ends it."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from quantkit.cli._console import flush_output, note, report_error, warn
from quantkit.errors import QuantkitError, QuantkitNote, QuantkitWarning

_FAILED = 2
_TRACEBACK_VARIABLE = "QUANTKIT_TRACEBACK"


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command, and exit with its status. Without `arguments`, the process is the command's own."""
    if arguments is not None:
        sys.exit(_run(list(arguments)))
    _prepare_process()
    status = _run(sys.argv[1:])
    gc.freeze()  # or Python would search every module for cycles on its way out
    sys.exit(status)


def _prepare_process() -> None:
    # Start-up is most of a typical run. Imports make no garbage, and OpenBLAS's threads get no work.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            # Unwinding, as Ctrl-C does, removes unfinished output.
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))


def _run(arguments: list[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", QuantkitWarning)
            warnings.showwarning = _show_warning
            try:
                from quantkit.cli._app import dispatch

                return dispatch(arguments)
            finally:
                flush_output()
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        if os.environ.get(_TRACEBACK_VARIABLE):
            raise
        report_error(_explanation(error))
        return _FAILED


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    (note if isinstance(message, QuantkitNote) else warn)(message)


def _explanation(error: Exception) -> str:
    if isinstance(error, QuantkitError):
        return error.for_command()
    if isinstance(error, OSError):
        place = "" if error.filename is None else f"{error.filename}: "
        return f"{place}{error.strerror or error}"
    if isinstance(error, MemoryError):
        return f"out of memory: {error}" if str(error) else "out of memory"
    cause = str(error).strip().partition("\n")[0]
    return (
        f"unexpected {type(error).__name__}: {cause}\n"
        f"This is a fault in quantkit. Set {_TRACEBACK_VARIABLE}=1 to see where."
    )
