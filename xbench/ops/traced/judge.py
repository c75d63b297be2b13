"""The verdict on one launch's outputs. It takes more replays before it calls any wrong."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from xbench.dtypes import Precision
from xbench.errors import UsageError, Wrong
from xbench.ops.interface import Checking, Tensors
from xbench.ops.traced.arithmetic import Arithmetic
from xbench.ops.traced.bound import Replays, as_real
from xbench.ops.traced.comparison import Comparison, Factors, Limits
from xbench.ops.traced.reasons import explain
from xbench.ops.traced.widening import Widened, widen
from xbench.schema.result import OutputError

_STAGES = (8, 16, 32, 64)
# A jump that a kernel may take shows in only some replays.
_STAGES_WITH_JUMPS = (*_STAGES, 128)
# No more replays would pass an output with this share of its elements this far outside the bound.
_GROSS_SHARE, _GROSS_BOUNDS = 0.01, 8.0
_MOST_WIDENING = 1e5


class Judge:
    """For one set of inputs. A verdict does not depend on what it has judged before."""

    def __init__(
        self,
        reference: Callable[[Arithmetic], Sequence[Tensor]],
        own: Tensors,
        checking: Checking,
        precision: Precision,
        double_as: torch.dtype = torch.float32,
    ) -> None:
        """`own` are the outputs of the reference as PyTorch runs it."""
        self._reference, self._own, self._precision = reference, own, precision
        dtypes = {operand.dtype for operand in checking.op_case.inputs.values()}
        self._replays = Replays(
            reference,
            getattr(torch, checking.op_case.case.dtype),
            precision,
            torch.float64 if "float64" in dtypes else double_as,
        )
        for exact, (name, tensor) in zip(self._replays.exact, own.items(), strict=False):
            if (exact.value.shape, exact.dtype) != (as_real(tensor).shape, tensor.dtype):
                raise RuntimeError(f"in float64 its output {name} has another shape or dtype")
        self._stages = _STAGES_WITH_JUMPS if self._replays.jumps else _STAGES
        self._limits: dict[int, list[Limits]] = {}
        self._own_errors: dict[int, dict[str, tuple[Factors, float]]] = {}
        self.keeps_stages = True
        """False saves memory, and it then judges only once."""

    @property
    def size_bytes(self) -> int:
        """The most that it holds."""
        elements = sum(each.value.numel() for each in self._replays.exact)
        return elements * (32 + 4 * len(self._stages))

    def verdict(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        """Each output's error, or Wrong."""
        outputs, tolerance = self._in_exact_order(outputs), checking.tolerance
        for stage in self._stages:
            if (decided := self._decide(outputs, stage, tolerance)) is not None:
                break
        assert decided is not None
        found, bounds = decided
        del decided

        errors = {}
        for name, (limits, widening, shown) in bounds.items():
            comparison, factors = found[name], widening.times(tolerance)
            if comparison.exceeds(factors):
                poison = checking.own_poison
                reason = explain(name, outputs[name], limits, comparison, factors, poison)
                del found, comparison
                raise Wrong(reason + self._narrower_precision(outputs, checking))
            if shown > _MOST_WIDENING:
                raise UsageError(
                    f"as PyTorch runs the reference, its {name} is {shown:.0e} times the bound "
                    "away from the result in float64, so nothing can be checked against either. "
                    "Make it less sensitive to rounding."
                )
            error, own = comparison.typical, self._of_own(stage)[name][1]
            errors[name] = OutputError(
                worst_share=round(comparison.worst / factors.element, 4),
                bias_share=round(comparison.bias / factors.average, 4),
                over_torch=round(error / own, 3) if own else None if error else 1.0,
                widened=max(round(shown, 2), 1.01) if shown > 1 else None,
            )
        return errors

    def _decide(
        self, outputs: Tensors, stage: int, tolerance: float
    ) -> tuple[dict[str, Comparison], dict[str, Widened]] | None:
        """None if more replays might pass it. They need this stage's memory."""
        found = dict(self._compare(outputs, stage))
        bounds = {k: Widened(v) for k, v in zip(found, self._at(stage), strict=False)}
        failing = [name for name in found if found[name].share > tolerance]

        def is_decided() -> bool:
            gross = (_is_gross(found[k], bounds[k].factors.element * tolerance) for k in failing)
            is_last = stage == self._stages[-1]
            return not failing or is_last or (not self._replays.jumps and any(gross))

        if not is_decided():
            return None
        # An error is gross only if the reference's own is not.
        for name in failing:
            bounds[name] = self._widened(name, bounds[name].limits, stage)
            if bounds[name].limits not in self._at(stage):
                again = bounds[name].limits.compare(outputs[name], self._own[name])
                found[name] = dataclasses.replace(again, typical=found[name].typical)
        return (found, bounds) if is_decided() else None

    def _widened(self, name: str, limits: Limits, stage: int) -> Widened:
        return widen(limits, self._own[name], self._of_own(stage)[name][0])

    def cannot_tell(self, errors: dict[str, OutputError]) -> Iterator[tuple[str, str]]:
        """The outputs that would pass whatever the inputs were, and why."""
        stage, all_limits = next(iter(self._limits.items()))
        for name, limits in zip(self._own, all_limits, strict=False):
            bound = self._widened(name, limits, stage) if errors[name].widened else Widened(limits)
            if (why := bound.limits.cannot_tell(bound.factors.element)) is not None:
                yield name, why

    @property
    def unknown_steps(self) -> list[str]:
        return list(self._replays.trace.unknown_steps)

    def _at(self, stage: int) -> list[Limits]:
        if stage not in self._limits:
            if not self.keeps_stages:
                self._limits.clear()
            self._replays.advance(stage)
            self._limits[stage] = list(map(Limits, self._replays.exact, self._replays.spreads()))
        return self._limits[stage]

    def _compare(self, outputs: Tensors, stage: int) -> Iterator[tuple[str, Comparison]]:
        all_limits, owns = self._at(stage), self._in_exact_order(self._own)
        for (name, own), limits in zip(owns.items(), all_limits, strict=False):
            if (scores_at := limits.exact.scores_at) is None or not own.numel():
                yield name, limits.compare(outputs[name], own)
            else:
                yield name, limits.compare_choice(outputs[name], own, all_limits[scores_at])

    def _of_own(self, stage: int) -> dict[str, tuple[Factors, float]]:
        """By output, the reference's own shares of the limits, and its typical error."""
        if stage not in self._own_errors:
            found = self._compare(self._in_exact_order(self._own), stage)
            self._own_errors[stage] = {name: (each.needs, each.typical) for name, each in found}
        return self._own_errors[stage]

    def _in_exact_order(self, outputs: Tensors) -> Tensors:
        """The results of a top-k that is not sorted may come in any order."""
        for name, exact in zip(self._own, self._replays.exact, strict=False):
            if exact.ordered or exact.scores_at is None or exact.rows is None:
                continue
            rows, indices = exact.rows.flatten(), outputs[name].long().flatten()
            table = self._replays.exact[exact.scores_at].value
            wanted = exact.value.flatten()

            def ranks(chosen: Tensor, table: Tensor = table, rows: Tensor = rows) -> Tensor:
                order = chosen.argsort(stable=True)
                scores = table[rows, chosen.clamp(0, table.size(1) - 1)]
                order = order[scores[order].argsort(stable=True)]
                return order[rows[order].argsort(stable=True)]

            source = torch.empty_like(indices).scatter_(0, ranks(wanted), ranks(indices))
            return {
                key: each.flatten()[source].view(each.shape)
                if each.shape == exact.value.shape
                else each
                for key, each in outputs.items()
            }
        return outputs

    def _narrower_precision(self, outputs: Tensors, checking: Checking) -> str:
        if not self._replays.trace.has_wide_products or checking.op_case.case.dtype != "float32":
            return ""
        wider_first: tuple[Precision, ...] = ("float32", "float16", "tf32", "bfloat16")
        # TF32 is the usual cause, and its bound holds float16's.
        narrower = [
            each
            for each in wider_first[wider_first.index(self._precision) + 1 :]
            if each != "float16"
        ]
        # The narrowest goes first, as what it does not explain, no other does.
        explaining = list(
            itertools.takewhile(
                lambda each: self._passes_in(each, outputs, checking), narrower[::-1]
            )
        )
        if not explaining:
            return ""
        return (
            f". Products in {explaining[-1]} would explain it: if that is meant, "
            f"give --precision {explaining[-1]}"
        )

    def _passes_in(self, precision: Precision, outputs: Tensors, checking: Checking) -> bool:
        judge = Judge(self._reference, self._own, checking, precision)
        judge.keeps_stages = False
        for stage in _STAGES[:3]:
            found = [each for _, each in judge._compare(outputs, stage)]
            if all(each.share <= checking.tolerance for each in found):
                return True
            if any(_is_gross(each, checking.tolerance) for each in found):
                break
        return False


def _is_gross(found: Comparison, factor: float) -> bool:
    far_outside = int((found.shares > _GROSS_BOUNDS * factor).count_nonzero())
    return far_outside > max(_GROSS_SHARE * found.shares.numel(), 4)
