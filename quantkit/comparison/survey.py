"""The statistics and the largest values of a tensor file, from one pass in bounded memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantkit.comparison.ranking import Ranking
from quantkit.comparison.summary import Summarizer, TensorSummary
from quantkit.element_types import widened_type
from quantkit.encodings import Encoding
from quantkit.errors import Hint, InvalidValueError
from quantkit.files.conversion import Watcher, unwatched
from quantkit.files.dump import Dump
from quantkit.files.writer import WriteOptions


class Survey(NamedTuple):
    """What `survey` found. The type is that of the stored elements."""

    shape: tuple[int, ...]
    dtype: str
    summary: TensorSummary | None
    #: See `Ranking.rows`.
    top: list[dict[str, object]]


def survey(
    dump: Dump,
    *,
    top: int | None = None,
    stats: bool = True,
    labels: Sequence[str] | None = None,
    output: WriteOptions | None = None,
    watch: Watcher = unwatched,
) -> Survey:
    """Summarize and rank a file's values.

    Args:
        dump: The open file.
        top: How many of the largest values to find.
        stats: Whether to make the summary.
        labels: A name for each index.
        output: Where to write the values on the way.
        watch: What passes the blocks on, as a progress bar does.

    >>> from quantkit.files import describe, open_reader
    >>> qk.save("scores.bin", np.array([3, 9, 5], np.uint8))
    >>> with open_reader("scores.bin") as reader:
    ...     found = survey(Dump(reader, describe(qk.Affine("uint8", 0.5, 3))), top=1)
    >>> found.summary.maximum, found.top
    (3.0, [{'index': 1, 'value': 3.0}])
    """
    stored = dump.stored
    if top is not None and dump.raw and stored != dump.shown:
        raise InvalidValueError(
            f"the bits of {stored.dtype} do not rank as its values do; leave out ", Hint("raw", True)
        )
    ranking = Ranking(top or 0)
    with Summarizer(stored, dump.conversion.arithmetic.decoding_runtime) as summarizer:

        def take(codes: np.ndarray, encoding: Encoding, shown: np.ndarray) -> None:
            if stats:
                summarizer.add(codes, encoding)
            if top is not None:
                ranking.add(shown.astype(widened_type(shown.dtype), copy=False))

        dump.observer = take
        if output is None:
            dump.scan(watch)
        else:
            dump.write(output, watch)
        summary = summarizer.result() if stats else None
    assert dump.conversion.shape is not None
    return Survey(
        dump.conversion.shape, stored.dtype.name, summary, [] if top is None else ranking.rows(labels)
    )
