"""Outputs against the float64 reference: each element within its bound, and no bias."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from xbench.measure.blocks import Block, blocks, wide_device
from xbench.measure.diagnosis import Miss, explain_bias, explain_miss
from xbench.measure.inputs import Draw
from xbench.ops.base import Op, Operand, Rows, Tensors
from xbench.ops.bound import (
    EPS,
    SMALLEST_NORMAL,
    SUBNORMAL_STEP,
    TRUNCATES_BFLOAT16,
    Expected,
    default_bound,
    half_ulp,
    rounding_error,
)
from xbench.schema.case import Case
from xbench.schema.errors import Wrong
from xbench.schema.result import OutputError

# A rounding's deviation is at most 0.58 of its bound, and about 0.4 over a binade.
_DEVIATIONS = 2.5
# The share of the last rounding's bound that may be bias, where truncating gives 0.72.
_BIAS_MARGIN = 0.06


@dataclass(frozen=True)
class Reference:
    """What outputs are judged against."""

    op: Op
    case: Case
    inputs: Tensors
    draw: Draw | None = None
    """Where the inputs came from, unless they are the user's."""
    tolerance: float = 1.0
    habits: frozenset[str] = frozenset()


@dataclass
class _Tally:
    """Sums over an output's blocks."""

    worst: float = 0.0
    bias: float = 0.0
    allowed: float = 0.0
    variance: float = 0.0
    size: float = 0.0
    shifts: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    def bias_limit(self) -> float:
        coherent = sum(abs(shift) for shift in self.shifts.values())
        return self.allowed + coherent + _DEVIATIONS * math.sqrt(self.variance)


def check(reference: Reference, outputs: Tensors) -> dict[str, OutputError]:
    """How close dense outputs of the right shapes and dtypes are, or Wrong."""
    op, case, inputs = reference.op, reference.case, reference.inputs
    operands, wanted = op.inputs(case), op.outputs(case)
    device = wide_device(next(iter(inputs.values())).device)
    for name, tensor in outputs.items():
        if tensor.dtype == torch.bool and tensor.numel() and tensor.view(torch.uint8).max() > 1:
            raise Wrong(f"{name} holds bytes other than 0 and 1: part of it was left unwritten")

    shared = {k: v.to(device).double() for k, v in inputs.items() if operands[k].shared}
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    fold = op.fold(case)
    for block in blocks(fold, device):
        given = {k: block.rows(v, device) for k, v in inputs.items() if k not in shared}
        got = {name: block.rows(tensor, device) for name, tensor in outputs.items()}
        rows = Rows({**given, **shared}, got, reference.habits)
        for name, expected in op.reference(case, rows).items():
            if isinstance(expected, Tensor):
                expected = default_bound(expected.view_as(got[name]), case.dtype, fold.width)
            part = _Part(name, wanted[name], block, got[name], expected)
            part.add_to(tallies[name], reference, outputs[name])

    errors = {}
    for name, tally in tallies.items():
        limit = tally.bias_limit() * reference.tolerance
        if abs(tally.bias) > limit:
            dtype = wanted[name].dtype
            raise Wrong(explain_bias(name, dtype, tally.bias / tally.size, limit / tally.size))
        share = tally.bias / limit if limit else 0.0
        errors[name] = OutputError(worst_share=round(tally.worst, 4), bias_share=round(share, 4))
    return errors


@dataclass(frozen=True)
class _Part:
    """One block of one output."""

    name: str
    operand: Operand
    block: Block
    got: Tensor
    expected: Expected

    def add_to(self, tally: _Tally, reference: Reference, whole: Tensor) -> None:
        dtype, expected, value = self.operand.dtype, self.expected, self.expected.value
        size, error = value.abs(), self.got - value
        if dtype in EPS:
            last, last_shift = size * half_ulp(dtype), rounding_error(value, dtype)
            step, smallest = SUBNORMAL_STEP[dtype], SMALLEST_NORMAL[dtype]
        else:
            last, last_shift = torch.full_like(size, 0.5), value.round() - value
            step, smallest = 0.0, SMALLEST_NORMAL["float32"]
        rounding, slack = last + expected.rounding, expected.slack
        if dtype == "bfloat16" and TRUNCATES_BFLOAT16 in reference.habits:
            slack = slack + last
        # Each rounding acts on a value that the ones before it have already moved.
        compound = 1 + 2 * EPS[reference.case.dtype]
        bound = (rounding + slack).add_(step).mul_(compound * reference.tolerance)
        share = error.abs().div_(bound)
        worst = float(share.max())
        if not worst <= 1:
            share = share.nan_to_num_(math.inf, math.inf).masked_fill_(self._agree(bound), 0.0)
            worst = float(share.max())
        if worst > 1:
            miss = Miss(self.name, whole, self.block, self.got, value, bound, share)
            raise Wrong(explain_miss(miss, reference.draw))
        tally.worst = max(tally.worst, worst)

        # Subnormals, infinities and NaNs have no say in the bias.
        direction = value.sign().mul_((size >= smallest) & error.isfinite()).nan_to_num_(0.0)
        counted = direction.abs()
        terms = [
            error * direction,
            (last * _BIAS_MARGIN + slack) * counted,
            (rounding * counted).square_(),
            size * counted,
            *(shift * direction for shift in (last_shift, *expected.shifts)),
        ]
        bias, allowed, variance, total, *shifts = torch.stack([t.nansum() for t in terms]).tolist()
        tally.bias += bias
        tally.allowed += allowed
        tally.variance += variance
        tally.size += total
        for site, shift in enumerate(shifts):
            tally.shifts[site] += shift

    def _agree(self, bound: Tensor) -> Tensor:
        """Where the output is rightly NaN, infinite, or exact under a bound that is NaN."""
        got, value = self.got, self.expected.value
        if self.operand.dtype not in EPS:
            # No code is right for a NaN, and the row's scale has been judged already.
            return (got == value) | value.isnan()
        largest = torch.finfo(getattr(torch, self.operand.dtype)).max
        overflows = got.isinf() & (got.sign() * value + bound > largest)
        return (got == value) | (got.isnan() & value.isnan()) | overflows
