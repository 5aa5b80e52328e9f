"""Where each of several inputs goes in an output folder."""

import os
from dataclasses import replace
from pathlib import Path

from quantkit.cli._files import OutputOptions
from quantkit.errors import InvalidValueError
from quantkit.files.formats import FORMATS, find_format, format_of
from quantkit.files.names import file_of, plain_name


def output_folder(writing: OutputOptions, input_count: int) -> Path | None:
    """The folder that -o names, which need not exist yet; None if it names a file."""
    path = Path(writing.path)
    if writing.path != "-" and (writing.path.endswith(("/", os.sep)) or path.is_dir()):
        return path
    if input_count == 1:
        return None
    if writing.path == "-" or path.exists() or format_of(path):
        raise InvalidValueError(f"{input_count} inputs need a folder for their results: give -o FOLDER/")
    return path


def outputs_in(folder: Path, files: list[str], writing: OutputOptions) -> list[OutputOptions]:
    """Each input's name with the output format's extension. Clashes and missing inputs are refused now."""
    asked = writing.out_format or "raw"
    extensions = find_format(folder, asked, writing=True).extensions
    extension = f".{asked}" if f".{asked}" in extensions and asked not in FORMATS else extensions[0]
    sources: dict[Path, str] = {}
    for file in files:
        if file == "-":
            raise InvalidValueError("standard input has no name for its result in a folder; give -o FILE")
        Path(file_of(file)).stat()
        result = folder / (_stem(file) + extension)
        if result in sources:
            raise InvalidValueError(f"{sources[result]} and {file} would both become {result}; rename one")
        sources[result] = file
    return [replace(writing, output=str(result)) for result in sources]


def _stem(file: str) -> str:
    name, format = plain_name(file), format_of(file)
    extensions = format.extensions if format else ()
    return next((name[: -len(end)] for end in extensions if name.lower().endswith(end)), name)
