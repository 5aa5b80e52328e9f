"""Quantized operators, and the integer constants that firmware needs for them."""

from quantkit.ops.addition import AddPlan, ShiftAddPlan, XnnpackAddPlan
from quantkit.ops.functions import add, mul, prepare_add, prepare_mul, prepare_sub, sub
from quantkit.ops.multiplication import MulPlan
from quantkit.ops.multipliers import multiply_by_quantized_multiplier, quantize_multiplier
from quantkit.ops.xtensa import XtensaContext
from quantkit.ops.yolo_layer import yolo

__all__ = [
    "AddPlan",
    "MulPlan",
    "ShiftAddPlan",
    "XnnpackAddPlan",
    "XtensaContext",
    "add",
    "mul",
    "multiply_by_quantized_multiplier",
    "prepare_add",
    "prepare_mul",
    "prepare_sub",
    "quantize_multiplier",
    "sub",
    "yolo",
]
