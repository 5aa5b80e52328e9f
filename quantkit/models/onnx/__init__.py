"""ONNX models, in QDQ or QOperator form. `read` lists their tensors, and `read_graph` what they compute."""

from __future__ import annotations

from typing import TYPE_CHECKING

from quantkit.models.onnx.tensors import read, read_constant

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.graph import Graph
    from quantkit.models.source import Contents

__all__ = ["read", "read_constant", "read_graph"]


def read_graph(contents: Contents, folder: Path | None) -> Graph:
    """The model in TFLite's terms. docs/onnx.md says how it is translated."""
    from quantkit.models.onnx.lowering import lower

    return lower(contents, folder).graph
