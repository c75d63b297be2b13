"""Widening a bound until the reference, as PyTorch runs it, is within it."""

import dataclasses
import math
from typing import NamedTuple

import torch
from torch import Tensor

from xbench.ops.traced.bound import as_real
from xbench.ops.traced.comparison import Factors, Limits
from xbench.ops.traced.noise import in_parts

# Room for a reference whose own error changes from call to call, as with atomic adds.
_ROOM = 1.5
_SAMPLE_ELEMENTS = 1 << 16


class Widened(NamedTuple):
    limits: Limits
    factors: Factors = Factors()
    """On those limits."""
    typical: float = 1.0
    """The geometric mean of the new bound over the old, where the reference is not exact."""


def widen(limits: Limits, own: Tensor, own_needs: Factors) -> Widened:
    """By factors, or by the size of the reference's own errors: whichever is stricter.

    A sum that PyTorch keeps in 16 bits is far outside the bound only where it happens to be near
    zero. The factor that passes those elements would pass anything.
    """
    factors = _with_room(own_needs)
    scaled = Widened(limits, factors, max(factors))
    if max(own_needs) <= 1 or limits.exact.is_discrete:
        return scaled
    value, spread = limits.exact.value, limits.spread
    squares, away, some = _own_errors(as_real(own), value)
    floor = spread.sigma.new_tensor(math.sqrt(squares / value.numel()))
    net = math.hypot(spread.net, away)
    raised = Limits(
        limits.exact, dataclasses.replace(spread, sigma=spread.sigma.hypot(floor), net=net)
    )
    factors = _with_room(raised.compare(own, own).needs)

    def bounds(each: Limits) -> Tensor:
        return each.sigma_and_bound(value.flatten()[some], each.spread.sigma.flatten()[some])[1]

    typical = max(factors) * float((bounds(raised) / bounds(limits)).log_().nanmean().exp())
    return Widened(raised, factors, typical) if typical < scaled.typical else scaled


def _own_errors(own: Tensor, value: Tensor) -> tuple[float, float, Tensor]:
    """The sum of their squares; their sum away from zero; and some flat indices that have one.

    A strided transposed convolution can be nearly all exact zeros, whose bound is next to nothing.
    In the sample, they would make any floor look like a huge widening.
    """
    squares, away, start, samples = 0.0, 0.0, 0, []
    for part, exact in in_parts(own, value):
        errors = (part - exact).nan_to_num_(0.0, 0.0, 0.0)
        inexact, wanted = errors.nonzero().flatten(), _SAMPLE_ELEMENTS * len(part) // value.numel()
        samples.append(inexact[:: len(inexact) // max(wanted, 1) | 1] + start)
        squares += float(errors.square().sum())
        away += float(errors.mul_(exact.sign()).nansum())
        start += len(part)
    return squares, away, torch.cat(samples)


def _with_room(needs: Factors) -> Factors:
    """Each by itself: a few elements that are far off must not excuse an error in all of them."""
    return Factors(*(max(_ROOM * each, 1.0) for each in needs))
