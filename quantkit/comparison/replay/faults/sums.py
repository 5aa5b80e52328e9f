"""Faults in what an operator adds up: its bias, and its input's offset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from quantkit.comparison.diagnosis.storage import wrapped
from quantkit.comparison.replay.faults.fitting import fit, fitted
from quantkit.comparison.replay.faults.rescaling import Summed
from quantkit.comparison.replay.faults.subject import (
    COMMON,
    FITTED,
    PLAUSIBLE,
    RARE,
    Fault,
    Rows,
    changed,
)
from quantkit.element_types import code_range
from quantkit.ops.matrix import MatrixPlan, Operands

OFFSET_FIX = "subtract the input's zero point from every code; TFLite's input_offset is minus the zero point"
_BIAS_FIX = "add the model's bias as it is, before scaling: its scale is input scale * weight scale"
_FAR = 1 << 30  # further than any offset to a sum that is looked for


def bias(summed: Summed) -> Iterator[Fault]:
    plan, stage = summed.subject.plan, summed.stage
    if not isinstance(plan, MatrixPlan) or not plan.bias.any():
        return
    right, operands = plan.bias.astype(np.int64), Operands(summed.subject.node)

    def fault(detail: str, price: float, wrong: np.ndarray, **numbers: float) -> Fault:
        return Fault(
            "bias", detail, _BIAS_FIX, price, adding(summed, wrong.astype(np.int64) - right), numbers
        )

    yield fault("leaves out its bias", COMMON, 0 * right, factor=0)
    yield fault("adds its bias twice, or scales it by 2", COMMON + 2, 2 * right, factor=2)
    yield fault("subtracts its bias", PLAUSIBLE, -right, factor=-1)
    for shift in range(1, 9):
        price = PLAUSIBLE if shift in (1, 2, 8) else RARE
        yield fault(f"scales its bias by {1 << shift}", price, right << shift, factor=1 << shift)
        for wrong in (right >> shift, np.trunc(right / 2**shift), np.rint(right / 2**shift)):
            yield fault(f"scales its bias by 1/{1 << shift}", price, wrong, factor=2.0**-shift)
    for dtype in map(np.dtype, ("int16", "int8", "int32")):
        yield fault(f"has its bias wrapped to {dtype}", PLAUSIBLE, wrapped(right, dtype))
        yield fault(f"has its bias saturated to {dtype}", PLAUSIBLE, np.clip(right, *code_range(dtype)))
    scales = operands.weight_scales.astype(np.float64)
    for scale, factor in {
        "the weights' scale alone": operands.input_scale,
        "the input's scale alone": scales,
        "the output's scale": summed.factor,
        "the weight scale of channel 0": scales / scales[0],
        "the largest weight scale": scales / scales.max(),
        "the mean weight scale": scales / scales.mean(),
    }.items():
        for to_whole in (np.rint, np.trunc):
            yield fault(f"has its bias quantized with {scale}", RARE, to_whole(right * factor))
    yield fault("adds the bias of channel 0 to every channel", RARE, np.full_like(right, right[0]))
    late = summed.scaling(lambda sums: stage.scaled((sums - right).astype(stage.sums_dtype)) + right)
    yield Fault("bias", "adds its bias after scaling, not before", _BIAS_FIX, RARE, late)


def fitted_bias(summed: Summed) -> Iterator[Fault]:
    """Every channel's bias is multiplied by one factor, or was quantized with one scale, whatever that is."""
    subject, plan = summed.subject, summed.subject.plan
    if not isinstance(plan, MatrixPlan):
        return
    right, operands = plan.bias.astype(np.int64), Operands(subject.node)
    scales = operands.input_scale * operands.weight_scales.astype(np.float64)

    def scaled(
        bias: np.ndarray, to_whole: Callable[..., np.ndarray], factor: float, rows: Rows
    ) -> np.ndarray:
        return adding(summed, to_whole(bias * factor).astype(np.int64) - right)(rows)

    for bias in (right, right * scales / scales.max())[: 1 + operands.is_per_channel]:
        reach = min(_FAR / max(np.abs(bias).max(), 1), 1e5)
        for to_whole in (np.rint, np.trunc, np.floor):
            for factor, predict in fitted(subject, partial(scaled, bias, to_whole), bias, (-reach, reach)):
                detail, parameters = f"scales its bias by {factor:.6g}", {"factor": factor}
                if bias is not right and factor:
                    parameters = {"scale": scales.max() / factor}
                    detail = (
                        f"has the bias of every channel quantized with one scale, {parameters['scale']:.4g}"
                    )
                yield Fault("bias", detail, _BIAS_FIX, FITTED + 4, predict, parameters)
                return


