import pytest

import quantkit as qk


@pytest.fixture
def read(tmp_path):
    """Reads a model from its contents. The name matters only where they have no signature."""

    def read(contents, name="net.nb", **options):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return qk.read_model(tmp_path / name, **options)

    return read
