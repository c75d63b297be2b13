"""Mistakes of arithmetic in rmsnorm and layernorm, and correct ways to do the same."""

import torch

from tests.support.gallery.entry import correct, mean, peak, total, truncate, wrong

NEAR_EPS, FACTOR, COLUMN = "near eps", "times what it should be", "each column is off by its own"


def rms(x, weight, eps, square=None):
    h = x.float()
    return h * ((mean(h * h) if square is None else square) + eps).rsqrt() * weight


def norm(x, weight, eps, square=None):
    return rms(x, weight, eps, square).to(x.dtype)


def layer(x, weight, bias, eps, variance=None):
    h = x.float()
    return (rms(h - mean(h), weight, eps, variance) + bias).to(x.dtype)


def quantised(v, scale=None, to_code=torch.round):
    scale = peak(v.abs()) / 127 if scale is None else scale
    return to_code(v / scale).clamp(-127, 127).to(torch.int8), scale


@wrong("rmsnorm", NEAR_EPS)
def no_eps(x, weight):
    return norm(x, weight, 0)


@wrong("rmsnorm", NEAR_EPS)
def another_eps(x, weight):
    return norm(x, weight, 1e-5)


@wrong("rmsnorm", NEAR_EPS)
def eps_outside_the_root(x, weight, eps):
    return (x / (mean(x.float() ** 2).sqrt() + eps) * weight).to(x.dtype)


@wrong("rmsnorm", NEAR_EPS)
def eps_as_a_floor(x, weight, eps):
    return norm(x, weight, 0, mean(x.float() ** 2).clamp_min(eps))


@wrong("rmsnorm", r"eps of 1.013e-06, so it may round eps to float16, as PyTorch's rms_norm")
def eps_in_float16(x, weight, eps):
    return norm(x, weight, float(torch.tensor(eps).half()))


@wrong("rmsnorm", "squares overflow")
def squares_in_float16(x, weight, eps):
    return norm(x, weight, eps, mean((x * x).float()))


@wrong("rmsnorm", FACTOR)
def divides_by_the_padded_width(x, weight, eps):
    return norm(x, weight, eps, total(x.float() ** 2) / 1024)


@wrong("rmsnorm", "last element", shape=(16, 8192))
def sum_misses_its_tail(x, weight, eps):
    return norm(x, weight, eps, total(x[:, :-8].float() ** 2) / x.shape[-1])


@wrong("rmsnorm", "first element")
def sum_starts_at_one(x, weight, eps):
    return norm(x, weight, eps, total(x[:, 1:].float() ** 2) / x.shape[-1])


@wrong("rmsnorm", FACTOR, shape=(16, 4096))
def sum_misses_one_lane(x, weight, eps):
    squares = x.float() ** 2
    return norm(x, weight, eps, (total(squares) - total(squares[:, 37::128])) / x.shape[-1])


@wrong("rmsnorm", "give --weight-offset 1")
def one_plus_weight(x, weight, eps):
    return norm(x, 1 + weight.float(), eps)


@wrong("rmsnorm", f"{COLUMN} factor")
def weight_of_the_first_block(x, weight, eps):
    return norm(x, weight[torch.arange(len(weight)) % 512], eps)


@wrong("rmsnorm", "towards zero", dtype="bfloat16")
def truncates(x, weight, eps):
    return truncate(rms(x, weight, eps))


@wrong("rmsnorm", "loses precision", dtype="float32")
def float32_through_float16(x, weight, eps):
    return rms(x, weight, eps).half().float()


@wrong("rmsnorm", FACTOR)
def rstd_in_bfloat16(x, weight, eps):
    return (x * (mean(x.float() ** 2) + eps).rsqrt().bfloat16().float() * weight).to(x.dtype)


@wrong("rmsnorm", "another row's result")
def last_row_repeats(x, weight, eps):
    return norm(x[torch.arange(len(x)).clamp_max(len(x) - 2)], weight, eps)


@wrong("rmsnorm", "residual_out", residual=True)
def returns_the_old_residual(x, weight, residual, eps):
    return norm(x + residual, weight, eps), residual.clone()


@wrong("rmsnorm", "residual_out.*towards zero", dtype="bfloat16", residual=True)
def truncates_the_residual_sum(x, weight, residual, eps):
    h = x.float() + residual
    return rms(h, weight, eps).to(x.dtype), truncate(h)


