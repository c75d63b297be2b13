"""Mistakes in softmax and cross-entropy, and sound ways to do the same."""

import math

import torch
import torch.nn.functional as F

from tests.support.gallery.entry import peak, total
from tests.support.traced_gallery.entry import Problem, normal, running_sum, truncate, users_op


def logit_inputs(rows=8, width=1000, dtype=torch.float16):
    return {"x": normal(rows, width, dtype=dtype)}


@users_op(logit_inputs)
def row_softmax(x):
    return x.softmax(-1)


def powers(x):
    return (x.float() - peak(x)).exp()


def online(x, rescale=True):
    """The maximum, and the sum of the powers below it."""
    top, running = torch.full((len(x), 1), -math.inf, device=x.device), 0
    for block in x.float().split(128, -1):
        new = top.maximum(peak(block))
        running = running * ((top - new).exp() if rescale else 1) + total((block - new).exp())
        top = new
    return top, running


@row_softmax.wrong("is zero")
def zeros(x):
    return torch.zeros_like(x)


@row_softmax.wrong("times as large.*overflowed", hard=True)
def no_maximum(x):
    return (x.float().exp() / total(x.float().exp())).to(x.dtype)


@row_softmax.wrong("times what it should be")
def pads_with_zeros(x):
    return F.pad(x, (0, 24)).softmax(-1)[:, :-24].contiguous()


@row_softmax.wrong("times what it should be")
def online_without_rescaling(x):
    top, running = online(x, rescale=False)
    return ((x - top).exp() / running).to(x.dtype)


@row_softmax.wrong("times what it should be|loses precision")
def sums_in_float16(x):
    return (powers(x) / running_sum(powers(x).split(1, -1), x.dtype)).to(x.dtype)


@row_softmax.wrong("truncating", "bfloat16")
def truncates(x):
    return truncate(x.float().softmax(-1))


@row_softmax.wrong("loses precision", "float32")
def log2e_of_three_places(x):
    weights = ((x - peak(x)) * 1.443).exp2()
    return weights / total(weights)


@row_softmax.sound()
def online_in_blocks(x):
    top, running = online(x)
    return ((x - top).exp() * running.reciprocal()).to(x.dtype)


@row_softmax.sound()
def exp2_with_folded_log2e(x):
    scaled = x.float() * math.log2(math.e)
    weights = (scaled - peak(scaled)).exp2()
    return (weights / total(weights)).to(x.dtype)


@row_softmax.sound()
def through_logsumexp(x):
    return (x - x.float().logsumexp(-1, keepdim=True)).exp().to(x.dtype)


cross_entropy = Problem("cross_entropy", tokens=32, vocab=500)


def losses(logits, targets, logsumexp):
    chosen = logits.gather(1, targets.clamp_min(0)[:, None])
    return (logsumexp - chosen)[:, 0].masked_fill(targets == -100, 0)


def logsumexp_of(logits):
    return logits.float().logsumexp(-1, keepdim=True)


@cross_entropy.wrong(r"expected -?0 .* 4 of 32 elements")
def counts_ignored_tokens(logits, targets):
    return losses(logits, targets.clamp_min(0), logsumexp_of(logits))


@cross_entropy.wrong("times as large.*overflowed", hard=True)
def logsumexp_without_a_maximum(logits, targets):
    return losses(logits, targets, total(logits.float().exp()).log())


@cross_entropy.wrong(r"2\d of 32 elements are wrong")
def drops_the_tail_of_the_vocabulary(logits, targets):
    return losses(logits, targets, logsumexp_of(logits[:, :496]))


@cross_entropy.wrong("loses precision", "bfloat16")
def logsumexp_in_bfloat16(logits, targets):
    return losses(logits, targets, logsumexp_of(logits).bfloat16().float())


@cross_entropy.wrong(r"times as large, y\[\d+\] is inf", hard=True)
def logarithm_of_the_softmax(logits, targets):
    return F.nll_loss(logits.float().softmax(-1).log(), targets, reduction="none")


@cross_entropy.sound()
def online_logsumexp(logits, targets):
    top, running = online(logits)
    return losses(logits, targets, top + running.log())


@cross_entropy.sound()
def in_chunks(logits, targets):
    chunks = torch.cat([logsumexp_of(chunk) for chunk in logits.split(128, -1)], -1)
    return losses(logits, targets, logsumexp_of(chunks))


@cross_entropy.sound()
def in_float64(logits, targets):
    return F.cross_entropy(logits.double(), targets, reduction="none").float()
