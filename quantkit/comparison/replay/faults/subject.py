"""What a fault is, and the operator that faults are put into."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from quantkit.chips import CHIPS
from quantkit.graph import Node
from quantkit.ops.plan import Plan

#: An output is seen as a table, with a row a pixel and a column a channel. This picks some of its rows.
Rows: TypeAlias = np.ndarray | slice
AnyPlan = TypeVar("AnyPlan")

EVERY_ROW = slice(None)
# A fault's price, in bits of evidence: the less common it is, or the more forms it has, the more likely
# it is that one of them fits by chance.
COMMON, PLAUSIBLE, RARE, FITTED = 3, 8, 14, 22
ELEMENTWISE = ("ADD", "SUB", "MUL")
_PROBED_CODES = 4096
_CODES_A_CHANNEL = 8


class Fault(NamedTuple):
    """One way to get an operator wrong."""

    kind: str
    #: The end of the sentence "Operator 5 (CONV_2D) ...".
    detail: str
    fix: str
    price: float
    #: The codes that the operator gives with this fault, for some rows.
    predict: Callable[[Rows], np.ndarray]
    parameters: Mapping[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Subject:
    """An operator, the inputs that the board gave it, and its right output."""

    node: Node
    plan: Plan
    inputs: Sequence[np.ndarray]
    expected: np.ndarray
    #: The board's output, flat, and shorter if the dump was cut short. None if it was not dumped.
    dump: np.ndarray | None = None
    #: Gives the plan for a changed node, under the same runtime.
    prepare: Callable[[Node], Plan] | None = None
    #: The plans that other runtimes have for this operator.
    other_plans: Mapping[str, Plan] = field(default_factory=dict)
    #: Which of `inputs` are the model's own, as the user gave them and not as the board dumped them.
    given_inputs: Sequence[int] = ()

    def as_rows(self, output: np.ndarray) -> np.ndarray:
        return output.reshape(-1, self.expected.shape[-1] if self.expected.ndim else 1)

    @cached_property
    def board(self) -> np.ndarray:
        """The dump as rows. Whatever it lacks is taken to be right."""
        assert self.dump is not None
        return self.as_rows(np.concatenate([self.dump, self.expected.reshape(-1)[self.dump.size :]]))

    @cached_property
    def known(self) -> np.ndarray:
        """Which elements of `board` were really dumped."""
        assert self.dump is not None
        return self.as_rows(np.arange(self.expected.size) < self.dump.size)

    @cached_property
    def wrong(self) -> np.ndarray:
        return self.board != self.as_rows(self.expected)

    @cached_property
    def wrong_channels(self) -> np.ndarray:
        return np.flatnonzero(self.wrong.any(axis=0))

    @cached_property
    def largest_error(self) -> float:
        """In codes. If there is no dump, it could be anything."""
        if self.dump is None:
            return math.inf
        errors = self.board[self.wrong].astype(np.int64) - self.as_rows(self.expected)[self.wrong]
        return int(np.abs(errors).max(initial=0))

    @property
    def has_many_errors_a_channel(self) -> bool:
        """Whether there is enough to judge a number that is fitted to each wrong channel."""
        return bool(np.count_nonzero(self.wrong) >= _CODES_A_CHANNEL * self.wrong_channels.size)

    @cached_property
    def probe(self) -> np.ndarray:
        """A few rows, wrong ones and others, on which hundreds of faults can be tried quickly."""
        most = max(2, _PROBED_CODES // self.board.shape[1])
        groups = np.flatnonzero(self.wrong.any(axis=1)), np.flatnonzero(self.known[:, 0])
        generator = np.random.default_rng(0)
        return np.union1d(*(generator.choice(rows, min(most, rows.size), replace=False) for rows in groups))

    def whole(self, compute: Callable[..., Any], *arguments: Any) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from a function that can compute only the whole output."""
        output = cache(lambda: self.as_rows(np.asarray(compute(*arguments))))
        return lambda rows: output()[rows]

    def evaluating(self, plan: Plan, *inputs: np.ndarray) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from a changed plan or changed inputs."""
        return self.whole(lambda: plan.evaluate(*(inputs or self.inputs))[0])

    def with_fields(self, **fields: Any) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from numbers that a kernel might refuse. NumPy computes it."""
        return self.from_inputs(changed(self.plan, **fields).reference)

    def from_inputs(self, compute: Callable[..., Any]) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from a function of the inputs. An element-wise one gets only those rows."""
        if self.node.operator not in ELEMENTWISE:
            return self.whole(compute, *self.inputs)
        return lambda rows: compute(*(each[rows] for each in self._inputs_as_rows))

    @cached_property
    def _inputs_as_rows(self) -> list[np.ndarray]:
        return [self.as_rows(np.broadcast_to(each, self.expected.shape)) for each in self.inputs]


def list_runtimes(names: Sequence[str]) -> str:
    """Their names in a sentence, with the Vivante chips as one if they are all there."""
    chips = [chip.runtime for chip in CHIPS.values()]
    if set(chips) <= set(names):
        names = [*(name for name in names if name not in chips), "every vivante chip"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def changed(plan: AnyPlan, **fields: Any) -> AnyPlan:
    """`dataclasses.replace` without the plan's checks: firmware can hold a zero point of 128 for int8."""
    result = copy.copy(plan)
    vars(result).update(fields)
    return result
