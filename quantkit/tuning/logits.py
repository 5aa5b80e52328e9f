"""Where a model's error is measured, and how."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from quantkit.convert import dequantize
from quantkit.errors import InvalidValueError
from quantkit.graph import Graph, Tensor
from quantkit.interpreter import Interpreter
from quantkit.interpreter.workspace import Runner
from quantkit.models.values import encode
from quantkit.tuning.samples import Sample

_SQUASHING = ("SOFTMAX", "LOGISTIC")
_RELABELLING = ("DEQUANTIZE", "QUANTIZE", "RESHAPE", "SQUEEZE", "TRANSPOSE")


def logits_of(graph: Graph) -> tuple[Tensor, ...]:
    """The outputs that depend on the input, each taken before a final softmax or sigmoid. Those come first.

    After a softmax, one confident class would hide every error in the others.
    """
    makers = {tensor.id: node for node in graph.nodes for tensor in node.outputs}
    scores, others = [], []
    for output in graph.outputs:
        maker = makers.get(output.id)
        while maker and maker.operator in _RELABELLING:
            maker = makers.get(maker.input(0).id)
        if maker and maker.operator in (*_SQUASHING, "ARG_MAX"):
            scores.append(maker.input(0))
        elif not output.is_constant:
            others.append(output)
    if not scores + others:
        raise InvalidValueError("no output of the model depends on its input")
    return tuple({tensor.id: tensor for tensor in scores + others}.values())


def real_values(tensor: Tensor, elements: np.ndarray) -> np.ndarray:
    return elements if tensor.encoding is None else dequantize(elements, tensor.encoding)


class Score(NamedTuple):
    """How well a model agrees with the reference."""

    #: Signal to noise, in dB. With several outputs, each one's noise counts relative to its own signal.
    sqnr_db: float
    #: How often the first output's largest value is in the same place. None if it has no classes.
    top1_agreement: float | None


class Errors(NamedTuple):
    """Sums of squares, as (sample, output), and each sample's share of agreeing classes."""

    signal: np.ndarray
    noise: np.ndarray
    agreement: np.ndarray

    @classmethod
    def between(cls, pairs: Iterable[tuple[Sample, Sample]]) -> Errors:
        """From each sample's logits: the reference's, and then the model's."""
        rows = []
        for expected, actual in pairs:
            differences = [a.ravel() - b.ravel() for a, b in zip(expected, actual, strict=True)]
            classes = [
                np.atleast_1d(each[0].squeeze()).reshape(-1, _class_count(expected[0]))
                for each in (expected, actual)
            ]
            agree = (
                np.mean(classes[0].argmax(1) == classes[1].argmax(1)) if classes[0].shape[1] > 1 else np.nan
            )
            rows.append((list(map(energy, expected)), list(map(energy, differences)), agree))
        return cls(*map(np.array, zip(*rows, strict=True)))

    @property
    def relative(self) -> np.ndarray:
        """Each sample's noise, as a share of the mean signal."""
        return relative_noise(self.noise, self.signal.mean(axis=0))

    @property
    def score(self) -> Score:
        agreement = float(self.agreement.mean())
        return Score(decibels(self.relative.mean()), None if math.isnan(agreement) else agreement)


def _class_count(scores: np.ndarray) -> int:
    return np.atleast_1d(scores.squeeze()).shape[-1]


def energy(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def relative_noise(noise: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """The mean over the last axis, which is the outputs, of noise over signal."""
    return (noise / np.maximum(signal, np.finfo(np.float32).tiny)).mean(axis=-1)


def decibels(relative_noise: float) -> float:
    return -10 * math.log10(relative_noise) if relative_noise else math.inf


def measure(interpreter: Interpreter, samples: Iterable[Sample], expected: Iterable[Sample]) -> Errors:
    """The errors of a quantized model at its logits."""
    logits = logits_of(interpreter.graph)
    run = Runner(replace(interpreter.graph, outputs=logits), interpreter.operations)

    def actual(sample: Sample) -> Sequence[np.ndarray]:
        inputs = [encode(*pair, interpreter.runtime) for pair in zip(interpreter.inputs, sample, strict=True)]
        return list(map(real_values, logits, run(inputs)))

    return Errors.between(zip(expected, map(actual, samples), strict=True))
