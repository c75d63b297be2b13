"""Mistakes in the norms' serving forms, and the correct ways of libraries."""

import math

import torch

from tests.support.gallery.entry import correct, peak, wrong
from tests.support.gallery.norms import layer, norm, rms

FP8 = torch.float8_e4m3fn
ROW, STATIC = ({"quant": quant, "quant_dtype": "fp8"} for quant in ("dynamic", "static"))
GROUP = {"quant": "group", "quant_dtype": "fp8", "shape": (16, 1024)}
GEMMA, WIDE = {"weight_offset": 1}, {"weight_dtype": "float32"}


def fp8(v):
    return v.clamp(-448, 448).to(FP8)


def to_bits(v, bits, to_integer):
    """With this many significant bits."""
    fraction, exponent = v.frexp()
    return torch.ldexp(to_integer(fraction * 2**bits), exponent - bits)


def scales(v, group=128):
    return v.unflatten(-1, (-1, group)).abs().amax(-1) / 448


def by_group(v, scale):
    return fp8(v / scale.repeat_interleave(v.shape[-1] // scale.shape[-1], -1)), scale


@wrong("rmsnorm", "towards zero", dtype="bfloat16", **ROW)
def truncates_fp8(x, weight, eps):
    scale = peak((v := rms(x, weight, eps)).abs()) / 448
    return fp8(to_bits(v / scale, 4, torch.trunc)), scale


@wrong("rmsnorm", r"^y\[", dtype="bfloat16", **STATIC)
def rounds_twice_to_fp8(x, weight, scale, eps):
    return fp8(to_bits(rms(x, weight, eps) / scale, 5, torch.round))


@wrong("rmsnorm", "every wrong element is zero", shape=(16, 8192), **STATIC)
def flushes_fp8_subnormals(x, weight, scale, eps):
    codes = rms(x, weight, eps) / scale
    return fp8(codes * (codes.abs() >= 2**-6))


@wrong("rmsnorm", "largest code is taken to be 240, not 448", **ROW)
def scale_of_the_other_fp8(x, weight, eps):
    return by_group(v := rms(x, weight, eps), peak(v.abs()) / 240)


@wrong("rmsnorm", r"^y_scale\[", **ROW)
def returns_the_inverse_scale(x, weight, eps):
    codes, scale = by_group(v := rms(x, weight, eps), peak(v.abs()) / 448)
    return codes, 1 / scale


@wrong("rmsnorm", "times what dividing by scale gives", **STATIC)
def multiplies_by_the_scale(x, weight, scale, eps):
    return fp8(rms(x, weight, eps) * scale)


@wrong("rmsnorm", "must saturate at ±448", **STATIC)
def overflows_to_nan(x, weight, scale, eps):
    codes = rms(x, weight, eps) / scale
    return codes.where(codes.abs() <= 464, codes.sign() * math.nan).to(FP8)


@wrong("layernorm", "must saturate at ±127", quant="static")
def wraps_around(x, weight, bias, scale, eps):
    return (layer(x, weight, bias, eps) / scale).round().int().to(torch.int8)


@wrong("rmsnorm", "must saturate at ±127", dtype="bfloat16", quant="static")
def saturates_at_minus_128(x, weight, scale, eps):
    return (rms(x, weight, eps) / scale).round().clamp(-128, 127).to(torch.int8)


@wrong("rmsnorm", "saturates at ±240", **STATIC)
def saturates_as_the_other_fp8(x, weight, scale, eps):
    return fp8((rms(x, weight, eps) / scale).clamp(-240, 240))


@wrong("rmsnorm", "each 256 columns, not each 128", **GROUP)
def groups_too_wide(x, weight, eps):
    return by_group(v := rms(x, weight, eps), scales(v, 256).repeat_interleave(2, -1))


@wrong("rmsnorm", "fewer than 128 columns", **GROUP)
def groups_too_narrow(x, weight, eps):
    return by_group(v := rms(x, weight, eps), scales(v, 64)[:, ::2].contiguous())


@wrong("rmsnorm", r"y_scale has shape \[16, 8\], expected \[16, 16\].*group=64", group=64, **GROUP)
def always_groups_of_128(x, weight, eps):
    return by_group(v := rms(x, weight, eps), scales(v))


@wrong("rmsnorm", "column-major", **GROUP)
def transposed_scales(x, weight, eps):
    codes, scale = by_group(v := rms(x, weight, eps), scales(v))
    return codes, scale.T.reshape(scale.shape)


@wrong("rmsnorm", r"should by 1 \+ weight", **GEMMA)
def no_offset(x, weight, eps):
    return norm(x, weight, eps)


@wrong("layernorm", r"should by 1 \+ weight", **GEMMA, **STATIC)
def no_offset_before_fp8(x, weight, bias, scale, eps):
    return fp8(layer(x, weight, bias, eps) / scale)


@wrong("rmsnorm", r"1 \+ weight is rounded to bfloat16", dtype="bfloat16", **GEMMA)
def adds_the_offset_in_16_bits(x, weight, eps):
    return norm(x, 1 + weight, eps)


@wrong("rmsnorm", "weight is rounded to float16", **WIDE)
def narrows_the_weight(x, weight, eps):
    return norm(x, weight.to(x.dtype), eps)


@wrong("layernorm", "weight is rounded to bfloat16", dtype="bfloat16", **WIDE)
def narrows_the_weight_and_bias(x, weight, bias, eps):
    return layer(x, weight.to(x.dtype), bias.to(x.dtype), eps)


@wrong("rmsnorm", "read as dense: its rows are 1024 apart", row_stride=1024)
def ignores_the_stride(x, weight, eps):
    return norm(x.as_strided(x.shape, (x.shape[1], 1)), weight, eps)


@correct("rmsnorm", residual=True, **ROW)
def rounds_each_step_and_floors_the_scale(x, weight, residual, eps):
    h = x.float() + residual
    v = (rms(h, 1, eps).to(x.dtype) * weight).float()
    codes, scale = by_group(v, (peak(v.abs()) / 448).clamp_min(1 / (448 * 512)))
    return codes, h.to(x.dtype), scale


@correct("rmsnorm", **STATIC)
def multiplies_by_the_inverse_scale(x, weight, scale, eps):
    return fp8((norm(x, 1, eps) * weight).float() * (1 / scale))


@correct("rmsnorm", **STATIC)
def rounds_fp8_through_float16(x, weight, scale, eps):
    codes = (rms(x, weight, eps) / scale).clamp(-448, 448)
    return (codes if x.dtype == torch.float32 else codes.half()).to(FP8)


@correct("rmsnorm", **GEMMA)
def adds_the_normalised_row(x, weight, eps):
    normal = norm(x, 1, eps).float()
    return (normal * weight + normal).to(x.dtype)


@correct("rmsnorm", **WIDE)
def rounds_before_a_float32_weight(x, weight, eps):
    return (norm(x, 1, eps) * weight).to(x.dtype)


@correct("layernorm", row_stride=4100)
def copies_strided_rows(x, weight, bias, eps):
    return layer(x.contiguous(), weight, bias, eps)
