"""The names of a classifier's outputs."""

from quantkit.errors import FileFormatError
from quantkit.files.names import FilePath
from quantkit.files.source import read_text


def read_labels(path: FilePath) -> list[str]:
    """The names in a labels file: line N, counting from 0, names index N.

    Args:
        path: A text file in UTF-8, UTF-16 or a common Windows code page.

    >>> from pathlib import Path
    >>> _ = Path("labels.txt").write_text("silence\\nyes\\nno\\n")
    >>> read_labels("labels.txt")
    ['silence', 'yes', 'no']
    """
    text = read_text(path).rstrip()
    if not text:
        raise FileFormatError(f"{path}: the labels file is empty")
    return [line.strip() for line in text.split("\n")]
