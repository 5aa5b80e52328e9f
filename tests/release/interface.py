"""Describes quantkit's interface as plain data, and says what a later one has lost.

`record.py` describes the release with these functions, and the tests describe today's code with them.
"""

import enum
import inspect
import re

import numpy as np

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_PROTOCOLS = ("__call__", "__enter__", "__exit__")


def signature_of(function):
    """Each parameter as "name KIND" or "name KIND default"."""
    return [
        f"{each.name} {each.kind.name}" + ("" if each.default is each.empty else f" {each.default!r}")
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]


def signature_breaks(released, current):
    """Why a call that suits the `released` signature might fail, or mean something else, with `current`."""
    old, new = ([[*each.split(" ", 2), None][:3] for each in side] for side in (released, current))
    places = {name: place for place, (name, _, _) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if name not in places:
            yield f"{name} is gone"
            continue
        _, new_kind, new_default = new[places[name]]
        if new_kind != kind and (new_kind != "POSITIONAL_OR_KEYWORD" or kind.startswith("VAR_")):
            yield f"{name} became {new_kind}"
        if kind in _POSITIONAL and places[name] != place:
            yield f"{name} moved"
        if default not in (None, new_default):
            yield f"{name} defaults to {new_default}, not {default}"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR_") and name not in [each[0] for each in old]:
            yield f"{name} is new and has no default"


def members_of(cls):
    """A class's public methods, properties and declared fields, without those that Python gives it."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("quantkit")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    return sorted(name for name in names if not name.startswith("_") or name in _PROTOCOLS)


def state_of(value):
    """A result as JSON. An object becomes {"attributes": ...}, with every public one that is no method."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, dict):
        return {key: state_of(item) for key, item in value.items()}
    if type(value).__module__.startswith("quantkit") and not isinstance(value, enum.Enum):
        attributes = {}
        for name in members_of(type(value)):
            try:
                if not callable(item := getattr(value, name)):
                    attributes[name] = state_of(item)
            except ValueError:  # such as the encoding of a tensor that has none
                continue
        return {"attributes": attributes, "order": getattr(value, "_fields", None)}
    if isinstance(value, list | tuple):
        return [state_of(item) for item in value]
    return value


def state_breaks(released, value, where="it"):
    """Where `value` lacks, or differs from, what `state_of` gave in the release. More is allowed."""
    if isinstance(released, dict) and "attributes" in released:
        if released["order"] and list(getattr(value, "_fields", ())) != list(released["order"]):
            yield f"{where} no longer unpacks as {released['order']}"
        for name, item in released["attributes"].items():
            if hasattr(value, name):
                yield from state_breaks(item, getattr(value, name), f"{where}.{name}")
            else:
                yield f"{where}.{name} is gone"
    elif isinstance(released, dict):
        for key, item in released.items():
            yield from state_breaks(item, value[key], f"{where}[{key!r}]")
    elif isinstance(released, list) and len(released) == len(value):
        for index, (item, now) in enumerate(zip(released, value, strict=True)):
            yield from state_breaks(item, now, f"{where}[{index}]")
    elif released != state_of(value):
        yield f"{where} is {value!r}, not {released!r}"


def keys_of(data, path=""):
    """Each key of a JSON report with the kind of its value, as "layers[].name: str". Null has no kind."""
    if isinstance(data, dict):
        inner = (keys_of(item, f"{path}.{key}") for key, item in data.items())
        return {f"{path}.{key}" for key in data}.union(*inner)
    if isinstance(data, list):
        return {f"{path}: list"}.union(*(keys_of(item, f"{path}[]") for item in data))
    kinds = {bool: "bool", int: "number", float: "number", str: "str"}
    return set() if data is None else {f"{path}: {kinds[type(data)]}"}


def without_new_macros(released, current):
    """The code lines of a C header that the release's had too. Comments and spacing are free to change."""
    known, lines = (
        [line.split() for line in re.sub(r"(?s)/\*.*?\*/", "", text).splitlines()]
        for text in (released, current)
    )
    return [line for line in lines if line and line in known]


def flags_of(help_text):
    """Each flag in a command's --help: whether it takes a value, is required, and its stated default."""
    flags = {}
    for names, value, text in re.findall(
        r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)( [^ \n]+)?(.*(?:\n {3,}.*)*)", help_text, re.MULTILINE
    ):
        text = " ".join(text.split())
        default = re.search(r"\[default: ([^];]*)", text)
        for name in re.split(", | / ", names):
            flags[name] = {
                "takes_value": bool(value),
                "required": "required]" in text,
                "default": default and default[1],
            }
    return flags
