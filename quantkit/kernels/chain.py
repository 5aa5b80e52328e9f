"""Runs a list of kernels on several threads, with no Python between them. `jit.steps` makes the list.

Each step comes in parts. A thread tries its own part first, which keeps its rows in its cache, and then any
that nobody has begun, so a thread that is late or never comes holds up no one. Counters only grow: in run
`n`, a part is taken once its counter is `n`, and a step is done once its counter is `n` times its parts.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.entry import DIRECT_ENTRY
from quantkit.jit.steps import COUNTER_STRIDE
from quantkit.jit.target import let_others_run, pause

_SPINS_BEFORE_YIELDING = 2000
_FAILURES = 1  # the word beside the first counter


def _atomic(operation: str) -> Any:
    """An intrinsic that applies `operation` to `counters[at]`, and gives what was there before."""

    @intrinsic
    def apply(_: Any, counters: Any, at: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.gep(
                context.make_array(counters)(context, builder, arguments[0]).data, [arguments[1]]
            )
            if operation == "load":
                return builder.load_atomic(pointer, "acquire", 8)
            return builder.atomic_rmw(operation, pointer, arguments[2], "acq_rel")

        return INTEGER(counters, INTEGER, INTEGER), emit

    return apply


_load, _raise_to, _add = _atomic("load"), _atomic("max"), _atomic("add")


@intrinsic
def _fails(_: Any, address: Any, words: Any) -> Any:
    """Calls a kernel's direct entry."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.IntType(64), zfill=True)
        function = builder.inttoptr(arguments[0], DIRECT_ENTRY.as_pointer())
        error = builder.call(function, [builder.inttoptr(arguments[1], DIRECT_ENTRY.args[0]), result])
        return builder.or_(
            cgutils.is_not_null(builder, error), cgutils.is_not_null(builder, builder.load(result))
        )

    return types.boolean(INTEGER, INTEGER), emit


@intrinsic
def _pause(_: Any) -> Any:
    return types.void(), lambda context, builder, signature, arguments: pause(builder)


@intrinsic
def _let_others_run(_: Any) -> Any:
    return types.void(), lambda context, builder, signature, arguments: let_others_run(builder)


def walk() -> Kernel:
    """For each step, `table` has the kernel's address, the number of parts, and each part's arguments."""

    def loop(thread: int, run: int, table: Any, counters: Any) -> int:
        at, done = 0, 0
        while at < table.size:
            address, parts = table[at], table[at + 1]
            for turn in range(parts if thread < parts else 0):
                part = thread + turn - (parts if thread + turn >= parts else 0)
                taken = done + (1 + part) * COUNTER_STRIDE
                if _load(counters, taken, 0) < run and _raise_to(counters, taken, run) < run:
                    if _fails(address, table[at + 2 + part]):
                        _add(counters, _FAILURES, 1)
                    _add(counters, done, 1)
            spins = 0
            while _load(counters, done, 0) < run * parts:
                spins += 1
                if spins < _SPINS_BEFORE_YIELDING:
                    _pause()
                else:
                    _let_others_run()  # the thread that we wait for may need this core
            at, done = at + 2 + parts, done + (1 + parts) * COUNTER_STRIDE
        return _load(counters, _FAILURES, 0) if table.size else 0

    return Kernel(loop, (INTEGER, INTEGER, reads("int64"), writes("int64")))
