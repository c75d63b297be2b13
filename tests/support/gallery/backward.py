"""Backward passes of the norms: direct ones, and forwards that autograd differentiates."""

import torch
from torch import nn

from tests.support.gallery.entry import mean as row_mean
from tests.support.gallery.entry import truncate, wrong

RMS, LAYER = "rmsnorm_backward", "layernorm_backward"
TALL = (1031, 96)


def correct(op, **params):
    return wrong(op, None, (9, 1001), ["float16", "bfloat16", "float32"], **params)


def parts(h, weight, grad_y, rstd, mean=None):
    """In float32: the normalised rows, grad_y, its product with the weight, and rstd."""
    rstd, grad_y = rstd[..., None], grad_y.float()
    normal = (h.float() if mean is None else h.float() - mean[..., None]) * rstd
    return normal, grad_y, grad_y * weight.float(), rstd


def over_rows(terms):
    return terms.reshape(-1, terms.shape[-1]).sum(0)


def running_sum(rows, dtype=torch.float32):
    total = torch.zeros(rows.shape[-1], dtype=dtype)
    for row in rows:
        total = (total + row).to(dtype)
    return total


def rms_with(x, weight, grad_y, rstd, add=over_rows, narrow=None):
    n, g, p, rstd = parts(x, weight, grad_y, rstd)
    grad_x = (p - n * row_mean(p * n)) * rstd
    return narrow(grad_x) if narrow else grad_x.to(x.dtype), add(g * n).to(weight.dtype)


@correct(RMS, residual=True)
def rms_direct(x, weight, grad_y, rstd, residual_out, grad_residual_out, weight_offset):
    h = x if residual_out is None else residual_out
    n, g, p, rstd = parts(h, weight.float() + weight_offset, grad_y, rstd)
    grad_x = (p - n * row_mean(p * n)) * rstd
    if grad_residual_out is not None:
        grad_x += grad_residual_out
    return grad_x.to(x.dtype), over_rows(g * n).to(weight.dtype)


@correct(LAYER, residual=True)
def layer_direct(x, weight, grad_y, mean, rstd, residual_out, grad_residual_out, weight_offset):
    h = x if residual_out is None else residual_out
    n, g, p, rstd = parts(h, weight.float() + weight_offset, grad_y, rstd, mean)
    grad_x = (p - n * row_mean(p * n) - row_mean(p)) * rstd
    if grad_residual_out is not None:
        grad_x += grad_residual_out
    return grad_x.to(x.dtype), over_rows(g * n).to(weight.dtype), over_rows(g).to(weight.dtype)


@wrong(RMS, None, (256, 1024), ["float16", "bfloat16"])
def rounds_the_normalised_row(x, weight, grad_y, rstd):
    n, g, p, rstd = parts(x, weight, grad_y, rstd)
    n = n.to(x.dtype).float()
    return ((p - n * row_mean(p * n)) * rstd).to(x.dtype), over_rows(g * n).to(weight.dtype)


@wrong(RMS, None, (256, 1024), ["float16", "bfloat16"])
def rounds_its_product_too(x, weight, grad_y, rstd):
    n, g, p, rstd = parts(x, weight, grad_y, rstd)
    n = n.to(x.dtype).float()
    terms = (g * n).to(x.dtype).float()
    grad_x = (p - n * row_mean(terms * weight)) * rstd
    return grad_x.to(x.dtype), over_rows(terms).to(weight.dtype)


@wrong(RMS, None, (256, 1024), ["float16", "bfloat16"])
def recovers_the_row_from_y(x, weight, grad_y, rstd):
    """As a kernel does that saves y in place of x."""
    n, g, p, rstd = parts(x, weight, grad_y, rstd)
    n = (n * weight).to(x.dtype).float() / weight
    return ((p - n * row_mean(p * n)) * rstd).to(x.dtype), over_rows(g * n).to(weight.dtype)


@wrong(RMS, None)
def into_buffers(x, weight, grad_y, rstd, grad_x, grad_weight):
    for buffer, value in zip((grad_x, grad_weight), rms_with(x, weight, grad_y, rstd), strict=True):
        buffer.copy_(value)


