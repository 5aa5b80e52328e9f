"""New parameters for a TFLite model. They are written over the old ones, so every other byte stays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.models.tflite.flatbuffer import opened

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.graph import Tensor
    from quantkit.models.rewriting import Change
    from quantkit.models.source import Contents


class _Place(NamedTuple):
    """Some bytes of the file. A list that is absent has none."""

    start: int
    size: int


class _Places(NamedTuple):
    scale: _Place
    zero_point: _Place
    codes: _Place


class Rewriter:
    def __init__(self, contents: Contents, folder: Path | None) -> None:
        self._contents = contents
        origin = np.frombuffer(contents, np.uint8).ctypes.data

        def place(view: Any) -> _Place:
            if not isinstance(view, np.ndarray | memoryview) or not view.nbytes:
                return _Place(0, 0)
            return _Place(np.frombuffer(view, np.uint8).ctypes.data - origin, view.nbytes)

        self._places: list[_Places] = []  # the main subgraph's come first, so a tensor's id finds its own
        with opened(contents) as file:
            for graph in file.subgraphs:
                for entry in file.tables(graph.Tensors, graph.TensorsLength()):
                    stored = entry.Quantization()
                    lists = (stored.ScaleAsNumpy(), stored.ZeroPointAsNumpy()) if stored else (None, None)
                    self._places.append(_Places(*map(place, (*lists, file.storage_of(entry)))))
        self._users = Counter(place for places in self._places for place in places if place.size)

    def can_change_parameters(self, tensor: Tensor) -> bool:
        scale, zero_point, _ = self._places[tensor.id]
        if tensor.is_constant:  # a bias, whose zero points stay 0
            return self._users[scale] <= 1
        return self._users[scale] == self._users[zero_point] == 1

    def can_change_codes(self, tensor: Tensor) -> bool:
        return self._users[self._places[tensor.id].codes] == 1

    def written(self, changes: Mapping[int, Change]) -> bytes:
        model = bytearray(self._contents)

        def stored(place: _Place, dtype: Any) -> np.ndarray:
            return np.frombuffer(model, dtype, place.size // np.dtype(dtype).itemsize, place.start)

        for id, change in changes.items():
            places = self._places[id]
            scales = stored(places.scale, "<f4")
            scales[:] = np.resize(change.scale, scales.size)
            stored(places.zero_point, "<i8")[:] = change.zero_point
            if change.codes is not None:
                stored(places.codes, change.codes.dtype)[: change.codes.size] = change.codes.ravel()
        return bytes(model)
