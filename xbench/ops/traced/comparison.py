"""One output against its exact value and its spread: the worst element, slice and bias."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xbench.dtypes import FACTS, name_of
from xbench.ops.traced.bound import ELEMENT_SIGMAS, Exact, Spread, as_real
from xbench.ops.traced.noise import in_parts

# The last rounding's bound, in its largest errors. A sound kernel may round a few times more.
_LAST_ROUNDINGS = 4.0
_SLICE_SIGMAS, _SLICE_ELEMENTS = 3.0, 32
_SCORE_SIGMAS = 4.0
# The share of the spread that may be bias. Truncating gives 0.72. In float32, a rounded constant
# or an approximate function moves every element one way.
_BIAS_SIGMAS, _BIAS_SIGMAS_32 = 0.2, 1.0
_FEWEST_ROWS = 4
# Rounding to nearest agrees with truncating on half of the values. After a shared factor that was
# rounded down, it agrees on up to nine tenths.
_TRUNCATED_SHARE, _FEWEST_VALUES, _SAMPLE_ELEMENTS = 0.97, 64, 1 << 16
# A float32 step may flush a subnormal that a later step scales up.
_UNDERFLOW = 2.0**-100
NEVER = 1e9
"""The share of its bound that stands for an error which no wider bound would pass."""


class Factors(NamedTuple):
    """How far the limits are widened."""

    element: float = 1.0
    average: float = 1.0
    """For the tests that average over many elements: of the slices, and of the bias."""

    def times(self, tolerance: float) -> "Factors":
        return Factors(self.element * tolerance, self.average * tolerance)


@dataclass(frozen=True)
class Comparison:
    """Each figure is a share of its limit, so over 1 fails."""

    shares: Tensor
    """Each element's error over its bound."""
    worst: float = 0.0
    slice: float = 0.0
    slice_at: tuple[int, int] | None = None
    """The axis and the index of the worst slice. None for the whole output."""
    bias: float = 0.0
    typical: float = 0.0
    """The root-mean-square error, in spreads."""

    @property
    def needs(self) -> Factors:
        """The least with which it passes."""
        return Factors(self.worst, max(self.slice, abs(self.bias)))

    @property
    def share(self) -> float:
        return max(self.needs)

    def exceeds(self, factors: Factors) -> bool:
        return self.needs.element > factors.element or self.needs.average > factors.average


