"""The release's Python names and signatures. Additions pass; removals, renames and new defaults fail."""

import importlib
import inspect
import subprocess
import sys

import pytest

import quantkit as qk
from tests.release.cases import recorded
from tests.release.interface import members_of, signature_breaks, signature_of

NAMES = recorded("names")


@pytest.mark.parametrize("name", NAMES)
def test_a_released_name_is_used_as_before(name):
    path, attribute = name.split(":")
    module = qk.plots if path == "quantkit.plots" else importlib.import_module(path)
    value, released = getattr(module, attribute), NAMES[name]
    assert attribute in module.__all__
    if "signature" in released:
        assert not list(signature_breaks(released["signature"], signature_of(value)))
    if "bases" in released:
        assert set(released["bases"]) <= {base.__name__ for base in value.__mro__}
    for member, number in released.get("values", {}).items():
        assert value[member] == number
    for member, signature in released.get("members", {}).items():
        assert member in members_of(value)
        if signature is None:
            assert not inspect.isfunction(getattr(value, member, None)), f"{member} became a method"
        else:
            assert not list(signature_breaks(signature, signature_of(getattr(value, member)))), member


def test_the_runtimes_keep_their_names():
    released = "vnn nbg-benchmark ovxlib vx-delegate tflite xnnpack onnx torch acl"
    assert set(released.split()) <= set(qk.RUNTIMES)


@pytest.mark.parametrize("first", ["", "qk.compare, qk.calibrate"], ids=["modules first", "names first"])
def test_no_module_hides_a_function_of_its_name(first):
    # Importing a submodule sets it on its package, over any function of that name.
    program = f"""
import importlib, importlib.util, inspect
import quantkit as qk
{first}
for name in qk.__all__:
    if importlib.util.find_spec("quantkit." + name):
        importlib.import_module("quantkit." + name)
from quantkit import Comparison, calibrate, compare
assert all(map(inspect.isfunction, [qk.compare, compare, qk.calibrate, calibrate]))
assert not [name for name in qk.__all__ if inspect.ismodule(getattr(qk, name))]
from quantkit import files, layout, npu, plots, scalar
assert qk.layout is layout and qk.plots is plots and qk.scalar is scalar
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("current", "is_break"),
    [
        (lambda a, b=1, *, c=2: 0, False),
        (lambda a, b=1, d=0, *, e=0, c=2: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, *, c=2: 0, True),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=3: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, /, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_the_guard_tells_an_addition_from_a_break(current, is_break):
    released = signature_of(lambda a, b=1, *, c=2: 0)
    assert any(signature_breaks(released, signature_of(current))) == is_break
