"""The parts that an error bound is made of: docs/checking.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

EPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23}
EPS32 = EPS["float32"]
SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "float32": 2.0**-126}
# Float32 arithmetic may flush its own subnormals, which are also bfloat16's.
SUBNORMAL_STEP = {"float16": 2.0**-24, "bfloat16": 2.0**-126, "float32": 2.0**-126}
_UNDERFLOW = 2.0**-64

TRUNCATES_BFLOAT16 = "may truncate to bfloat16"
"""A habit that a backend may declare."""


@dataclass(frozen=True)
class Expected:
    """An exact output, and how far a sound kernel may be from it before its last rounding."""

    value: Tensor
    rounding: Tensor | float = 0.0
    """The most that the permitted earlier roundings add. They average out over many elements."""
    slack: Tensor | float = 0.0
    """The most that float32 arithmetic adds, and whatever else can move a whole row one way."""
    shifts: tuple[Tensor, ...] = ()
    """What each permitted rounding does to these very inputs. Rows of few distinct values round
    alike, so the bias test allows for that rather than assume that it averages out."""


def half_ulp(dtype: str) -> float:
    """The largest relative error of one rounding to nearest."""
    return EPS[dtype] / 2


def rounding_error(values: Tensor, dtype: str) -> Tensor:
    """What rounding float64 `values` to `dtype` adds to them; nothing where they overflow."""
    import torch

    return (values.to(getattr(torch, dtype)).double() - values).nan_to_num_(0.0, 0.0, 0.0)


def sum_error(width: int) -> float:
    """The relative error allowed to a float32 sum of `width` terms, in any order.

    Pairwise sums need only the constant. A running sum wanders as the square root, and drifts
    linearly once its terms fall near its last place, as PyTorch's softmax down an outer axis does.
    """
    return EPS32 * (8 + 2 * math.sqrt(width) + width / 24)


def default_bound(value: Tensor, dtype: str, width: int) -> Expected:
    """For an op that gives only its exact result: two earlier roundings, a sum and an exp."""
    size = value.abs()
    rounding = size * (2 * half_ulp(dtype)) + SUBNORMAL_STEP[dtype]
    # A tiny result has come out of an exp, whose argument's rounding is then a relative error, or
    # of a float32 step that underflowed before it was scaled up again.
    exponent = size.clamp(_UNDERFLOW, 1).log_().neg_()
    return Expected(value, rounding, size * (sum_error(width) + 2 * EPS32 * exponent) + _UNDERFLOW)
