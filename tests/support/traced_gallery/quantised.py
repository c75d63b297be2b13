"""Mistakes in quantising and in products of quantised factors, and sound ways to do the same."""

import torch

from tests.support.gallery.entry import peak
from tests.support.traced_gallery.entry import block_products, normal, running_sum, users_op

FP8, FP8_MAX = torch.float8_e4m3fn, 448


def token_inputs(tokens=16, width=200, dtype=torch.float16):
    return {"x": normal(tokens, width, dtype=dtype)}


def scale_of(x, largest):
    return peak(x.float().abs()) / largest


@users_op(token_inputs)
def int8_quantise(x):
    scale = scale_of(x, 127)
    return {"codes": (x.float() / scale).round().clamp(-128, 127).to(torch.int8), "scale": scale}


def int8_codes(values):
    return values.round().clamp(-128, 127).to(torch.int8)


@int8_quantise.wrong("^codes.*truncating")
def casts_without_rounding(x):
    scale = scale_of(x, 127)
    return (x / scale).to(torch.int8), scale


@int8_quantise.wrong("^codes.*truncating")
def adds_a_half_and_casts(x):
    scale = scale_of(x, 127)
    return (x / scale + 0.5).to(torch.int8), scale


@int8_quantise.wrong(r"^codes.*\d+ of 3200 elements are wrong")
def maximum_without_abs(x):
    scale = peak(x.float()) / 127
    return int8_codes(x / scale), scale


@int8_quantise.wrong(r"^codes.* \d{2,3} of 3200 elements are wrong", "bfloat16")
def divides_in_bfloat16(x):
    scale = scale_of(x, 127)
    return int8_codes(x / scale.to(x.dtype)), scale


@int8_quantise.wrong(r"^scale.*16 of 16 elements are wrong")
def returns_the_inverse_scale(x):
    scale = scale_of(x, 127)
    return int8_codes(x / scale), scale.reciprocal()


@int8_quantise.sound()
def multiplies_by_the_inverse(x):
    top = peak(x.float().abs())
    return int8_codes(x * (127 / top)), top * (1 / 127)


@int8_quantise.sound()
def rounds_halves_away_from_zero(x):
    scale = scale_of(x, 127)
    return int8_codes(((x / scale).abs().double() + 0.5).floor() * x.sign()), scale


@users_op(token_inputs)
def fp8_quantise(x):
    scale = scale_of(x, FP8_MAX)
    return {"codes": fp8_codes(x.float() / scale), "scale": scale}


def fp8_codes(values):
    return values.clamp(-FP8_MAX, FP8_MAX).to(FP8)


@fp8_quantise.wrong("^codes.*truncating")
def drops_the_low_bits(x):
    scale = scale_of(x, FP8_MAX)
    return fp8_codes(((x / scale).view(torch.int32) & -(2**20)).view(torch.float32)), scale


@fp8_quantise.wrong(r"^(?!.*truncating).* elements are wrong")
def one_scale_for_all_tokens(x):
    scale = scale_of(x, FP8_MAX).max().repeat(len(x), 1)
    return fp8_codes(x / scale), scale


@fp8_quantise.wrong(r"^codes.* \d{2,3} of 3200 elements are wrong", "bfloat16")
def rounds_twice(x):
    scale = scale_of(x, FP8_MAX)
    return fp8_codes((x / scale).to(x.dtype)), scale


@fp8_quantise.sound()
def multiplies_by_a_reciprocal(x):
    scale = scale_of(x, FP8_MAX)
    return fp8_codes(x * scale.reciprocal()), scale


@fp8_quantise.sound()
def in_float64(x):
    scale = peak(x.double().abs()) / FP8_MAX
    return fp8_codes((x / scale).float()), scale.float()


def scaled_inputs(m=24, n=24, k=264, fp8=False, dtype=torch.float16):
    def codes(*shape):
        return fp8_codes(torch.randn(shape) * 40) if fp8 else int8_codes(torch.randn(shape) * 40)

    return {
        "a": codes(m, k),
        "b": codes(k, n),
        "a_scale": (torch.rand(m, 1) + 0.5) / 40,
        "b_scale": (torch.rand(1, n) + 0.5) / 40 * k**-0.5,
        "bias": normal(n, dtype=dtype),
    }


@users_op(scaled_inputs)
def scaled_mm(a, b, a_scale, b_scale, bias):
    return (a.float() @ b.float() * a_scale * b_scale + bias).to(bias.dtype)


@scaled_mm.wrong(r"5\d\d of 576 elements are wrong")
def swaps_the_scales(a, b, a_scale, b_scale, bias):
    return (a.float() @ b.float() * a_scale.T * b_scale.T + bias).to(bias.dtype)


@scaled_mm.wrong(r"5\d\d of 576 elements are wrong")
def reads_codes_as_unsigned(a, b, a_scale, b_scale, bias):
    return (a.view(torch.uint8).float() @ b.float() * a_scale * b_scale + bias).to(bias.dtype)


@scaled_mm.wrong("overflowed")
def casts_before_scaling(a, b, a_scale, b_scale, bias):
    return ((a.float() @ b.float()).to(bias.dtype) * a_scale * b_scale + bias).to(bias.dtype)


@scaled_mm.wrong("loses precision", "bfloat16", fp8=True)
def accumulates_fp8_in_bfloat16(a, b, a_scale, b_scale, bias):
    y = running_sum(block_products(a, b, 8), bias.dtype)
    return (y * a_scale * b_scale + bias).to(bias.dtype)


@scaled_mm.sound()
def accumulates_in_int32(a, b, a_scale, b_scale, bias):
    y = (a.int()[:, :, None] * b.int()).sum(1, dtype=torch.int32)
    return (y * (a_scale * b_scale) + bias).to(bias.dtype)


@scaled_mm.sound(fp8=True)
def scales_each_block_of_fp8(a, b, a_scale, b_scale, bias):
    parts = [part * (a_scale * b_scale) for part in block_products(a, b, 128)]
    return (running_sum(parts) + bias).to(bias.dtype)
