"""What a format offers to those who write new parameters into a model."""

from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple, Protocol

import numpy as np

from quantkit.graph import Tensor
from quantkit.models.source import ModelFile


class Change(NamedTuple):
    """A tensor's new parameters. A bias has a scale for each channel, and may have new codes."""

    scale: np.ndarray
    zero_point: int = 0
    codes: np.ndarray | None = None


class Rewriter(Protocol):
    """Tensors are those that `read_graph` gives for the same file."""

    def can_change_parameters(self, tensor: Tensor) -> bool:
        """Not if the file keeps them where it also keeps another tensor's."""

    def can_change_codes(self, tensor: Tensor) -> bool:
        """The same for a constant's elements."""

    def written(self, changes: Mapping[int, Change]) -> bytes:
        """The model with these changes, by tensor id, and no others."""


def rewriter(file: ModelFile) -> Rewriter:
    return import_module(f"{file.reader.__name__}.writing").Rewriter(file.contents, file.folder)
