"""Better parameters for a model that is already quantized. docs/tune.md has the method."""

from __future__ import annotations

import warnings
from typing import Any

from quantkit.errors import Hint, InvalidValueError, QuantkitWarning
from quantkit.files.options import ReadOptions
from quantkit.interpreter import Interpreter, unverified
from quantkit.models import ModelSource, open_model
from quantkit.models.problems import overflowing_biases
from quantkit.tuning.groups import IS_AN_INPUT
from quantkit.tuning.logits import logits_of
from quantkit.tuning.report import Tuning
from quantkit.tuning.samples import read_samples, split_samples
from quantkit.tuning.tuner import Tuner
from quantkit.tuning.work import Progress, Work

__all__ = ["Tuning", "tune"]

_MOST_CLIPPED_INPUT, _HOPELESSLY_CLIPPED = 0.02, 0.5


def tune(
    model: ModelSource,
    samples: Any,
    reference: ModelSource | None = None,
    *,
    runtime: str | None = None,
    tune_ends: bool = False,
    rank_only: bool = False,
    executor: Any = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Tuning:
    """Rank a quantized model's tensors by the harm that they do, and choose better ranges and biases.

    Args:
        model: A quantized .tflite, or an .onnx in QDQ form: its path or its bytes.
        samples: Real values for the input: an array that stacks them, a folder, or any iterable of arrays and
            files. For several inputs, each sample is a tuple. Every fourth is set aside to judge each step.
        reference: The float model that it was converted from. Without it, the reference is the model's own
            weights, dequantized.
        runtime: The arithmetic to tune for, as for `Interpreter`.
        tune_ends: Also change the inputs' and outputs' parameters, which firmware has built in.
        rank_only: Stop after the ranking.
        executor: A Dask `Client` or a `concurrent.futures` executor, to share the float runs.
        progress: Called with the name of a stage, how much of it is done, and how much there is or None.
        reading: How to read files, as for `load`: `mean`, `std`, `bgr` and the rest.

    >>> samples = np.random.default_rng(0).normal(0, 0.1, (64, 8, 8, 3))
    >>> report = qk.tune("model.tflite", samples)
    >>> report.after.sqnr_db > report.before.sqnr_db + 1
    True
    >>> report.save("tuned.tflite")
    """
    interpreter, work = Interpreter(model, runtime), Work(executor, progress)
    if not rank_only and any(
        (node.label or "").startswith(("QLinear", "QGemm")) for node in interpreter.graph.nodes
    ):
        raise InvalidValueError(
            "only ONNX models in QDQ form can be rewritten; quantize it again in that form"
        )
    given = None if reference is None else open_model(reference)
    logits = logits_of(interpreter.graph)
    measured = [each for each in interpreter.operations if each.node.optional_input(0) not in logits]
    for message in (*overflowing_biases(interpreter.graph), *unverified(measured)):
        warnings.warn(message, QuantkitWarning, stacklevel=2)
    read = read_samples(samples, interpreter.inputs, interpreter.runtime, ReadOptions(**reading))
    fitted, set_aside = split_samples(work.counted("reading samples", read), interpreter.inputs)
    tuner = Tuner(interpreter, given, fitted, set_aside, tune_ends, work)
    if tuner.unpaired:
        message = (
            f"{len(tuner.unpaired)} tensors have no counterpart in the reference, and are left as they are"
        )
        warnings.warn(
            f"{message}; the first is {tuner.unpaired[0].tensors[0].name!r}", QuantkitWarning, stacklevel=2
        )
    ranking = tuple(tuner.ranking())
    if clipped := [
        row.clipped for row in ranking if row.fixed == IS_AN_INPUT and row.clipped > _MOST_CLIPPED_INPUT
    ]:
        message = f"{max(clipped):.0%} of the values are beyond the input's range; check the samples' scaling"
        advice = ", which for images is set by ", Hint("mean"), " and ", Hint("std")
        if max(clipped) > _HOPELESSLY_CLIPPED and not (rank_only or tune_ends):
            raise InvalidValueError(message, *advice)
        warnings.warn(QuantkitWarning(message, *advice), stacklevel=2)
    chosen, steps = (tuner.original, []) if rank_only else tuner.search()
    name = given and str(given.path or "the float model")
    return Tuning(ranking, tuple(steps), name, tuner, chosen)