@wrong("rmsnorm", r"^rstd\[", rstd=True)
def gives_std_for_rstd(x, weight, eps):
    return norm(x, weight, eps), (mean(x.float() ** 2) + eps).sqrt()


@wrong("rmsnorm", "towards zero", quant="dynamic")
def truncates_codes(x, weight, eps):
    return quantised(rms(x, weight, eps), to_code=torch.trunc)


@wrong("rmsnorm", r"^y_scale\[", quant="dynamic")
def scale_of_128(x, weight, eps):
    return quantised(v := rms(x, weight, eps), peak(v.abs()) / 128)


@wrong("rmsnorm", r"^y_scale\[", quant="dynamic")
def scale_without_abs(x, weight, eps):
    return quantised(v := rms(x, weight, eps), peak(v) / 127)


@wrong("rmsnorm", r"^y_scale\[", quant="smooth")
def divides_by_x_scale(x, weight, x_scale, eps):
    return quantised(rms(x, weight, eps) / x_scale)


@wrong("layernorm", "dividing", shape=(16, 256))
def unbiased_variance(x, weight, bias, eps):
    return layer(x, weight, bias, eps, x.float().var(-1, keepdim=True))


@wrong("layernorm", "offset")
def variance_is_not_centred(x, weight, bias, eps):
    return layer(x, weight, bias, eps, mean(x.float() ** 2))


@wrong("layernorm", "offset far")
def padding_joins_the_variance(x, weight, bias, eps):
    padded = torch.nn.functional.pad(x.float(), (0, 24)) - mean(x.float())
    return layer(x, weight, bias, eps, total(padded**2) / x.shape[-1])


@wrong("layernorm", "offset far", dtype="bfloat16")
def mean_in_bfloat16(x, weight, bias, eps):
    return (rms(x.float() - mean(x), weight, eps) + bias).to(x.dtype)


@wrong("layernorm", f"{COLUMN} amount")
def no_bias(x, weight, bias, eps):
    return layer(x, weight, 0, eps)


@wrong("layernorm", f"{COLUMN} amount")
def bias_before_weight(x, weight, bias, eps):
    return layer(x, weight, bias.float() * weight, eps)


@wrong("layernorm", NEAR_EPS)
def eps_of_rmsnorm(x, weight, bias):
    return layer(x, weight, bias, 1e-6)


@correct("rmsnorm")
def rounds_before_the_weight(x, weight, eps):
    return norm(x, 1, eps) * weight


@correct("rmsnorm")
def sums_in_32_lanes(x, weight, eps):
    squares = torch.nn.functional.pad(x.float() ** 2, (0, -x.shape[-1] % 32))
    return norm(x, weight, eps, total(sum(squares.split(32, -1))) / x.shape[-1])


@correct("rmsnorm")
def running_sum(x, weight, eps):
    sums = (x.float() ** 2).numpy().cumsum(-1, dtype="float32")[:, -1:]
    return norm(x, weight, eps, torch.from_numpy(sums) / x.shape[-1])


@correct("rmsnorm")
def divides_by_the_root(x, weight, eps):
    return (x.float() * weight / (mean(x.float() ** 2) + eps).sqrt()).to(x.dtype)


@correct("rmsnorm", residual=True)
def keeps_the_sum_in_float32(x, weight, residual, eps):
    h = x.float() + residual
    return rms(h, weight, eps).to(x.dtype), h.to(x.dtype)


@correct("rmsnorm", quant="dynamic")
def rounds_then_quantises(x, weight, eps):
    return quantised(norm(x, weight, eps).float())


@correct("rmsnorm", quant="smooth")
def rounds_ties_away(x, weight, x_scale, eps):
    return quantised(rms(x, weight, eps) * x_scale, to_code=lambda v: (v + v.sign() / 2).trunc())


@correct("layernorm")
def in_float64(x, weight, bias, eps):
    wide = (tensor.double() for tensor in (weight, bias))
    return torch.layer_norm(x.double(), x.shape[-1:], *wide, eps).to(x.dtype)


@correct("layernorm")
def rounds_before_the_affine_step(x, weight, bias, eps):
    return layer(x, 1, 0, eps) * weight + bias


@correct("layernorm")
def one_multiply_add(x, weight, bias, eps):
    variance, centre = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    rstd = (variance + eps).rsqrt()
    return ((x * rstd - centre * rstd) * weight + bias).to(x.dtype)
