"""Kernels as stored machine code, which later processes load without importing Numba."""

import contextlib
import ctypes
import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quantkit.folders import cache_folder
from quantkit.jit import sources

_CODEGEN_VARIABLES = ("NUMBA_BOUNDSCHECK", "NUMBA_CPU_FEATURES", "NUMBA_CPU_NAME", "NUMBA_ENABLE_AVX")
_DIGEST_SIZE = hashlib.sha256().digest_size
_METH_FASTCALL = 0x80
_LONGEST_WAIT = 30  # seconds; the process that holds a lock may have been suspended

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in the middle of a compilation would inherit LLVM's locks, held for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Loaded(NamedTuple):
    function: Callable[..., int]
    definition: _MethodDefinition  # Python keeps only a pointer to it
    direct_address: int


_loaded: dict[tuple[object, ...], _Loaded] = {}


def load_kernel(name: str, *variant: object) -> Callable[..., int]:
    """The kernel that the factory `name`, as in "text.scan.scan", returns for `variant`.

    The parts of `variant` must be hashable and have a `repr` that identifies them. The result takes
    contiguous buffers and numbers, releases the GIL while it runs, and returns an int.
    """
    key = (name, *variant)
    if key not in _loaded:
        with _lock:
            if key not in _loaded:
                _loaded[key] = _load(name, variant)
    return _loaded[key].function


def direct_address(name: str, *variant: object) -> int:
    """Where other machine code calls that kernel. `entry.DIRECT_ENTRY` is the function's type."""
    load_kernel(name, *variant)
    return _loaded[name, *variant].direct_address


def _load(name: str, variant: tuple[object, ...]) -> _Loaded:
    factory = name.rsplit(".", 1)[1]
    identity = hashlib.sha256(repr((name, variant)).encode() + _toolchain() + sources.AT_IMPORT)
    symbol = f"{factory}_{identity.hexdigest()[:32]}"
    folder = _private_folder()
    code = _read(folder / symbol) if folder else None
    if code is None:
        _announce_compilation()
        with _turn_to_compile(folder / symbol if folder else None):
            code = _read(folder / symbol) if folder else None  # from a process that had its turn first
            if code is None:
                code = _compile(name, variant, symbol, folder)

    engine = _engine()
    engine.add_object_file(_llvm().ObjectFileRef.from_data(code))
    engine.finalize_object()
    definition = _MethodDefinition(factory.encode(), engine.get_function_address(symbol), _METH_FASTCALL)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function = new_function(ctypes.byref(definition), None, None)
    return _Loaded(function, definition, engine.get_function_address(f"{symbol}_direct"))


def _compile(name: str, variant: tuple[object, ...], symbol: str, folder: Path | None) -> bytes:
    from quantkit.jit.compiler import compile_to_object

    module, factory = f"quantkit.kernels.{name}".rsplit(".", 1)
    code = compile_to_object(getattr(import_module(module), factory)(*variant), symbol)
    # After an upgrade beneath a running process, the code may be a mix of old and new source.
    if folder and sources.digest() == sources.AT_IMPORT:
        _write(folder / symbol, code)
    return code


@contextlib.contextmanager
def _turn_to_compile(stored: Path | None) -> Iterator[None]:
    """Waits while another process compiles the same kernel. The system frees the lock if that one dies."""
    with contextlib.ExitStack() as stack:
        # With no lock, as on Windows or after too long a wait, the kernel is merely compiled twice.
        if stored is not None:
            with contextlib.suppress(ImportError, OSError):
                import fcntl

                lock = stack.enter_context(stored.with_suffix(".lock").open("w"))
                stack.callback(_remove, stored.with_suffix(".lock"))
                deadline = time.monotonic() + _LONGEST_WAIT
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.02)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _llvm() -> Any:
    # Slow to import, and not needed by those who only prepare an operator.
    return import_module("llvmlite.binding")


@cache
def _engine() -> Any:
    llvm = _llvm()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@cache
def _toolchain() -> bytes:
    """Everything but our source that decides the machine code."""
    llvm, numba = _llvm(), find_spec("numba")
    assert numba and numba.origin
    machine = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    settings = [os.environ.get(variable) for variable in _CODEGEN_VARIABLES]
    # Numba's version is read from its file, since importing it is the cost that this cache avoids.
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes()
    return repr((machine, settings, llvm.llvm_version_info, np.__version__)).encode() + numba_version


def _private_folder() -> Path | None:
    """The kernels' folder, unless it cannot be made or someone else could plant code in it."""
    folder = cache_folder() / "kernels"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    shared = hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022)
    return None if shared else folder


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """The stored code, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_SIZE:]
    return code if stored[:_DIGEST_SIZE] == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    draft = path.with_suffix(f".{os.getpid()}")
    # A full or read-only cache costs later processes time, and is no reason to fail this one.
    with contextlib.suppress(OSError):
        try:
            draft.write_bytes(_checksum(path, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@cache
def _announce_compilation() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("quantkit: compiling kernels for this CPU; later runs reuse them", file=sys.stderr)
