"""The parts that an error bound is made of: docs/checking.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xbench.dtypes import FACTS

if TYPE_CHECKING:
    import torch
    from torch import Tensor

EPS32 = FACTS["float32"].eps
_UNDERFLOW = 2.0**-64

TRUNCATES_BFLOAT16 = "may truncate to bfloat16"
"""A deviation that a backend may declare in its `habits`."""
SUMS_IN_16_BITS = "on a CPU, sums its weights' gradients in 16 bits"
CPU_HABITS = (SUMS_IN_16_BITS,)
"""These count on no other device."""


@dataclass(frozen=True)
class Expected:
    """An exact output, and how far a correct kernel may be from it before its last rounding."""

    value: Tensor
    rounding: Tensor | float = 0.0
    """The most that the permitted earlier roundings add. They average out over many elements."""
    slack: Tensor | float = 0.0
    """The most that float32 arithmetic adds, and whatever else can move a whole row one way."""
    shifts: tuple[Tensor, ...] = ()
    """What each permitted rounding does to these exact inputs. Rows of few distinct values round
    alike, so the bias test allows for that rather than assume that it averages out."""
    may_be_nan: Tensor | bool = False
    """Where NaN is right too."""

    @property
    def size_bytes(self) -> int:
        parts = (self.value, self.rounding, self.slack, *self.shifts)
        return sum(getattr(part, "nbytes", 0) for part in parts)


def float64_device(device: torch.device) -> torch.device:
    """Where float64 and 64-bit integer work is done for a device. An NPU has no float64."""
    import torch

    return device if device.type == "cuda" else torch.device("cpu")


def half_ulp(dtype: str) -> float:
    """The largest relative error of one rounding to nearest."""
    return FACTS[dtype].eps / 2


def rounding_error(values: Tensor, dtype: str) -> Tensor:
    """What rounding float64 `values` to `dtype` adds to them; nothing where they overflow."""
    import torch

    return (values.to(getattr(torch, dtype)).double() - values).nan_to_num_(0.0, 0.0, 0.0)


def sum_error(width: int) -> float:
    """The relative error allowed to a float32 sum of `width` varied terms, in any order.

    Pairwise sums need only the constant. A running sum's error grows as √width, and linearly
    once its terms are near one ulp of the sum, as in PyTorch's softmax along an outer axis.
    """
    return EPS32 * (8 + 2 * math.sqrt(width) + width / 24)


def row_sum_error(rows: Tensor) -> Tensor:
    """As `sum_error`, for each row, whose values may repeat.

    Equal terms are all rounded the same way, so a running sum's errors add up rather than cancel.
    Half an ulp of each partial sum comes to at most 3/16 of an epsilon for each term. That is
    allowed in full where a third of a row's elements equal the one before, and not under 7%.
    """
    width = rows.shape[-1]
    repeats = (rows[..., 1:] == rows[..., :-1]).sum(-1, keepdim=True).to(rows.dtype)
    worst = (3 * repeats).clamp_max_(width) * (3 / 16)
    return sum_error(width) + EPS32 * (worst - width / 24).clamp_min_(0)


def integer_bound(value: Tensor, dtype: str, width: int) -> Expected:
    """As `default_bound`, but with the last rounding it stays under 1, so off by one is wrong."""
    bound = default_bound(value, dtype, width)
    return Expected(value, slack=(value * 0 + bound.rounding + bound.slack).clamp_max_(0.45))


def default_bound(value: Tensor, dtype: str, width: int) -> Expected:
    """For an op that gives only its exact result: two earlier roundings, a sum and an exp."""
    size = value.abs()
    rounding = size * (2 * half_ulp(dtype)) + FACTS[dtype].smallest_step
    # A tiny result has come out of an exp, whose argument's rounding is then a relative error, or
    # of a float32 step that underflowed before it was scaled up again.
    exponent = size.clamp(_UNDERFLOW, 1).log_().neg_()
    return Expected(value, rounding, size * (sum_error(width) + 2 * EPS32 * exponent) + _UNDERFLOW)
