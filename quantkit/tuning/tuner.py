"""The search: each step proposes new parameters, and the samples set aside say whether to keep them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.interpreter import Interpreter
from quantkit.models import ModelFile, read_graph
from quantkit.models.rewriting import rewriter
from quantkit.tuning.biases import corrected
from quantkit.tuning.draft import Draft
from quantkit.tuning.groups import Group, find_groups
from quantkit.tuning.harm import TensorHarm, harms
from quantkit.tuning.logits import Errors, measure
from quantkit.tuning.profile import observe
from quantkit.tuning.ranges import Limits, calibrated, is_symmetric, rescaled
from quantkit.tuning.reference import Reference
from quantkit.tuning.samples import Spool
from quantkit.tuning.work import Work

_SAMPLES_TO_PAIR, _SAMPLES_TO_RANK, _SAMPLES_TO_REFINE = 2, 16, 36
_REFINED_TENSORS = 4
_REFINING_FACTORS = 2 ** (np.arange(-3, 2) / 4)
# An average is rounded a second time, so its input often gains from a much narrower range.
_FACTORS_BEFORE_AN_AVERAGE = 2 ** (np.arange(-14, 3) / 10)
_LEAST_REFINING_GAIN = 1.1  # less may be chance


class Candidate(NamedTuple):
    """A written model, and its errors on the samples set aside."""

    draft: Draft
    model: bytes
    errors: Errors


class Step(NamedTuple):
    """Something that was tried, and the SQNR that it gave on the samples set aside."""

    name: str
    sqnr_db: float
    kept: bool


class Tuner:
    """A model with its reference and its samples."""

    def __init__(
        self,
        interpreter: Interpreter,
        given: ModelFile | None,
        fitted: Spool,
        set_aside: Spool,
        tune_ends: bool,
        work: Work,
    ) -> None:
        self.interpreter, self.fitted, self.set_aside, self.work = interpreter, fitted, set_aside, work
        self._reference = Reference(interpreter.file, given, list(islice(fitted, _SAMPLES_TO_PAIR)))
        self._rewriter = rewriter(interpreter.file)
        graph, known = read_graph(interpreter.file), self._reference.counterparts
        groups = find_groups(graph, self._rewriter, tune_ends=tune_ends)
        self.groups = [group for group in groups if all(source.id in known for source in group.sources)]
        self.unpaired = [group for group in groups if group not in self.groups]
        if not self.groups:
            raise InvalidValueError(
                "the model has no quantized activation; tuning is for models that are already quantized"
            )
        self.limits = Limits(graph, groups, interpreter.runtime)
        self.profiles, _ = observe(self._reference, self.groups, fitted, work)
        _, self._expected = observe(self._reference, [], set_aside, work)
        self.original = self.tried(Draft(graph))
        trials = [(group, group.encoding) for group in self.groups]
        noises = harms("ranking tensors", self._reference, trials, fitted, _SAMPLES_TO_RANK, work)
        self._noises = dict(zip(self.groups, noises.whole.tolist(), strict=True))

    def ranking(self) -> list[TensorHarm]:
        """The most harmful first."""
        return [
            TensorHarm.of(group, self._noises[group], [self.profiles[source.id] for source in group.sources])
            for group in sorted(self.groups, key=self._noises.__getitem__, reverse=True)
        ]

    def tried(self, draft: Draft) -> Candidate:
        """What is measured is the file as written, so a fault in writing cannot pass for a gain."""
        file, changes = self.interpreter.file, dict(draft.changes())
        model = self._rewriter.written(changes) if changes or file.format == "onnx" else bytes(file.contents)
        written = Interpreter(file._replace(contents=model), self.interpreter.runtime)
        return Candidate(draft, model, measure(written, self.set_aside, self._expected))

    def search(self) -> tuple[Candidate, list[Step]]:
        """The best model found, which may be the original, and the steps that were tried."""
        best, steps = self.original, []

        def attempt(name: str, draft: Draft) -> bool:
            nonlocal best
            candidate = self.tried(draft)
            helps = bool(candidate.errors.relative.mean() < best.errors.relative.mean())
            steps.append(Step(name, candidate.errors.score.sqnr_db, helps))
            best = candidate if helps else best
            return helps

        wanted = {
            group: calibrated(group, self.profiles, is_symmetric(self.groups, group.encoding.dtype))
            for group in self.groups
            if not group.fixed
        }
        if wanted:
            attempt("new ranges", self.limits.draft(wanted))
        # A narrower range moves the means, so it is judged together with the biases that make up for that.
        refined = dict(self._refined(wanted))
        if not refined or not attempt(
            "ranges refined by harm, with corrected biases",
            self._corrected(self.limits.draft(wanted | refined)),
        ):
            attempt("corrected biases", self._corrected(best.draft))
        if not _is_clearly_better(best.errors, self.original.errors):
            return self.original, [step._replace(kept=False) for step in steps]
        return best, steps

    def _refined(self, wanted: Mapping[Group, Affine]) -> Iterator[tuple[Group, Affine]]:
        """A tensor's own error is not its harm, so the most harmful ones try a few ranges at the logits."""
        chosen = sorted(wanted, key=lambda group: (bool(group.averages), self._noises[group]), reverse=True)
        for group in chosen[:_REFINED_TENSORS]:
            factors = _FACTORS_BEFORE_AN_AVERAGE if group.averages else _REFINING_FACTORS
            trials = [(group, rescaled(wanted[group], factor)) for factor in factors]
            noise = harms(
                "refining ranges", self._reference, trials, self.fitted, _SAMPLES_TO_REFINE, self.work
            )
            # Each range reshuffles the rounding, so a single low point may be luck.
            smooth = np.convolve(np.pad(noise.varying, 1, "edge"), [1, 2, 1], "valid")
            # Samples to come may go further than these, so take the widest range that is about as good.
            as_good = smooth <= smooth.min() * _LEAST_REFINING_GAIN
            if not as_good[factors == 1].item():
                yield trials[np.flatnonzero(as_good)[-1]]

    def _corrected(self, draft: Draft) -> Draft:
        return corrected(
            draft, self.profiles, self.fitted, self._rewriter, self.interpreter.runtime, self.work
        )


def _is_clearly_better(after: Errors, before: Errors) -> bool:
    """Any change reshuffles the rounding noise, so the samples must gain by more than their own scatter."""
    tiny = np.finfo(np.float32).tiny
    gains = np.log(before.relative + tiny) - np.log(after.relative + tiny)
    return bool(gains.mean() > gains.std(ddof=1) / np.sqrt(gains.size))