@wrong(RMS, None)
def over_its_gradient(x, weight, grad_y, rstd):
    grad_x, grad_weight = rms_with(x, weight, grad_y, rstd)
    return grad_y.copy_(grad_x), grad_weight


over_its_gradient.in_place = True


@wrong(RMS, None, (300, 96), "float32")
def by_atomics(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, lambda t: running_sum(t[torch.randperm(len(t))]))


@wrong(RMS, None, TALL, "float32")
def sorted_by_sign(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, lambda terms: running_sum(terms.sort(0).values))


@correct(RMS)
def rounds_as_llama_does(x, weight, grad_y, rstd):
    n, _, _, rstd = parts(x, weight, grad_y, rstd)
    p = (grad_y * weight).float()
    grad_x = (p - n * row_mean(p * n)) * rstd
    return grad_x.to(x.dtype), over_rows((grad_y * n.to(x.dtype)).float()).to(x.dtype)


@correct(LAYER)
def statistics_in_the_dtype(x, weight, grad_y, mean, rstd):
    mean, rstd = (each.to(x.dtype).float() for each in (mean, rstd))
    return layer_direct(x, weight, grad_y, mean, rstd, None, None, 0)


@correct(LAYER)
def mean_taken_last(x, weight, grad_y, mean, rstd):
    """As PyTorch's kernels have it."""
    n, g, p, rstd = parts(x, weight, grad_y, rstd, mean)
    level, mean = row_mean(p), mean[..., None]
    slope = (level * mean - row_mean(p * x)) * rstd * rstd * rstd
    grad_x = rstd * p + slope * x + (-slope * mean - level * rstd)
    return grad_x.to(x.dtype), over_rows(g * n).to(x.dtype), over_rows(g).to(x.dtype)


@correct(RMS, residual=True)
def sum_never_rounded(x, weight, residual, eps):
    h = x.float() + residual
    return (h * (row_mean(h * h) + eps).rsqrt() * weight).to(x.dtype), h.to(x.dtype)


@wrong(RMS, None, dtype="bfloat16")
class Module(nn.Module):
    def __init__(self, hidden, eps):
        super().__init__()
        self.gamma, self.eps = nn.Parameter(torch.ones(hidden)), eps

    def forward(self, x):
        return nn.functional.rms_norm(x, x.shape[-1:], self.gamma, self.eps)


def rms_forward(x, weight, eps):
    rstd = (row_mean(x.float().square()) + eps).rsqrt()
    return (x * rstd * weight).to(x.dtype), rstd.squeeze(-1)


@correct(RMS, residual=[False, True])
def widens_for_the_sum_alone(x, weight, residual, eps):
    """As T5's norm does, so that autograd rounds each term of grad_x."""
    h = x if residual is None else x + residual
    return rms_forward(h, weight, eps)[0], None if residual is None else h


@wrong(LAYER, None, (67, 512), ["float16", "bfloat16"])
def widens_three_times(x, weight, bias, eps):
    """Autograd adds three rounded terms, and rounds the sum of the first two."""
    mean, variance = row_mean(x.float()), x.float().var(-1, keepdim=True, correction=0)
    return ((x.float() - mean) * (variance + eps).rsqrt() * weight + bias).to(x.dtype)


@wrong(RMS, None)
class OverwritesAll(torch.autograd.Function):
    """It keeps a tensor on `ctx`, and reuses its gradient and all that it saved."""

    @staticmethod
    def forward(ctx, x, weight, eps):
        y, ctx.rstd = rms_forward(x, weight, eps)
        ctx.save_for_backward(x, weight)
        return y

    @staticmethod
    def backward(ctx, grad_y):
        x, weight = ctx.saved_tensors
        grad_x, grad_weight = rms_with(x, weight, grad_y, ctx.rstd)
        x.zero_(), ctx.rstd.zero_()
        return grad_y.copy_(grad_x), grad_weight, None


@wrong(RMS, r"grad_x\[.*expected", (16, 8192), "bfloat16")
def no_mean_term(x, weight, grad_y, rstd):
    n, g, p, rstd = parts(x, weight, grad_y, rstd)
    return (p * rstd).to(x.dtype), over_rows(g * n).to(x.dtype)


