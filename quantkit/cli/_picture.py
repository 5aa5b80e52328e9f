"""The file that --plot writes."""

from pathlib import Path
from typing import TYPE_CHECKING

from quantkit.errors import InvalidValueError, import_extra
from quantkit.files import atomic_output
from quantkit.files.names import file_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXTENSIONS = (".png", ".svg", ".pdf")


def check_picture(path: str, inputs: list[str]) -> None:
    """Refuse, before any work, a picture that could not be written or that would replace an input."""
    picture = Path(path)
    if picture.suffix.lower() not in _EXTENSIONS:
        raise InvalidValueError(f"--plot {path}: the name must end in one of {' '.join(_EXTENSIONS)}")
    if not picture.parent.is_dir():
        raise InvalidValueError(f"--plot {path}: there is no folder {picture.parent}")
    if picture.exists() and any(
        Path(file).exists() and picture.samefile(file) for file in map(file_of, inputs)
    ):
        raise InvalidValueError(f"--plot {path} is one of the inputs; give the picture another name")
    import_extra("matplotlib", extra="plots", purpose="--plot")


def save_picture(figure: "Figure", path: str) -> None:
    with atomic_output(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower())
