"""Each output's exact value, and how far replays with disturbed steps spread around it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xbench.dtypes import Precision
from xbench.ops.precision import products_in
from xbench.ops.traced.arithmetic import Arithmetic, SharedWrite
from xbench.ops.traced.noise import Noise
from xbench.ops.traced.rounding import Trace
from xbench.ops.traced.values import Traced, is_inexact

ELEMENT_SIGMAS = 6.0
"""A step is disturbed by its largest rounding error, which is 2.4 times the usual one."""
# Louder than a rounding, so that replays cross the kinks of relu and max. A spread is divided by
# this again, unless the output can jump, as a jump does not grow with the noise.
_LOUDNESS, _LOUDNESS_WITH_JUMPS = 4.0, 2.0


@dataclass(frozen=True)
class Exact:
    """An output, or the scores from which an output's indices were chosen."""

    value: Tensor
    """Float64, with a complex number as two; or the integers themselves."""
    dtype: torch.dtype
    is_discrete: bool
    computed: bool
    jumps: bool
    scores_at: int | None = None
    """For the indices of a Choice, where its scores are in the list of all these."""
    rows: Tensor | None = None
    ordered: bool = True


@dataclass(frozen=True)
class Spread:
    sigma: Tensor
    """Of each element. It leaves out the last rounding, unless a later step has read the values."""
    net: float = 0.0
    """Of the sum of the errors away from zero."""
    low: Tensor | None = None
    high: Tensor | None = None
    """For discrete values that can jump, the least and the greatest in any replay."""
    crossings: "Crossings | None" = None


class Crossings(NamedTuple):
    """Where a jump decides whether an element is masked with an infinity, which no σ can hold."""

    infinity: Tensor
    """The one that a replay gave. NaN elsewhere, as in the other two."""
    low: Tensor
    high: Tensor
    """The range of the finite values that replays gave in place of an infinity."""


def as_real(tensor: Tensor) -> Tensor:
    """In a dtype that has every operator."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point():
        return tensor.float() if tensor.element_size() == 1 else tensor
    return tensor if tensor.dtype.is_signed else tensor.long()


class Replays:
    """`reference` makes its inputs with the Arithmetic that it is given."""

    def __init__(
        self,
        reference: Callable[[Arithmetic], Sequence[Tensor]],
        dtype: torch.dtype,
        precision: Precision,
        double_as: torch.dtype = torch.float32,
    ) -> None:
        self._reference, self.trace = reference, Trace(dtype, precision, double_as)
        first = None
        with suppress(SharedWrite):
            first = self._run(None)
        if first is None:
            self.trace = Trace(dtype, precision, double_as, shares_casts=False)
        tracked, scores_at = first or self._run(None)
        self.exact = [
            Exact(
                as_real(each.wide).contiguous(),
                each.dtype,
                is_discrete=not is_inexact(each.dtype) or each.element_size() == 1,
                computed=each.history.computed,
                jumps=each.history.jumps or self.trace.branches,
                scores_at=scores_at.get(at),
                rows=each.rows,
                ordered=each.history.choice is None or each.history.choice.ordered,
            )
            for at, each in enumerate(tracked)
        ]
        self.jumps = any(each.jumps and each.scores_at is None for each in self.exact)
        self._varies = self.trace.branches or any(each.history.name is None for each in tracked)
        self._loudness = _LOUDNESS_WITH_JUMPS if self.jumps else _LOUDNESS
        self._totals = [
            _Totals(each, torch.promote_types(double_as, torch.float32)) for each in self.exact
        ]
        self._tried = self._done = 0

    def deviations(self) -> Iterator[list[Tensor]]:
        """Runs more replays, and gives each one's differences from the exact values."""
        while True:
            number, self._tried = self._tried, self._tried + 1
            try:
                tracked, _ = self._run(Noise(number, self._loudness))
                values = [as_real(each.wide) for each in tracked]
                if [each.shape for each in values] != [each.value.shape for each in self.exact]:
                    raise RuntimeError("the shapes of its outputs turn on a rounding")
            except (MemoryError, torch.OutOfMemoryError):
                raise
            except Exception:
                # The noise may have left the reference's domain, as with a Cholesky factor's.
                if self._tried > 4 * (self._done + 2):
                    raise
                continue
            self._done += 1
            del tracked
            yield [
                totals.add(values.pop(0), 1 if totals.exact.jumps else self._loudness)
                for totals in self._totals
            ]

    def advance(self, count: int) -> None:
        """Until there have been this many in all."""
        for _ in range(count - self._done if self._varies else 0):
            next(self.deviations())

    def spreads(self) -> list[Spread]:
        return [totals.spread(max(self._done, 1)) for totals in self._totals]

    def _run(self, noise: Noise | None) -> tuple[list[Traced], dict[int, int]]:
        """The outputs, and after them the scores of those that are chosen indices."""
        arithmetic = Arithmetic(self.trace, noise)
        with products_in("float32"):
            with arithmetic.running():
                returned = self._reference(arithmetic)
            tracked = [arithmetic.traced(each) for each in returned]
        scores_at = {}
        for at, output in enumerate(list(tracked)):
            choice = output.history.choice if output.rows is not None else None
            if choice is not None and (scores := choice.scores()) is not None:
                scores_at[at] = len(tracked)
                tracked.append(scores)
        return tracked, scores_at


class _Totals:
    def __init__(self, exact: Exact, dtype: torch.dtype) -> None:
        self.exact, self._net_squares = exact, 0.0
        self._root_squares = self._largest = exact.value.new_zeros((), dtype=dtype)
        self._low = self._high = exact.value if exact.is_discrete and exact.jumps else None
        self._crossings: Crossings | None = None

    def add(self, value: Tensor, loudness: float) -> Tensor:
        if self._low is not None and self._high is not None:
            self._low, self._high = self._low.fmin(value), self._high.fmax(value)
        if self.exact.is_discrete:
            return self._largest
        exact = self.exact.value.to(self._root_squares.dtype)
        deviation = (value - exact).nan_to_num_(0.0, 0.0, 0.0).div_(loudness)
        # Not a sum of squares, which would underflow for a softmax's smallest values.
        self._root_squares = self._root_squares.hypot(deviation)
        self._net_squares += float(exact.sign().mul_(deviation).nansum()) ** 2
        if self.exact.jumps:
            self._largest = self._largest.maximum(deviation.abs())
            self._add_crossings(value, exact)
        return deviation

    def _add_crossings(self, value: Tensor, exact: Tensor) -> None:
        masked, kept = value.isinf() & exact.isfinite(), value.isfinite() & exact.isinf()
        if not (masked | kept).any():
            return
        infinity, finite = value.where(masked, math.nan), value.where(kept, math.nan)
        old = self._crossings or Crossings(infinity, finite, finite)
        self._crossings = Crossings(
            old.infinity.fmin(infinity), old.low.fmin(finite), old.high.fmax(finite)
        )

    def spread(self, count: int) -> Spread:
        # A jump that only one replay took is as right as the others.
        sigma = (self._root_squares / math.sqrt(count)).maximum(self._largest / 2)
        sigma = sigma.contiguous().expand_as(self.exact.value)
        net = math.sqrt(self._net_squares / count)
        return Spread(sigma, net, self._low, self._high, self._crossings)