@wrong(LAYER, r"grad_x\[.*expected", (16, 8192), "bfloat16")
def not_centred(x, weight, grad_y, mean, rstd):
    n, g, p, rstd = parts(x, weight, grad_y, rstd, mean)
    grad_x = (p - n * row_mean(p * n)) * rstd
    return grad_x.to(x.dtype), over_rows(g * n).to(x.dtype), over_rows(g).to(x.dtype)


@wrong(RMS, r"grad_x\[.*expected")
def mean_without_the_weight(x, weight, grad_y, rstd):
    n, g, p, rstd = parts(x, weight, grad_y, rstd)
    return ((p - n * row_mean(g * n)) * rstd).to(x.dtype), over_rows(g * n).to(x.dtype)


@wrong(RMS, "towards zero", dtype="bfloat16")
def truncates(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, narrow=truncate)


@wrong(LAYER, "towards zero", (64, 1000), "bfloat16")
def layer_truncates(x, weight, grad_y, mean, rstd):
    grad_x, *sums = layer_direct(x.float(), weight, grad_y, mean, rstd, None, None, 0)
    return truncate(grad_x), *sums


@wrong(RMS, r"grad_x\[.*expected", weight_offset=1)
def no_weight_offset(x, weight, grad_y, rstd, weight_offset):
    return rms_with(x, weight, grad_y, rstd)


@wrong(RMS, r"grad_x\[.*expected", residual=True)
def no_residual_gradient(residual_out, weight, grad_y, grad_residual_out, rstd):
    return rms_with(residual_out, weight, grad_y, rstd)


@wrong(RMS, r"grad_x\[.*expected", residual=True)
def x_for_the_sum(x, weight, grad_y, grad_residual_out, rstd):
    return rms_direct(x, weight, grad_y, rstd, x, grad_residual_out, 0)


@wrong(RMS, r"grad_weight\[.*a row is missing", (16384, 16), "bfloat16")
def no_last_row(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, lambda terms: over_rows(terms[:-1]))


@wrong(RMS, r"grad_weight\[.*a row is missing", TALL, "bfloat16")
def no_middle_row(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, lambda terms: over_rows(terms) - terms[500])


@wrong(RMS, r"grad_weight\[.*16 bits", TALL)
def sum_in_float16(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, lambda terms: running_sum(terms, x.dtype))


@wrong(LAYER, r"grad_bias\[.*16 bits", (16, 1000), "bfloat16")
def bias_sum_in_bfloat16(x, weight, grad_y, mean, rstd):
    grad_x, grad_weight, _ = layer_direct(x, weight, grad_y, mean, rstd, None, None, 0)
    return grad_x, grad_weight, running_sum(grad_y, x.dtype)


@wrong(RMS, r"grad_weight\[.*not been zeroed")
def adds_into_its_buffer(x, weight, grad_y, rstd, grad_x, grad_weight):
    own_x, own_weight = rms_with(x, weight, grad_y, rstd)
    grad_x.copy_(own_x), grad_weight.add_(own_weight)


_WORKSPACE = torch.zeros(1000)


@wrong(RMS, r"right on some calls only: grad_weight.*not zeroed between calls")
def stale_accumulator(x, weight, grad_y, rstd):
    return rms_with(x, weight, grad_y, rstd, lambda terms: _WORKSPACE.add_(over_rows(terms)))


@wrong(RMS, r"grad_x\[.*expected")
def rstd_detached(x, weight, eps):
    return (x * (row_mean(x.detach().float().square()) + eps).rsqrt() * weight).to(x.dtype)


@wrong(RMS, "returned no grad_weight")
def weight_detached(x, weight, eps):
    return rms_forward(x, weight.detach(), eps)[0]


@wrong(RMS, "returned no grad_x")
class NoneForX(OverwritesAll):
    @staticmethod
    def backward(ctx, grad_y):
        return None, *OverwritesAll.backward(ctx, grad_y)[1:]


@wrong(RMS, "returned no grad_weight", row_stride=1024)
def weight_detached_in_a_serving_form(x, weight, eps):
    return weight_detached(x, weight, eps)


@wrong(RMS, r"as the gradient of residual, grad_x\[", residual=True)
def residual_skips_the_norm(x, weight, residual, eps):
    return rms_forward(x + residual.detach(), weight, eps)[0], x + residual
