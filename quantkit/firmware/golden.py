"""Each layer's right output as a file, to set beside a board's dumps."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from quantkit.errors import warn
from quantkit.files.output import atomic_output

if TYPE_CHECKING:
    from quantkit.files.names import FilePath
    from quantkit.interpreter import Layer


def save_layers(layers: Iterable[Layer], folder: FilePath) -> list[Path]:
    """Write what `Interpreter.trace` gave into `folder`, which is made if need be, and return the paths.

    A file is named as in 005_CONV_2D.npy. An operator's several outputs are 007_SPLIT_0.npy and so on.

    >>> layers = qk.Interpreter("model.tflite").trace(np.zeros((1, 8, 8, 3), np.int8), raw=True)
    >>> save_layers(layers, "golden")[0].name
    '000_CONV_2D.npy'
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, operator, outputs in layers:
        stem = f"{index:03d}_" + re.sub(r"\W+", "_", operator, flags=re.ASCII)
        for number, array in enumerate(outputs):
            paths.append(folder / (f"{stem}_{number}.npy" if len(outputs) > 1 else f"{stem}.npy"))
            with atomic_output(paths[-1]) as stream:
                np.save(stream, array)
    if others := sorted(set(folder.glob("[0-9][0-9][0-9]*_*.npy")) - set(paths)):
        warn(f"{folder} also holds layers that are not this model's, such as {others[0].name}")
    return paths
