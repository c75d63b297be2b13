"""Outputs against the float64 reference: each element within its bound, and no bias."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from xbench.dtypes import FACTS, Facts
from xbench.errors import OpError, Wrong
from xbench.measure.check.bits import as_integers, poisoned
from xbench.ops.bound import TRUNCATES_BFLOAT16, half_ulp, rounding_error
from xbench.ops.interface import InputSet, OpCase, OutputPart, ReferenceCache, Tensors
from xbench.schema.result import OutputError

# A rounding's deviation is at most 0.58 of its bound, and about 0.4 over a binade.
_DEVIATIONS = 2.5
# The share of the last rounding's bound that may be bias, where truncating gives 0.72.
_BIAS_MARGIN = 0.06


@dataclass
class _Totals:
    """Sums over an output's blocks."""

    worst: float = 0.0
    bias: float = 0.0
    allowed: float = 0.0
    variance: float = 0.0
    size: float = 0.0
    shifts: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))


@dataclass(frozen=True)
class Reference:
    """One set of inputs, and the check of outputs that were computed from them."""

    op_case: OpCase
    inputs: Tensors
    input_set: InputSet | None = None
    """Where the inputs came from, unless they are the user's."""
    tolerance: float = 1.0
    habits: frozenset[str] = frozenset()
    cache: ReferenceCache = field(default_factory=ReferenceCache)
    blame_op: Callable[[], AbstractContextManager[object]] = nullcontext
    """Wraps the op's own code, so that its time and errors are not blamed on a backend."""
    own_poison: bool = False
    """The backend is a program, which may have poisoned its outputs itself, with bytes 0xFF."""

    def check_random(self, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        with self.blame_op():
            self.op_case.check_random(outputs, earlier)

    def check_with(self, inputs: Tensors, outputs: Tensors) -> None:
        """As `check`, for outputs that were computed from other inputs."""
        replace(self, inputs=inputs, cache=ReferenceCache()).check(outputs)

    def check(self, outputs: Tensors) -> dict[str, OutputError]:
        """Each output's error, or Wrong. Expects dense tensors of the right shape and dtype."""
        for name, tensor in outputs.items():
            if tensor.dtype == torch.bool and tensor.numel() and tensor.view(torch.uint8).max() > 1:
                raise Wrong(f"{name} holds bytes other than 0 and 1: part of it was left unwritten")
        by_output: defaultdict[str, _Totals] = defaultdict(_Totals)
        with self.blame_op():
            for part in self.op_case.expected(
                self.inputs, outputs, self.input_set, self.habits, self.cache
            ):
                self._check_part(part, by_output[part.name], outputs[part.name])
        for name, operand in self.op_case.outputs.items():
            if operand.bytes and not operand.random and name not in by_output:
                raise OpError(self.op_case.case, f"its reference does not give the output {name}")
            # Where the right value is NaN, the poison has passed for it.
            if FACTS[operand.dtype].eps and (unwritten := poisoned(outputs[name])).any():
                count, total = int(unwritten.count_nonzero()), unwritten.numel()
                raise Wrong(f"{count} of {total} elements of {name} were never written")

        errors = {}
        for name, totals in by_output.items():
            systematic = totals.allowed + sum(abs(shift) for shift in totals.shifts.values())
            limit = (systematic + _DEVIATIONS * math.sqrt(totals.variance)) * self.tolerance
            if abs(totals.bias) > limit:
                dtype, size = self.op_case.outputs[name].dtype, totals.size
                raise Wrong(_explain_bias(name, dtype, totals.bias / size, limit / size))
            worst, bias = totals.worst, totals.bias / limit if limit else 0.0
            errors[name] = OutputError(worst_share=round(worst, 4), bias_share=round(bias, 4))
        return errors

    def _check_part(self, part: OutputPart, totals: _Totals, whole: Tensor) -> None:
        dtype, got, expected = self.op_case.outputs[part.name].dtype, part.got, part.expected
        facts, value = FACTS[dtype], expected.value
        size, error = value.abs(), got - value
        if facts.eps:
            last, last_shift = size * half_ulp(dtype), rounding_error(value, dtype)
        else:
            last, last_shift = torch.full_like(size, 0.5), value.round() - value
        rounding, slack = last + expected.rounding, expected.slack
        if dtype == "bfloat16" and TRUNCATES_BFLOAT16 in self.habits:
            slack = slack + last
        # Each rounding acts on a value that the ones before it have already moved.
        compound = 1 + 2 * FACTS[self.op_case.case.dtype].eps
        bound = (rounding + slack).add_(facts.smallest_step).mul_(compound * self.tolerance)
        share = error.abs().div_(bound)
        worst = float(share.max())
        if not worst <= 1:
            agree = _agree(got, value, bound, facts) | (got.isnan() & expected.may_be_nan)
            share = share.nan_to_num_(math.inf, math.inf).masked_fill_(agree, 0.0)
            worst = float(share.max())
        if worst > 1:
            raise Wrong(_explain_mismatch(part, whole, bound, share, self.own_poison))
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
    hints, element = part.hints(bound, share), whole[tuple(index)]
    all_ones = own_poison and whole.is_floating_point() and as_integers(element) == -1
    if all_ones or poisoned(element):
        count = int((as_integers(whole) == as_integers(element)).count_nonzero())
        # A kernel can compute these bits too: −128, and PyTorch's bfloat16 NaN on a CPU.
        computable = whole.dtype == (torch.bfloat16 if all_ones else torch.int8)
        if not computable or count == whole.numel() > 1:
            return (
                f"{part.name}{index} was left unwritten (it is still {got:g}), expected "
                f"{value:.6g}: {count} of {whole.numel()} elements were never written"
            )
        hints = [
            "it has the poison's bits, so it was computed as that or left unwritten",
            *hints[-1:],
        ]
    return f"{text}: {'; '.join(hints)}" if hints else text


def _explain_bias(name: str, dtype: str, bias: float, limit: float) -> str:
    """`bias` and `limit` are relative to the output's size."""
    unit, per = (FACTS[dtype].eps, f" {dtype} eps") if FACTS[dtype].eps else (0.01, "%")
    cause = (
        "towards zero, as when truncating instead of rounding, or dividing a sum by too little"
        if bias < 0
        else "away from zero, as when rounding up, or leaving part of a sum out"
    )
    return f"{name} has a bias of {bias / unit:+.2g}{per}, expected ±{limit / unit:.2g}: {cause}"
