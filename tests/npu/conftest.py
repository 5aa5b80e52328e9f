import pytest

from tests.openvx_networks import add_network


@pytest.fixture
def add_file(tmp_path):
    (path := tmp_path / "add.nb").write_bytes(add_network())
    return path
