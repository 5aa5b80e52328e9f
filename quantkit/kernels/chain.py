"""Runs a list of kernels on several threads, with no Python between them. `jit.steps` makes the list.

Each step comes in parts. A thread tries its own part first, which keeps its rows in its cache, and then any
that nobody has begun, so a thread that is late or never comes holds up no one. Counters only grow: in run
`n`, a part is taken once its counter is `n`, and a step is done once its counter is `n` times its parts.
"""

from typing import Any

from numba.core import cgutils

from quantkit.jit.compiler import INTEGER, Emitted, Kernel, reads, writes
from quantkit.jit.control import Buffer, Code, Index, loop
from quantkit.jit.entry import DIRECT_ENTRY
from quantkit.jit.steps import COUNTER_STRIDE
from quantkit.jit.target import let_others_run, pause

_SPINS_BEFORE_YIELDING = 2000
_FAILURES = 1  # the word beside the first counter


def _read(counter: Buffer) -> Index:
    return Index(counter.builder, counter.builder.load_atomic(counter.pointer(1), "acquire", 8))


def _change(counter: Buffer, operation: str, value: Any) -> Index:
    """Applies "add" or "max" atomically, and gives what was there before."""
    return Index(counter.builder, counter.builder.atomic_rmw(operation, counter.pointer(1), value, "acq_rel"))


def _count(counter: Buffer) -> None:
    _change(counter, "add", cgutils.intp_t(1))


def _fails(address: Index, words: Index) -> Any:
    """Calls a kernel's direct entry."""
    builder = address.builder
    result = cgutils.alloca_once(builder, cgutils.intp_t, zfill=True)
    function = builder.inttoptr(address.value, DIRECT_ENTRY.as_pointer())
    error = builder.call(function, [builder.inttoptr(words.value, DIRECT_ENTRY.args[0]), result])
    return builder.or_(
        cgutils.is_not_null(builder, error), cgutils.is_not_null(builder, builder.load(result))
    )


def _wait(code: Code, counter: Buffer, target: Index) -> None:
    spins = code.counter()
    with code.repeat_while(lambda: _read(counter) < target):
        spins.add(1)
        with code.either(spins < _SPINS_BEFORE_YIELDING) as (briefly, for_long):
            with briefly:
                pause(code.builder)
            with for_long:
                let_others_run(code.builder)  # the thread that we wait for may need this core


def walk() -> Kernel:
    """For each step, `table` has the kernel's address, the number of parts, and each part's arguments."""

    def emit(code: Code, thread: Index, run: Index, table: Buffer, counters: Buffer) -> None:
        at, first_counter = code.counter(), code.counter()
        with code.repeat_while(lambda: at < table.size):
            address, parts, done = table[at], table[at + 1], counters + first_counter
            with code.when(thread < parts), loop(thread, thread + parts) as turn:
                part = code.select(turn < parts, turn, turn - parts)
                taken = done + (part + 1) * COUNTER_STRIDE
                with code.when(_read(taken) < run), code.when(_change(taken, "max", run.value) < run):
                    with code.when(_fails(address, table[at + 2 + part])):
                        _count(counters + _FAILURES)
                    _count(done)
            _wait(code, done, run * parts)
            at.add(parts + 2)
            first_counter.add((parts + 1) * COUNTER_STRIDE)
        with code.when(table.size > 0):
            code.leave(_read(counters + _FAILURES))

    return Kernel(Emitted(emit), (INTEGER, INTEGER, reads("int64"), writes("int64")))
