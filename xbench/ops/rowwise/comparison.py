"""Outputs against a row-wise op's reference: each element within its bound, and no bias."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from xbench.dtypes import FACTS, Facts
from xbench.errors import Wrong
from xbench.ops.bits import MAYBE_UNWRITTEN, has_poison, left_unwritten
from xbench.ops.bound import TRUNCATES_BFLOAT16, Expected, half_ulp, rounding_error
from xbench.ops.diagnosis import bias_cause
from xbench.ops.interface import Checking, Tensors
from xbench.schema.result import OutputError

# A rounding's deviation is at most 0.58 of its bound, and about 0.4 over a binade.
_DEVIATIONS = 2.5
# The share of the last rounding's bound that may be bias, where truncating gives 0.72.
_BIAS_MARGIN = 0.06


@dataclass(frozen=True)
class OutputPart:
    """A part of one output in float64, small enough to check at once, and what it should be."""

    name: str
    got: Tensor
    expected: Expected
    index: Callable[[int], list[int]]
    """From a flat position in this part to the index in the whole output."""
    hints: Callable[[Tensor, Tensor], list[str]]
    """From each element's bound, and its error over that bound, to the likely causes."""


@dataclass
class _Totals:
    """Sums over an output's blocks."""

    worst: float = 0.0
    bias: float = 0.0
    allowed: float = 0.0
    variance: float = 0.0
    size: float = 0.0
    shifts: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))


def compare(
    parts: Iterable[OutputPart], outputs: Tensors, checking: Checking
) -> dict[str, OutputError]:
    by_output: defaultdict[str, _Totals] = defaultdict(_Totals)
    for part in parts:
        _check_part(part, by_output[part.name], outputs[part.name], checking)
    errors = {}
    for name, totals in by_output.items():
        systematic = totals.allowed + sum(abs(shift) for shift in totals.shifts.values())
        limit = (systematic + _DEVIATIONS * math.sqrt(totals.variance)) * checking.tolerance
        if abs(totals.bias) > limit:
            dtype, size = checking.op_case.outputs[name].dtype, totals.size
            raise Wrong(_explain_bias(name, dtype, totals.bias / size, limit / size))
        worst, bias = totals.worst, totals.bias / limit if limit else 0.0
        errors[name] = OutputError(worst_share=round(worst, 4), bias_share=round(bias, 4))
    return errors


def _check_part(part: OutputPart, totals: _Totals, whole: Tensor, checking: Checking) -> None:
    dtype, got, expected = checking.op_case.outputs[part.name].dtype, part.got, part.expected
    facts, value = FACTS[dtype], expected.value
    size, error = value.abs(), got - value
    smallest_step = facts.smallest_step
    if facts.is_continuous:
        last, last_shift = size * half_ulp(dtype), rounding_error(value, dtype)
    elif facts.eps:
        # Half the distance between fp8 codes, so that only a near-tie may go either way.
        reach = (size + expected.rounding + expected.slack).clamp_(
            facts.smallest_normal, facts.largest
        )
        last = reach.log2_().floor_().exp2_().mul_(half_ulp(dtype))
        last_shift, smallest_step = rounding_error(value, dtype), 0.0
    else:
        last, last_shift = torch.full_like(size, 0.5), value.round() - value
    rounding, slack = last + expected.rounding, expected.slack
    if dtype == "bfloat16" and TRUNCATES_BFLOAT16 in checking.habits:
        slack = slack + last
    # Each rounding acts on a value that the ones before it have already moved.
    compound = 1 + 2 * FACTS[checking.op_case.case.dtype].eps
    bound = (rounding + slack).add_(smallest_step).mul_(compound * checking.tolerance)
    share = error.abs().div_(bound)
    worst = float(share.max())
    if not worst <= 1:
        # Any integer can stand for a NaN.
        as_nan = got.isnan() if facts.eps else torch.ones_like(got, dtype=torch.bool)
        agree = _agree(got, value, bound, facts) | (as_nan & expected.may_be_nan)
        share = share.nan_to_num_(math.inf, math.inf).masked_fill_(agree, 0.0)
        worst = float(share.max())
    if worst > 1:
        raise Wrong(_explain_mismatch(part, whole, bound, share, checking.own_poison))
    totals.worst = max(totals.worst, worst)

    # Subnormals, infinities and NaNs are left out of the bias.
    ordinary = (size >= facts.smallest_normal) & error.isfinite()
    direction = value.sign().mul_(ordinary).nan_to_num_(0.0)
    counted = direction.abs()
    terms = [
        error * direction,
        (last * _BIAS_MARGIN + slack) * counted,
        (rounding * counted).square_(),
        size * counted,
        *(shift * direction for shift in (last_shift, *expected.shifts)),
    ]
    bias, allowed, variance, total, *shifts = torch.stack([t.nansum() for t in terms]).tolist()
    totals.bias += bias
    totals.allowed += allowed
    totals.variance += variance
    totals.size += total
    for site, shift in enumerate(shifts):
        totals.shifts[site] += shift


def _agree(got: Tensor, value: Tensor, bound: Tensor, facts: Facts) -> Tensor:
    """Where the output is correctly NaN, infinite, or exact under a bound that is NaN."""
    if not facts.eps:
        # A NaN has no correct int8 value, and the row's scale has been checked already.
        return (got == value) | value.isnan()
    overflows = got.isinf() & (got.sign() * value + bound > facts.largest)
    return (got == value) | (got.isnan() & value.isnan()) | overflows


def _explain_mismatch(
    part: OutputPart, whole: Tensor, bound: Tensor, share: Tensor, own_poison: bool
) -> str:
    position = int(share.argmax())
    index = part.index(position)
    got, value, room = (
        float(t.flatten()[position]) for t in (part.got, part.expected.value, bound)
    )
    text = f"{part.name}{index} is {got:.7g}, expected {value:.7g}"
    text += f" ± {room:.2g}" if math.isfinite(value) else ""
    hints = part.hints(bound, share)
    if has_poison(whole, index, own_poison):
        if reason := left_unwritten(part.name, whole, index, value):
            return reason
        hints = [MAYBE_UNWRITTEN, *hints[-1:]]
    return f"{text}: {'; '.join(hints)}" if hints else text


def _explain_bias(name: str, dtype: str, bias: float, limit: float) -> str:
    """`bias` and `limit` are relative to the output's size."""
    unit, per = (FACTS[dtype].eps, f" {dtype} eps") if FACTS[dtype].is_continuous else (0.01, "%")
    cause = bias_cause(bias)
    return f"{name} has a bias of {bias / unit:+.2g}{per}, expected ±{limit / unit:.2g}: {cause}"
