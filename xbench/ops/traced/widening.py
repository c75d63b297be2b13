"""Widening a bound until the reference, as PyTorch runs it, is within it."""

import dataclasses
import math
from typing import NamedTuple

from torch import Tensor

from xbench.ops.traced.bound import as_real
from xbench.ops.traced.comparison import Limits

# Room for a reference whose own error changes from call to call, as with atomic adds.
_ROOM = 1.5
_SAMPLE_ELEMENTS = 1 << 16


class Widened(NamedTuple):
    limits: Limits
    factor: float
    """On those limits."""
    typical: float
    """The geometric mean, over the elements, of the new bound over the old."""


def widen(limits: Limits, own: Tensor, own_share: float) -> Widened:
    """By a factor, or by the size of the reference's own errors: whichever is stricter.

    A sum that PyTorch keeps in 16 bits is far outside the bound only where it happens to be near
    zero. The factor that passes those elements would pass anything.
    """
    scaled = Widened(limits, max(_ROOM * own_share, 1.0), max(_ROOM * own_share, 1.0))
    if own_share <= 1 or limits.exact.is_discrete:
        return scaled
    value, spread = limits.exact.value, limits.spread
    errors = (as_real(own) - value).nan_to_num_(0.0, 0.0, 0.0)
    floor = errors.square().mean().sqrt().to(spread.sigma.dtype)
    net = math.hypot(spread.net, float(errors.mul_(value.sign()).nansum()))
    raised = Limits(
        limits.exact, dataclasses.replace(spread, sigma=spread.sigma.hypot(floor), net=net)
    )
    factor = max(_ROOM * raised.compare(own, own).share, 1.0)

    def bounds(each: Limits) -> Tensor:
        some = slice(None, None, value.numel() // _SAMPLE_ELEMENTS | 1)
        return each.sigma_and_bound(value.flatten()[some], each.spread.sigma.flatten()[some])[1]

    typical = factor * float((bounds(raised) / bounds(limits)).log_().nanmean().exp())
    return Widened(raised, factor, typical) if typical < scaled.typical else scaled