def has_other_biases(summed: Summed) -> bool:
    """Whether some other bias for each channel would give the board's codes."""

    def predict(offsets: np.ndarray, rows: Rows) -> np.ndarray:
        return adding(summed, offsets)(rows)

    return fit(summed.subject, predict, np.ones(1), (-_FAR, _FAR), by_channel=True) is not None


def fitted_steps(summed: Summed, steps: np.ndarray) -> list[tuple[int, Callable[[Rows], np.ndarray]]]:
    """The multiple of `steps`, of the size of a code, that gives the board's codes when added to the sums."""
    reach = 2 << 8 * summed.subject.inputs[0].itemsize
    reach = min(reach, _FAR // max(int(np.abs(steps).max()), 1))
    return fitted(
        summed.subject, lambda times, rows: adding(summed, steps, times)(rows), steps, (-reach, reach)
    )


def adding(summed: Summed, offsets: np.ndarray, times: int = 1) -> Callable[[Rows], np.ndarray]:
    """A fault's `predict`, from `times * offsets` added to the sums: one a channel, or one a sum."""
    return lambda rows: summed.stage(
        summed.sums[rows] + times * (offsets[rows] if offsets.ndim == 2 else offsets)
    )


def wrong_zero_points(right: int, dtype: np.dtype, of_output: int) -> Iterator[tuple[str, float, int]]:
    """What is done to an input's zero point, the price of that, and the number that is subtracted."""
    if right:
        yield f"does not subtract its input's zero point {right}", COMMON, 0
        yield f"adds its input's zero point {right}, and should subtract it", COMMON, -right
        yield f"subtracts its input's zero point {right} twice", PLAUSIBLE, 2 * right
    if right == -128:
        yield "has its input's offset of 128 in an int8, as -128", COMMON, 128
        yield "has its input's offset of 128 saturated to 127", PLAUSIBLE, -127
    if dtype.itemsize == 1 and not 0 <= right < 128:
        other = right + (256 if right < 0 else -256)
        yield f"reads its input's zero point {right} with the wrong signedness, as {other}", PLAUSIBLE, other
    for other in (right + 128, right - 128) if dtype.itemsize == 1 else ():
        yield f"takes {other} for its input's zero point {right}, as uint8 is to int8", PLAUSIBLE + 1, other
    if of_output != right:
        yield (
            f"subtracts the output's zero point {of_output} from its input, not {right}",
            PLAUSIBLE,
            of_output,
        )


def input_offset(summed: Summed) -> Iterator[Fault]:
    subject, plan = summed.subject, summed.subject.plan
    if not isinstance(plan, MatrixPlan):
        return
    right = plan.input_zero_point
    for detail, price, wrong in wrong_zero_points(right, plan.input_dtype, summed.stage.zero_point):
        # Padding either is skipped, and so has no offset to get wrong, or holds the true zero point.
        for weights in summed.weight_totals[::-1]:
            predict = adding(summed, weights, right - wrong)
            yield Fault("input-offset", detail, OFFSET_FIX, price, predict, {"zero_point": wrong})
    if np.any(plan.weight_zero_point):
        fix = "subtract the weights' zero point from every weight"
        ones = changed(plan, weights=np.ones_like(plan.weights), weight_zero_point=0, bias=0 * plan.bias)
        steps = subject.as_rows(ones.sums(subject.inputs[0])) * plan.weight_zero_point
        for verb, times in ("leaves out", 1), ("adds, and should subtract,", 2):
            detail = f"{verb} the zero point of its weights"
            yield Fault("zero-point", detail, fix, COMMON + times, adding(summed, steps, times))


def fitted_input_offset(summed: Summed) -> Iterator[Fault]:
    plan = summed.subject.plan
    if not isinstance(plan, MatrixPlan):
        return
    for weights in summed.weight_totals[::-1]:
        for times, predict in fitted_steps(summed, weights):
            wrong = plan.input_zero_point - times
            detail = f"takes {wrong} for its input's zero point, not {plan.input_zero_point}"
            yield Fault("input-offset", detail, OFFSET_FIX, FITTED, predict, {"zero_point": wrong})
