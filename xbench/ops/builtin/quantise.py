"""Per-row int8 quantisation of a norm's result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.dtypes import FACTS
from xbench.ops.bound import EPS32, Expected, half_ulp, rounding_error
from xbench.ops.rowwise.op import Rows

if TYPE_CHECKING:
    from torch import Tensor

LARGEST_CODE = 127
TRUNCATES = "truncates its int8 codes"
"""A deviation that a backend may declare in its `habits`."""


def quantise(v: Tensor, x_scale: Tensor | None) -> dict[str, Tensor]:
    import torch

    v = v.float() if x_scale is None else v * x_scale
    largest = v.abs().amax(-1, keepdim=True)
    scale = (largest / LARGEST_CODE).clamp_min(FACTS["float32"].smallest_normal)
    return {"y": (v / scale).round().to(torch.int8), "y_scale": scale}


def expect_quantised(y: Expected, dtype: str, rows: Rows) -> dict[str, Expected]:
    """The codes and scales of `y`, which may be rounded to `dtype` before and after smoothing."""
    smoothing = rows.inputs.get("x_scale")
    gain = y.value.new_ones(()) if smoothing is None else smoothing
    v = y.value * gain
    size = v.abs()
    roundings = 1 if smoothing is None else 2
    rounding = (y.rounding + FACTS[dtype].smallest_step) * gain.abs()
    rounding = rounding + size * (roundings * half_ulp(dtype)) + FACTS[dtype].smallest_step
    slack = y.slack * gain.abs() + size * (4 * EPS32)

    largest = size.amax(-1, keepdim=True)
    max_error = (size + rounding + slack).amax(-1, keepdim=True) - largest
    # Any finite scale is correct for a row of zeros.
    max_error = max_error.masked_fill(largest == 0, float("inf"))
    y_scale = Expected(largest / LARGEST_CODE, slack=max_error / LARGEST_CODE)

    own_scale = rows.outputs["y_scale"]
    per_code = (1 / own_scale).masked_fill((largest == 0) | (own_scale == 0), 0.0)
    codes = v * per_code
    shifts = [s * gain * per_code for s in (*y.shifts, rounding_error(y.value, dtype))]
    if TRUNCATES in rows.habits:
        # Truncating is rounding to nearest, half a code closer to zero.
        codes = codes.sign() * (codes.abs() - 0.5).clamp_min(0)
    per_code = per_code.abs()
    return {
        "y_scale": y_scale,
        "y": Expected(codes, rounding * per_code, slack * per_code, tuple(shifts)),
    }
