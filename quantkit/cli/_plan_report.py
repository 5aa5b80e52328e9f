"""An operator's prepared integers as a table, as JSON and as a C header."""

from dataclasses import dataclass, fields

import numpy as np

from quantkit.cli._console import table_lines
from quantkit.encodings import Encoding
from quantkit.files.c_syntax import c_comment, c_identifier
from quantkit.ops import XtensaContext
from quantkit.ops.binary import BinaryPlan

_TENSORS = ("a", "b", "out")
_OFFSETS = "TFLite's input offsets are the zero points negated; its output offset is the zero point itself."


@dataclass(frozen=True)
class PlanReport:
    """The names are those of the plan's fields, beside each tensor's scale and offset."""

    operator: str
    runtime: str
    activation: str
    encodings: tuple[Encoding, ...]
    plan: BinaryPlan
    context: XtensaContext | None

    def as_json(self) -> dict[str, object]:
        context = {"xtensa_context": self.context._asdict()} if self.context else {}
        scales = {f"{tensor}_scale": float(scale) for tensor, scale in self._scales().items()}
        return {**self._settings(), **scales, **self._integers(), **context}

    def table(self) -> list[str]:
        integers = self._integers()
        by_tensor: list[list[object]] = [["scale", *self._scales().values()]]
        for name in "zero_point", "offset", "multiplier", "shift":
            cells = [integers.pop(f"{tensor}_{name}", None) for tensor in _TENSORS]
            if cells != [None] * len(cells):
                by_tensor.append([name, *cells])
        lines = [self._title(), "", *table_lines(("", *_TENSORS), _labelled(by_tensor), align="<>>>"), ""]
        lines += [*table_lines(None, _labelled(list(integers.items())), align="<>"), "", _OFFSETS]
        if self.context:
            lines += ["", "Xtensa context, in the DSP's order:"]
            lines += table_lines(None, _labelled(list(self.context._asdict().items())))
        return lines

    def c_header(self, name: str) -> list[str]:
        prefix = c_identifier(name or self.operator).upper()
        scales = self._scales().items()
        macros = {f"{tensor}_scale": f"{scale!s}f" for tensor, scale in scales}
        macros |= {
            name: f"({value})" if value < 0 else str(value) for name, value in self._integers().items()
        }
        lines = [c_comment(self._title()), c_comment(_OFFSETS)]
        lines += [f"#ifndef {prefix}_PARAMETERS_H", f"#define {prefix}_PARAMETERS_H", ""]
        lines += table_lines(
            None, [(f"#define {prefix}_{name.upper()}", text) for name, text in macros.items()]
        )
        if self.context:
            usage = f"const int32_t context[] = {prefix}_XTENSA_CONTEXT;"
            lines += ["", c_comment(f"The Xtensa context, in the DSP's order: {usage}")]
            lines.append(f"#define {prefix}_XTENSA_CONTEXT {{ \\")
            for field, value in self.context._asdict().items():
                text = ", ".join(map(str, value)) if isinstance(value, tuple) else value
                lines.append(f"    {text}, {c_comment(field)} \\")
            lines.append("}")
        return [*lines, "", "#endif"]

    def _settings(self) -> dict[str, str]:
        settings = {"operator": self.operator, "dtype": self.plan.dtype.name, "runtime": self.runtime}
        rounding = getattr(self.plan, "rounding", None)
        return {**settings, **({"rounding": rounding} if rounding else {}), "activation": self.activation}

    def _title(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self._settings().items())

    def _scales(self) -> dict[str, np.float32]:
        scales = (np.float32(np.squeeze(encoding.as_affine().scale)) for encoding in self.encodings)
        return dict(zip(_TENSORS, scales, strict=True))

    def _integers(self) -> dict[str, int]:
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


def _labelled(rows: list) -> list[list[object]]:
    return [[name.replace("_", " "), *cells] for name, *cells in rows]
