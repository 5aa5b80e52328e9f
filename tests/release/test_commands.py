"""The release's flags, JSON keys and data output. There may be more flags and keys, but never fewer."""

import json
import shlex
import shutil

import pytest

from tests.openvx_networks import needs_driver
from tests.release.cases import COMMANDS, DRIVER_REPORTS, OUTPUTS, REPORTS, STORED, recorded
from tests.release.interface import flags_of, keys_of, without_new_macros


@pytest.fixture
def among_the_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "inputs", tmp_path / "inputs"))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_are_as_released(cli, command):
    released, current = recorded("flags")[command], flags_of(cli(*command.split(), "--help").out)
    assert released.keys() <= current.keys()
    for flag, before in released.items():
        assert current[flag]["takes_value"] == before["takes_value"], flag
        assert before["default"] in (None, current[flag]["default"]), flag
    for flag, now in current.items():
        assert not now["required"] or released[flag]["required"]


@pytest.mark.parametrize("line", REPORTS + [pytest.param(x, marks=needs_driver) for x in DRIVER_REPORTS])
def test_a_report_has_the_released_keys(cli, line, among_the_inputs):
    released, result = recorded("reports")[line], cli(*shlex.split(line), "--json")
    assert result.status == released["status"], result.err
    assert not set(released["keys"]) - keys_of(json.loads(result.out))


@pytest.mark.parametrize("line", OUTPUTS)
def test_a_command_prints_the_released_data(cli, line, among_the_inputs):
    before, result = recorded("outputs")[line], cli(*shlex.split(line))
    assert result.status == 0, result.err
    now = result.out
    if "#define" in before:
        before, now = (without_new_macros(before, text) for text in (before, now))
    assert now == before