class Limits:
    """Of one output, after some number of replays."""

    def __init__(self, exact: Exact, spread: Spread) -> None:
        self.exact, self.spread, dtype = exact, spread, exact.dtype
        self._dtype = dtype.to_real() if dtype.is_complex else dtype
        self._unit = self._step = 0.0
        if exact.computed and not exact.is_discrete:
            facts = FACTS[name_of(self._dtype)]
            # A float32 result may come from an approximate division, two ulps off.
            self._unit = facts.eps if facts.size_bytes > 2 else facts.eps / 2
            self._step = max(facts.smallest_step, _UNDERFLOW)
            if self._dtype == torch.float16:
                # A factor may have been rounded as a subnormal, and then scaled up.
                total = sum(
                    float(p.nan_to_num(0, 0, 0).square().sum()) for (p,) in in_parts(exact.value)
                )
                self._step *= max(math.sqrt(total / max(exact.value.numel(), 1)), 1)

    def target(self, value: Tensor) -> Tensor:
        """A value that was only copied must be the same but for the output's own dtype."""
        return value if self.exact.computed else value.to(self._dtype).double()

    def sigma_and_bound(self, value: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        last = value.abs().nan_to_num_(0.0, 0.0, 0.0).mul_(self._unit).clamp_min_(self._step)
        earlier = earlier.double()
        return last.hypot(earlier), last.mul_(_LAST_ROUNDINGS).hypot_(earlier * ELEMENT_SIGMAS)

    def compare(self, output: Tensor, own: Tensor | None) -> Comparison:
        """`own` is the reference's result. Where no bound would pass it, its values pass."""
        got, exact = as_real(output), self.exact
        own = None if own is None else as_real(own)
        if not got.numel():
            return Comparison(got.float())
        if exact.is_discrete:
            low, high = (
                exact.value if end is None else end for end in (self.spread.low, self.spread.high)
            )
            right = ((got >= low) & (got <= high)) | (got.isnan() & exact.value.isnan())
            return _right_or_wrong(right if own is None else right | _same(got, own))

        if (crossings := self.spread.crossings) is not None:
            infinity, low, high = crossings
            room = self.sigma_and_bound(high.double(), (high - low) / ELEMENT_SIGMAS)[1]
            as_replayed = (got == infinity) | ((got >= low - room) & (got <= high + room))
            got = got.where(~as_replayed, exact.value.to(got.dtype))
        shares, sigmas, signed = (torch.empty_like(got, dtype=torch.float32) for _ in range(3))
        total_sigma = got.new_zeros((), dtype=torch.float64)
        parts = in_parts(
            got, exact.value, self.spread.sigma, got if own is None else own, shares, sigmas, signed
        )
        for part, value, earlier, owns, to_shares, to_sigmas, to_signed in parts:
            sigma, bound = self.sigma_and_bound(value, earlier)
            error = part.double() - self.target(value)
            share = error.abs().div_(bound)
            if not share.max() < NEVER:
                overflows = part.isinf() & (
                    part.sign() * value + bound > torch.finfo(part.dtype).max
                )
                agree = (error == 0) | _same(part, value) | overflows
                share = share.nan_to_num_(NEVER, NEVER).clamp_max_(NEVER)
                agree |= (share == NEVER) & _same(part, owns) & (own is not None)
                share.masked_fill_(agree, 0.0)
                error = error.nan_to_num_(0.0, 0.0, 0.0).masked_fill_(agree, 0.0)
            to_shares.copy_(share)
            to_sigmas.copy_(error.div_(sigma).nan_to_num_(0.0, NEVER, -NEVER).clamp_(-NEVER, NEVER))
            # From the rounded value, so that rounding to nearest has no bias on any inputs.
            ordinary = (value.abs() >= torch.finfo(part.dtype).tiny) & (error != 0) | (
                part == value
            )
            away = (part.double() - value.to(part.dtype)).mul_(value.sign()).div_(sigma)
            counted = ordinary & away.isfinite() & (value != 0)
            to_signed.copy_(away.masked_fill_(~counted, math.nan))
            total_sigma += (sigma * counted).sum()
        typical = float(sigmas.square_().mean().sqrt())
        slice_share, at = _worst_slice(sigmas, typical)
        # The parts are views, so they would keep it in memory too.
        del sigmas, to_sigmas, parts
        margin = _BIAS_SIGMAS if got.element_size() == 2 else _BIAS_SIGMAS_32
        # A rounded factor that the whole output shares, such as a norm, does not average out.
        margin += 3 * self.spread.net / float(total_sigma) if total_sigma else 0
        bias = _bias(signed, margin)
        if bias < 0 and got.element_size() == 2:
            truncated = _share_truncated(got, exact.value) / _TRUNCATED_SHARE
            bias = min(bias, -truncated) if truncated > 1 else bias
        return Comparison(shares, float(shares.max()), slice_share, at, bias, typical)

    def compare_choice(self, output: Tensor, own: Tensor | None, scores: "Limits") -> Comparison:
        """An index is right if its score is as good as the exact index's, within the noise."""
        got, wanted, rows = output.long(), self.exact.value, self.exact.rows
        assert rows is not None
        table, candidates = scores.exact.value, scores.exact.value.size(1)
        within = got.clamp(0, candidates - 1)
        theirs, best = table[rows, within], table[rows, wanted]
        right = _same(theirs, best)
        if not scores.exact.is_discrete:
            room = [
                scores.sigma_and_bound(table[rows, at], scores.spread.sigma[rows, at])[0]
                for at in (within, wanted)
            ]
            right |= (theirs - best).abs() <= _SCORE_SIGMAS * room[0].hypot(room[1])

        def repeats(indices: Tensor) -> Tensor:
            _, which, counts = (rows * candidates + indices).unique(
                return_inverse=True, return_counts=True
            )
            found: Tensor = counts[which]
            return found

        if own is not None:
            right |= got == own
        return _right_or_wrong(right & (got == within) & (repeats(within) <= repeats(wanted)))

    def cannot_tell(self, widening: float) -> str | None:
        """Why a kernel that ignores its inputs would pass, if one would."""
        exact = self.exact
        if exact.is_discrete or not exact.value.numel():
            constant = exact.value.numel() > 1 and bool(
                (exact.value == exact.value.flatten()[0]).all()
            )
            return "is constant" if constant else None
        low, high = -math.inf, math.inf
        for value, earlier in in_parts(exact.value, self.spread.sigma):
            bound = (
                self.sigma_and_bound(value, earlier)[1]
                .mul_(widening)
                .masked_fill_(~value.isfinite(), math.nan)
            )
            low = max(low, float((value - bound).nan_to_num_(-math.inf, math.inf, -math.inf).max()))
            high = min(
                high, float((value + bound).nan_to_num_(math.inf, math.inf, -math.inf).min())
            )
            if low > high:
                return None
        if math.isinf(low):
            return "has no finite value"
        if low <= 0 <= high:
            return "is zero within its bound"
        return "is constant within its bound" if exact.value.numel() > 1 else None


def _same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _right_or_wrong(right: Tensor) -> Comparison:
    shares = (~right).float().mul_(NEVER)
    return Comparison(shares, float(shares.max()))


def _worst_slice(squares: Tensor, typical: float) -> tuple[float, tuple[int, int] | None]:
    """The root-mean-square error of the whole, or of one index of one axis."""
    worst: tuple[float, tuple[int, int] | None] = typical / (1 + 4 / squares.numel() ** 0.5), None
    for axis, size in enumerate(squares.shape):
        if squares.numel() >= _SLICE_ELEMENTS * size and size > 1:
            others = [other for other in range(squares.dim()) if other != axis]
            mean, index = squares.mean(others).max(0)
            if (share := float(mean.sqrt()) / _SLICE_SIGMAS) > worst[0]:
                worst = share, (axis, int(index))
    return worst


def _share_truncated(got: Tensor, value: Tensor) -> float:
    """The share that is the exact value cut short, which the spread of earlier steps can hide."""
    some = slice(None, None, value.numel() // _SAMPLE_ELEMENTS | 1)
    got, value = got.flatten()[some], value.flatten()[some]
    nearest = value.to(got.dtype)
    inexact = (nearest != value) & nearest.isfinite() & (value.abs() >= torch.finfo(got.dtype).tiny)
    got, value, nearest = got[inexact], value[inexact], nearest[inexact]
    goes_up = nearest.abs() > value.abs()
    if len(nearest[goes_up].float().unique()) < _FEWEST_VALUES:
        return 0.0
    cut = nearest.view(torch.int16) - goes_up.to(torch.int16)
    return float((got.view(torch.int16) == cut).float().mean())


def _bias(signed: Tensor, margin: float) -> float:
    """The mean error away from zero. The errors of a row, or of a column, can share one cause."""
    table = signed.reshape(-1, signed.size(-1) if signed.dim() > 1 else 1)
    counted = table.isnan().logical_not_()
    # `nanmean` may count in a copy with 8 bytes for each element.
    means = [table.nansum(axis) / counted.sum(axis, dtype=table.dtype) for axis in (1, 0)]
    means = [each[~each.isnan()] for each in means]
    if len(means[0]) < _FEWEST_ROWS:
        return 0.0
    # The second term is for a standard deviation that is taken from few values.
    scatter = max(
        (6 + 200 / len(each) ** 2) * float(each.std()) / len(each) ** 0.5
        for each in means
        if len(each) >= _FEWEST_ROWS
    )
    return float(means[0].mean() / (margin + scatter))
