import pytest

from quantkit.files.text import blocks as text_blocks
from quantkit.files.text import commented


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes under a name, and returns the path."""

    def save(content, name="a.txt", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def block_size(monkeypatch):
    """Makes the readers cut their text this often."""

    def use(size):
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", size)
        monkeypatch.setattr(commented, "BLOCK_CHARACTERS", size)

    return use
