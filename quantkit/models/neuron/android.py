"""Android's system properties, through which the delegate learns about its device."""

import ctypes
import os

from quantkit.errors import InvalidTypeError

_PROPERTY_SIZE = 92  # PROP_VALUE_MAX


def system_property(name: str) -> str:
    """The Android system property called `name`. It is empty if unset, and on any other system.

    >>> system_property("no.such.property")
    ''
    """
    if not isinstance(name, str):
        raise InvalidTypeError(f"a property's name is text, not {name!r}")
    get = getattr(ctypes.CDLL(None), "__system_property_get", None) if os.name == "posix" else None
    if get is None:
        return ""
    value = ctypes.create_string_buffer(_PROPERTY_SIZE)
    get(name.encode(), value)
    return value.value.decode(errors="replace")
