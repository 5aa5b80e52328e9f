"""An operator's prepared integers by name, and as a C header."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from quantkit.encodings import Encoding
from quantkit.errors import InvalidValueError
from quantkit.files.c_syntax import c_comment, c_identifier
from quantkit.firmware.c_text import defines, literal
from quantkit.ops import AddPlan, XtensaContext
from quantkit.ops.binary import BinaryPlan

TENSORS = ("a", "b", "out")
OFFSETS = "TFLite's input offsets are the zero points negated; its output offset is the zero point itself."


@dataclass(frozen=True)
class PlanReport:
    """What firmware needs for one add, sub or mul: the plan's fields, and each tensor's scale and offset.

    `encodings` are those of a, b and the result. `operator`, `runtime` and `activation` go into the title.

    >>> half, one = qk.Affine("int8", 0.5, -3), qk.Affine("int8", 1.0)
    >>> report = PlanReport("add", "tflite", "none", (half, half, one), qk.ops.prepare_add(half, half, one))
    >>> report.as_json()["a_offset"]
    3
    >>> print(report.c_header("residual"))
    /* operator add, dtype int8, runtime tflite, rounding double, activation none */
    ...
    #define RESIDUAL_LEFT_SHIFT      20
    ...
    """

    operator: str
    runtime: str
    activation: str
    encodings: tuple[Encoding, ...]
    plan: BinaryPlan
    context: XtensaContext | None = None

    def limited(self, activation_min: int | None, activation_max: int | None) -> "PlanReport":
        """The same, with another lowest or highest code for the result. None keeps the activation's."""
        limits = {"activation_min": activation_min, "activation_max": activation_max}
        given: dict[str, Any] = {name: code for name, code in limits.items() if code is not None}
        return replace(self, plan=replace(self.plan, **given)) if given else self

    def with_xtensa_context(self, a_shape: Sequence[int], b_shape: Sequence[int]) -> "PlanReport":
        """The same, with the Xtensa Vision DSP's context for inputs of these NumPy shapes."""
        if not isinstance(self.plan, AddPlan):
            raise InvalidValueError(
                "with no files, shapes serve only the Xtensa context, which is for tflite's add"
            )
        return replace(self, context=self.plan.xtensa_context(a_shape, b_shape))

    def as_json(self) -> dict[str, object]:
        """Every setting and number, under the keys of the command's JSON."""
        context = {"xtensa_context": self.context._asdict()} if self.context else {}
        scales = {f"{tensor}_scale": float(scale) for tensor, scale in self.scales().items()}
        return {**self._settings(), **scales, **self.integers(), **context}

    def c_header(self, name: str = "") -> str:
        """The numbers as macros that start with `name`, or else with the operator's."""
        prefix = c_identifier(name or self.operator).upper()
        numbers = {f"{tensor}_scale": scale for tensor, scale in self.scales().items()} | self.integers()
        lines = [c_comment(self.title()), c_comment(OFFSETS)]
        lines += [f"#ifndef {prefix}_PARAMETERS_H", f"#define {prefix}_PARAMETERS_H", ""]
        lines += defines(prefix, {key: literal(number) for key, number in numbers.items()})
        if self.context:
            usage = f"const int32_t context[] = {prefix}_XTENSA_CONTEXT;"
            lines += ["", c_comment(f"The Xtensa context, in the DSP's order: {usage}")]
            lines.append(f"#define {prefix}_XTENSA_CONTEXT {{ \\")
            for field, value in self.context._asdict().items():
                text = ", ".join(map(str, value)) if isinstance(value, tuple) else value
                lines.append(f"    {text}, {c_comment(field)} \\")
            lines.append("}")
        return "\n".join([*lines, "", "#endif", ""])

    def _settings(self) -> dict[str, str]:
        settings = {"operator": self.operator, "dtype": self.plan.dtype.name, "runtime": self.runtime}
        rounding = getattr(self.plan, "rounding", None)
        return {**settings, **({"rounding": rounding} if rounding else {}), "activation": self.activation}

    def title(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self._settings().items())

    def scales(self) -> dict[str, np.float32]:
        scales = (np.float32(np.squeeze(encoding.as_affine().scale)) for encoding in self.encodings)
        return dict(zip(TENSORS, scales, strict=True))

    def integers(self) -> dict[str, int]:
        plan = self.plan
        stored = {field.name: getattr(plan, field.name) for field in fields(plan)}
        integers = {name: value for name, value in stored.items() if type(value) is int}
        zero_points = {name: value for name, value in integers.items() if name.endswith("zero_point")}
        offsets = {
            "a_offset": -plan.a_zero_point,
            "b_offset": -plan.b_zero_point,
            "out_offset": plan.out_zero_point,
        }
        return zero_points | offsets | integers
