"""Quantising a norm's result to int8 or fp8, with a scale that is given, or one a row or group."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from xbench.dtypes import FACTS, FP8, fp8_of
from xbench.ops.bound import EPS32, Expected, half_ulp, rounding_error
from xbench.ops.rowwise.op import Rows
from xbench.schema.case import Case

if TYPE_CHECKING:
    import torch
    from torch import Tensor

TRUNCATES = "truncates its int8 codes"
"""A deviation that a backend may declare in its `habits`."""
FLOORS_SCALE = "raises a tiny scale to a minimum"
"""Another. Only int8 with a scale a row needs it, as it is the rule in the other forms."""


def largest_code(dtype: str) -> float:
    return 127.0 if dtype == "int8" else float(FACTS[dtype].largest)


def code_dtype(case: Case, fp8: str = FP8) -> str:
    return fp8 if case.params["quant_dtype"] == "fp8" else "int8"


def group_of(case: Case) -> int:
    """The columns that share a scale."""
    return int(case.params["group"]) if case.params["quant"] == "group" else case.shape[-1]


def fp8_on(device: torch.device) -> str:
    import torch

    is_amd = torch.version.hip and device.type == "cuda"
    return fp8_of(torch.cuda.get_device_properties(device).gcnArchName) if is_amd else FP8


def quantise(
    v: Tensor,
    x_scale: Tensor | None,
    dtype: str = "int8",
    group: int | None = None,
    scale: Tensor | None = None,
) -> dict[str, Tensor]:
    import torch

    def encode(codes: Tensor) -> Tensor:
        return (codes.round() if dtype == "int8" else codes).to(getattr(torch, dtype))

    largest = largest_code(dtype)
    if scale is not None:
        return {"y": encode((v / scale).clamp(-largest, largest))}
    v = v.float() if x_scale is None else v * x_scale
    v = v if group is None else v.unflatten(-1, (v.shape[-1] // group, group))
    scale = (v.abs().amax(-1, keepdim=True) / largest).clamp_min(FACTS["float32"].smallest_normal)
    if group is None:
        return {"y": encode(v / scale), "y_scale": scale}
    return {"y": encode(v / scale).flatten(-2), "y_scale": scale.squeeze(-1)}


def expect_quantised(y: Expected, case: Case, codes_dtype: str, rows: Rows) -> dict[str, Expected]:
    """The codes and scales of `y`, which may be rounded to its dtype before and after smoothing."""
    dtype, smoothing = case.dtype, rows.inputs.get("x_scale")
    gain = y.value.new_ones(()) if smoothing is None else smoothing
    value = y.value * gain
    size = value.abs()
    roundings = 1 if smoothing is None else 2
    rounding = (y.rounding + FACTS[dtype].smallest_step) * gain.abs()
    rounding = rounding + size * (roundings * half_ulp(dtype)) + FACTS[dtype].smallest_step
    slack = y.slack * gain.abs() + size * (4 * EPS32)
    shifts = tuple(s * gain for s in (*y.shifts, rounding_error(y.value, dtype)))
    v = Expected(value, rounding, slack, shifts, y.may_be_nan)

    def codes_of(per_code: Tensor) -> Expected:
        codes = _codes(v, per_code, codes_dtype, rows)
        if case.params["quant"] in ("dynamic", "smooth") and codes_dtype == "int8":
            return codes
        flips = _flips(y, dtype, gain * per_code, codes_dtype)
        return replace(codes, shifts=(*codes.shifts, *flips))

    if case.params["quant"] == "static":
        return {"y": _saturated(codes_of(1 / rows.inputs["scale"]), largest_code(codes_dtype))}
    y_scale, own_scale = _scales(v, case, codes_dtype, rows), rows.outputs["y_scale"]
    per_code = (1 / own_scale).masked_fill((y_scale.value == 0) | (own_scale == 0), 0.0)
    if case.params["quant"] == "group":
        per_code = per_code.repeat_interleave(group_of(case), -1)
    return {"y_scale": y_scale, "y": codes_of(per_code)}


def _scales(v: Expected, case: Case, codes_dtype: str, rows: Rows) -> Expected:
    def peaks(sizes: Tensor) -> Tensor:
        return sizes.reshape(len(sizes), -1, group_of(case)).amax(-1)

    size, largest = v.value.abs(), largest_code(codes_dtype)
    peak = peaks(size)
    # Any finite scale is correct for zeros.
    max_error = (peaks(size + v.rounding + v.slack) - peak).masked_fill(peak == 0, float("inf"))
    scale = peak / largest
    if codes_dtype != "int8" or case.params["quant"] == "group" or FLOORS_SCALE in rows.habits:
        # vLLM's minimum scales, which are the highest in wide use.
        floor = (EPS32 if codes_dtype == "int8" else 1 / (largest * 512)) * (1 + 4 * EPS32)
        own = rows.outputs["y_scale"]
        scale = own.where((scale < own) & (own <= floor), scale)
    return Expected(scale, slack=max_error / largest, may_be_nan=v.may_be_nan)


def _codes(v: Expected, per_code: Tensor, dtype: str, rows: Rows) -> Expected:
    codes = v.value * per_code
    if dtype == "int8" and TRUNCATES in rows.habits:
        # Truncating is rounding to nearest, half a code closer to zero.
        codes = codes.sign() * (codes.abs() - 0.5).clamp_min(0)
    shifts, size = tuple(shift * per_code for shift in v.shifts), per_code.abs()
    return Expected(codes, v.rounding * size, v.slack * size, shifts, v.may_be_nan)


def _flips(y: Expected, dtype: str, per_code: Tensor, codes_dtype: str) -> Iterator[Tensor]:
    """How earlier roundings change the codes. Equal rows take a near-tie the same way."""

    def nearest(values: Tensor) -> Tensor:
        codes = (values * per_code).clamp_(-largest_code(codes_dtype), largest_code(codes_dtype))
        return (
            codes.round_() if codes_dtype == "int8" else codes + rounding_error(codes, codes_dtype)
        )

    exact, (first, *later) = nearest(y.value), y.shifts
    for moved in (y.value, y.value + first, *([y.value + sum(later)] if later else [])):
        yield nearest(moved + rounding_error(moved, dtype)) - exact


def _saturated(codes: Expected, largest: float) -> Expected:
    """A value that is past the largest code whatever its error has that code exactly."""
    past = codes.value.abs() - codes.rounding - codes.slack > largest
    return Expected(
        codes.value.clamp(-largest, largest),
        codes.rounding * ~past,
        codes.slack * ~past,
        tuple(shift * ~past for shift in codes.shifts),
        codes.may_be_nan,
    )
