"""Lifetimes: whatever order objects are closed or collected in, the driver sees a safe one.

A `Handle` is released when its Python object has let go of it and so has every handle that depends on it.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, NoReturn, Self

from quantkit_openvx.errors import StatusError, UsageError

if TYPE_CHECKING:
    from quantkit_openvx._api import Api

# One call at a time, so that nothing is released under a thread that is using it. Reentrant, because the
# garbage collector may release a handle at any point.
_lock = threading.RLock()
_driver_process: int | None = None


def _in_forked_child() -> bool:
    return _driver_process not in (None, os.getpid())


@contextmanager
def exclusive() -> Iterator[None]:
    """Hold the driver for a series of calls."""
    if _in_forked_child():
        raise UsageError("the OpenVX driver does not survive a fork; start processes with the 'spawn' method")
    with _lock:
        yield


class Handle:
    """A vx_reference, with a count of who still needs it."""

    def __init__(self, value: int, release: Any) -> None:
        global _driver_process
        _driver_process = os.getpid()
        self.value = value
        #: Memory that the driver points into for as long as the reference lives.
        self.buffer: bytes | None = None
        #: A temporary file that it reads for as long.
        self.file: IO[bytes] | None = None
        self._release = release
        self._holders = 1
        self._held: dict[Hashable, Handle] = {}

    def hold(self, other: Handle, *, slot: Hashable = None) -> None:
        """Keep `other` alive until this handle is released, or another takes its `slot`."""
        other._holders += 1
        replaced = self._held.get(slot or other)
        self._held[slot or other] = other
        if replaced:
            replaced.drop()

    def drop(self) -> None:
        if _in_forked_child():
            return
        with _lock:
            self._holders -= 1
            if self._holders:
                return
            with suppress(StatusError):  # nothing can be done about it, and a finalizer cannot raise
                self._release(ctypes.byref(ctypes.c_void_p(self.value)))
            self.buffer = None
            if self.file:
                self.file.close()
            while self._held:
                self._held.popitem()[1].drop()


class Reference:
    """An OpenVX object. It is released by `close`, a `with` block, closing its owner, or being collected."""

    def __init__(self, api: Api, value: int, kind: str, owner: Reference | None) -> None:
        self._api = api
        self._handle = Handle(value, getattr(api, f"vxRelease{kind}"))
        self._finalizer = weakref.finalize(self, self._handle.drop)
        self._finalizer.atexit = False  # other threads and exit handlers may still be using it
        self._owner = owner
        self._owned: weakref.WeakSet[Reference] = weakref.WeakSet()
        if owner:
            self._handle.hold(owner._handle)
            owner._owned.add(self)

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> None:
        """Close this object and all that were made from it. A graph that uses one of them still runs."""
        if _in_forked_child():
            return
        with _lock:
            for owned in list(self._owned):
                owned.close()
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"an OpenVX {type(self).__name__} cannot be copied or pickled")

    @contextmanager
    def _using(self) -> Iterator[int]:
        """The C handle, safe from other threads until the block ends."""
        with exclusive():
            if self.closed:
                raise UsageError(f"this {type(self).__name__} is closed")
            yield self._handle.value

    def _argument(self, other: object, expected: type[Reference]) -> int:
        """The C handle of an object that is passed to this one."""
        if not isinstance(other, expected):
            raise UsageError(f"expected an OpenVX {expected.__name__}, not {type(other).__name__}")
        with other._using() as value:
            if other._root() is not self._root():
                raise UsageError(f"this {type(other).__name__} belongs to another context")
            return value

    def _root(self) -> Reference:
        return self._owner._root() if self._owner else self


def context_handle(context: object) -> Any:
    """`with context_handle(context) as value`, for the constructors of the objects in a context."""
    if not isinstance(context, Reference) or context._owner:
        raise UsageError(f"expected an OpenVX Context, not {type(context).__name__}")
    return context._using()
