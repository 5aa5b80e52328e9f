"""JIT policy, and the step from a Numba function to self-contained object code."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

from quantkit.errors import QuantkitError
from quantkit.jit.entry import add_entries, call_compiled, call_emitted

# No fast-math. No reference counts or division guards: they defeat vectorising and need Numba's
# run-time library, which a process that only loads stored code does not have.
_POLICY = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

INTEGER = types.int64
REAL = types.float64


def reads(dtype: str) -> Any:
    """A buffer argument that the kernel sees as a read-only 1-D array."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=True)


def writes(dtype: str) -> Any:
    """A buffer argument that the kernel sees as a writable 1-D array."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C")


class Emitted(NamedTuple):
    """In place of a kernel's function: `emit(code, *arguments)` writes its IR, in `control.py`'s terms.

    That skips Numba's type inference and first round of LLVM, which are most of the time to compile.
    """

    emit: Callable[..., None]


class Kernel(NamedTuple):
    """A Python function for Numba to compile. It allocates nothing, raises nothing and returns an int.

    Each argument is `reads(...)`, `writes(...)`, `INTEGER` or `REAL`. A `types.Tuple` of those
    arrives as one tuple, and is passed by the caller as separate arguments.
    """

    function: Callable[..., int] | Emitted
    arguments: tuple[Any, ...]


def inlined(function: Callable[..., Any]) -> Any:
    """Decorates a function that kernels call."""
    return numba.njit(forceinline=True, **_POLICY)(function)


def outlined(function: Callable[..., Any]) -> Any:
    """Decorates a large or rarely reached function that kernels call."""
    return numba.njit(**_POLICY)(function)


def _module_with_entries(kernel: Kernel, symbol: str) -> Any:
    entries = cpu_target.target_context.create_module(symbol)
    if isinstance(kernel.function, Emitted):
        body = partial(call_emitted, cpu_target.target_context, kernel.function.emit, kernel.arguments)
        add_entries(entries, body, kernel.arguments, symbol)
        return llvm.parse_assembly(str(entries))
    signature = INTEGER(*kernel.arguments)
    compiled = numba.njit(signature, **_POLICY)(kernel.function).overloads[signature.args]
    add_entries(entries, partial(call_compiled, compiled), signature.args, symbol)
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(entries)))
    return module


def optimized_module(kernel: Kernel, symbol: str) -> tuple[Any, Any]:
    """The LLVM module that exports only the two entries, and the machine that it was optimized for."""
    if numba.config.DISABLE_JIT:
        raise QuantkitError("quantkit cannot compile its kernels while NUMBA_DISABLE_JIT is set")
    module = _module_with_entries(kernel, symbol)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith((symbol, "llvm.")):
            value.linkage = "internal"

    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return module, machine


def compile_to_object(kernel: Kernel, symbol: str) -> bytes:
    """Object code in which `symbol` is a CPython function that runs the kernel."""
    module, machine = optimized_module(kernel, symbol)
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    if from_numba := [name for name in needed if name.lower().startswith(("numba", "nrt"))]:
        raise AssertionError(f"kernel {symbol} cannot be stored: it refers to Numba's {from_numba}")
    return machine.emit_object(module)
