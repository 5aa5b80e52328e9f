"""Compares a driver's single layers with what quantkit computes for each chip."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.chips import CHIPS, Chip, find_chip, is_id
from quantkit.interpreter import Interpreter
from quantkit.models.values import random_elements
from quantkit.npu.errors import DriverError, DriverTimeoutError
from quantkit.npu.layers import OPERATORS, LayerRunner
from quantkit.npu.probe_layers import Case, cases
from quantkit.ops.table import Evidence, prepare
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from quantkit.models import ModelSource

# The emulator compiles its shaders for up to half a minute, and takes about as long over a large layer.
_SECONDS_A_LAYER = 120


class Difference(NamedTuple):
    """How a driver's output departs from one chip's record."""

    #: The layer's name, and how many elements its output has.
    layer: str
    size: int
    #: How many of them differ, and by how much at most.
    differing: int
    largest: float
    #: What the record claims for such a layer: "verified", "approximate" or "borrowed".
    evidence: Evidence


class ProbedLayer(NamedTuple):
    """One layer that the driver was given."""

    name: str
    size: int
    #: By runtime name. It is empty if the driver gave no output, and then `failure` says why.
    differences: Mapping[str, Difference]
    failure: str | None = None


@dataclass(frozen=True)
class ProbeReport:
    """What `probe` found."""

    #: The driver's name and version.
    implementation: str
    #: The id of the emulated NPU, or None on hardware.
    target: int | None
    layers: tuple[ProbedLayer, ...]

    @property
    def failures(self) -> list[ProbedLayer]:
        """The layers that the driver refused, crashed on or never finished."""
        return [layer for layer in self.layers if layer.failure]

    @property
    def matches(self) -> list[str]:
        """The runtimes that equal the driver on every layer that they do not call approximate.

        There are none if a layer failed.
        """
        if self.failures or not self.layers:
            return []
        return [chip.runtime for chip in CHIPS.values() if not self._codes_against(chip)]

    @property
    def closest(self) -> str:
        """The runtime with the fewest differing codes in those layers. Among equals, the emulated chip."""
        return min(
            CHIPS.values(), key=lambda chip: (self._codes_against(chip), chip.target != self.target)
        ).runtime

    def departures(self, runtime: str | None = None) -> list[Difference]:
        """The layers in which the driver differs from `runtime`, or by default from the closest."""
        name = find_chip((runtime or self.closest).removeprefix("vivante:")).runtime
        found = (layer.differences[name] for layer in self.layers if not layer.failure)
        return [difference for difference in found if difference.differing]

    def as_dict(self) -> dict[str, Any]:
        """What `quantkit driver probe` prints as JSON."""
        return {
            "implementation": self.implementation,
            "target": self.target,
            "layers": len(self.layers),
            "matches": self.matches,
            "closest": self.closest,
            "departures": [each._asdict() for each in self.departures()],
            "failures": [{"layer": each.name, "error": each.failure} for each in self.failures],
        }

    def _codes_against(self, chip: Chip) -> int:
        found = self.departures(chip.runtime)
        return sum(each.differing for each in found if each.evidence is not Evidence.APPROXIMATE)


def probe(
    model: ModelSource | None = None,
    *,
    target: int | str | None = None,
    progress: Callable[[int], object] | None = None,
) -> ProbeReport:
    """Run single layers on the driver that is present, and compare their codes with each chip's record.

    Args:
        model: A .tflite or .onnx model, whose layers are then run on a seeded random input. By default the
            layers are small ones, made so that the chips' rules give different codes.
        target: The NPU for the emulator to emulate: an id, or a name such as "imx8mp". Hardware ignores it.
        progress: Called with 1 after each layer.

    >>> report = probe("model.tflite", target=0xBA)
    >>> report.closest, report.departures()
    ('vivante:0xBA', [])
    """
    if isinstance(target, str):
        name = target.removeprefix("vivante:")
        target = int(name, 16) if is_id(name) else find_chip(name).target
    layers: list[ProbedLayer] = []
    endless: set[str] = set()
    with LayerRunner(target, _SECONDS_A_LAYER) as runner:
        chip = CHIPS.get(runner.target or target or 0, CHIPS[0xBA])
        for case in cases() if model is None else _layers_of(model, chip):
            layers.append(_probed(runner, case, endless))
            if progress:
                progress(1)
    return ProbeReport(runner.implementation, runner.target, tuple(layers))


def _probed(runner: LayerRunner, case: Case, endless: set[str]) -> ProbedLayer:
    """`endless` collects the operators that the driver did not finish, so that each is waited for once."""
    size, operator = int(np.prod(case.node.output.shape)), case.node.operator
    if operator in endless:
        return ProbedLayer(case.name, size, {}, f"not tried, as an earlier {operator} never finished")
    try:
        output = runner.run(case.node, case.inputs).astype(np.float64)
    except DriverError as error:
        if isinstance(error, DriverTimeoutError):
            endless.add(operator)
        return ProbedLayer(case.name, size, {}, str(error))
    differences = {}
    for chip in CHIPS.values():
        plan, cell = prepare(case.node, find_runtime(chip.runtime))
        errors = abs(plan.reference(*case.inputs) - output)  # NumPy, so that a board compiles nothing
        differences[chip.runtime] = Difference(
            case.name, size, int(np.count_nonzero(errors)), float(errors.max()), cell.evidence
        )
    return ProbedLayer(case.name, size, differences)


def _layers_of(model: ModelSource, chip: Chip) -> Iterator[Case]:
    """Each layer gets the inputs that quantkit computes for it, so one difference does not cause the next."""
    interpreter, generator = Interpreter(model, chip.runtime), np.random.default_rng(0)
    known = {
        tensor.id: random_elements(info, generator).reshape(tensor.shape)
        for tensor, info in zip(interpreter.graph.inputs, interpreter.inputs, strict=True)
    }
    for operation in interpreter.operations:
        if operation.is_constant:
            continue
        node = operation.node
        inputs = [each.values if each.is_constant else known[each.id] for each in operation.operands]
        results = operation.plan.reference(*inputs)
        known.update(
            zip(
                (each.id for each in node.outputs),
                results if isinstance(results, tuple) else [results],
                strict=True,
            )
        )
        if node.operator in OPERATORS:
            yield Case(str(node), node, inputs)
