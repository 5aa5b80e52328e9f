"""The release's flags and JSON keys. There may be more of either, but never fewer."""

import json
import shlex
import shutil

import pytest

from tests.openvx_networks import needs_driver
from tests.release.cases import COMMANDS, DRIVER_REPORTS, REPORTS, STORED, recorded
from tests.release.interface import flags_of, keys_of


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
def test_a_report_has_the_released_keys(cli, line, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "inputs", tmp_path / "inputs"))
    released, result = recorded("reports")[line], cli(*shlex.split(line), "--json")
    assert result.status == released["status"], result.err
    assert not set(released["keys"]) - keys_of(json.loads(result.out))
