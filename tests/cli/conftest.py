import pytest

from tests.command_lines import Shell


@pytest.fixture
def shell(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(cli)
