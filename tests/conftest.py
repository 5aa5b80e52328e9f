from pathlib import Path
from types import SimpleNamespace

import pytest

import quantkit as qk


@pytest.fixture
def shared():
    """The reference material beside the checkout, which the project may read but not hold."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "networks").is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = qk.get_num_threads()
    yield
    qk.set_num_threads(count)


@pytest.fixture
def cli(capfd):
    """Runs the command in this process. The result has `status`, `out` and `err`."""
    from quantkit.cli import main

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
