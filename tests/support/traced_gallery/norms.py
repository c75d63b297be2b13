"""Mistakes in norms whose weights start as ones, and sound ways to do the same."""

import torch
import torch.nn.functional as F

from tests.support.gallery.entry import mean, total
from tests.support.traced_gallery.entry import normal, running_sum, truncate, users_op


def rms_inputs(rows=16, width=200, dtype=torch.float16):
    x = normal(rows, width, dtype=dtype)
    return {"x": x, "weight": torch.ones(width, dtype=dtype), "eps": 1e-6}


@users_op(rms_inputs)
def llama_norm(x, weight, eps):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def scaled(x, weight, variance):
    return (x.float() * variance.float().rsqrt() * weight).to(x.dtype)


def squares(x):
    return x.float().square()


@llama_norm.wrong("weights off their initial values.*weight or scale", hard=True)
def ignores_the_weight(x, weight, eps):
    return scaled(x, 1, mean(squares(x)) + eps)


@llama_norm.wrong("times as small.*(eps|scale)", hard=True)
def no_eps(x, weight, eps):
    return scaled(x, weight, mean(squares(x)))


@llama_norm.wrong("times as small.*(eps|scale)", hard=True)
def eps_outside_the_root(x, weight, eps):
    return (x.float() / (mean(squares(x)).sqrt() + eps) * weight).to(x.dtype)


@llama_norm.wrong("times as large.*is zero", hard=True)
def squares_in_float16(x, weight, eps):
    return scaled(x, weight, mean(x.square().float()) + eps)


@llama_norm.wrong("truncating", "bfloat16")
def truncates(x, weight, eps):
    return truncate(x.float() * (mean(squares(x)) + eps).rsqrt() * weight)


@llama_norm.wrong("leaving part of a sum out", "bfloat16")
def sums_in_bfloat16(x, weight, eps):
    return scaled(x, weight, running_sum(squares(x).split(1, -1), x.dtype) / x.size(-1) + eps)


@llama_norm.wrong(r"1\.0\d+ times what it should be")
def sum_misses_the_tail(x, weight, eps):
    return scaled(x, weight, total(squares(x)[:, :192]) / x.size(-1) + eps)


@llama_norm.sound()
def rounds_once(x, weight, eps):
    return scaled(x, weight, mean(squares(x)) + eps)


@llama_norm.sound()
def running_sum_of_squares(x, weight, eps):
    return scaled(x, weight, running_sum(squares(x).split(1, -1)) * (1 / x.size(-1)) + eps)


@llama_norm.sound()
def divides_by_the_root(x, weight, eps):
    return (x.float() / (mean(squares(x)) + eps).sqrt()).to(x.dtype) * weight


def layer_inputs(rows=16, width=200, offset=0.0, dtype=torch.float16):
    return {
        "x": (torch.randn(rows, width) + offset).to(dtype),
        "weight": torch.ones(width, dtype=dtype),
        "bias": torch.zeros(width, dtype=dtype),
        "eps": 1e-5,
    }


@users_op(layer_inputs)
def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def normalised(x, weight, bias, eps, centre=None, variance=None):
    centred = x.float() - (mean(x.float()) if centre is None else centre)
    variance = mean(centred.square()) if variance is None else variance
    return (centred * (variance + eps).rsqrt() * weight + bias).to(x.dtype)


@layer_norm.wrong("weights off their initial values.*bias", hard=True)
def ignores_the_bias(x, weight, bias, eps):
    return normalised(x, weight, 0, eps)


@layer_norm.wrong("weights off their initial values.*bias", hard=True)
def adds_the_bias_before_the_weight(x, weight, bias, eps):
    return normalised(x, weight, bias.float() * weight, eps)


@layer_norm.wrong(r"times as small.* 3\d{3} of 3200 elements are wrong", hard=True)
def eps_of_another_model(x, weight, bias, eps):
    return normalised(x, weight, bias, 1e-6)


@layer_norm.wrong(r"0\.997\d* times what it should be")
def unbiased_variance(x, weight, bias, eps):
    return normalised(x, weight, bias, eps, variance=x.float().var(-1, keepdim=True))


@layer_norm.wrong("n − 1|dividing a sum by too little", "bfloat16")
def unbiased_variance_in_bfloat16(x, weight, bias, eps):
    return unbiased_variance(x, weight, bias, eps)


@layer_norm.wrong(r"\d{4} of 3200 elements are wrong")
def does_not_centre(x, weight, bias, eps):
    return normalised(x, weight, bias, eps, 0, x.float().var(-1, correction=0, keepdim=True))


@layer_norm.wrong("times what it should be|loses precision", "float32", offset=100.0)
def variance_cancels(x, weight, bias, eps):
    return normalised(x, weight, bias, eps, variance=mean(x.square()) - mean(x).square())


@layer_norm.sound()
def two_passes(x, weight, bias, eps):
    return normalised(x, weight, bias, eps)


@layer_norm.sound()
def welford(x, weight, bias, eps):
    centre = spread = 0
    for count, column in enumerate(x.float().split(1, -1), 1):
        step = column - centre
        centre = centre + step / count
        spread = spread + step * (column - centre)
    return normalised(x, weight, bias, eps, centre, spread / x.size(-1))


@layer_norm.sound()
def one_multiply_add(x, weight, bias, eps):
    variance, centre = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    gain = (variance + eps).rsqrt() * weight
    return (x * gain + (bias - centre * gain)).to(x.dtype)
