"""Mistakes in softmax and softmax_dropout, and correct ways to do the same."""

import math

import torch

from tests.support.gallery.entry import correct, peak, total, truncate, wrong

WIDE = (16, 4096)


def powers(x):
    return (x.float() - peak(x)).exp()


def shares(weights, x):
    return (weights / total(weights)).to(x.dtype)


def online(x, rescale):
    top, running = torch.full((len(x), 1), -math.inf), 0
    for block in x.float().split(256, -1):
        new = torch.maximum(top, peak(block))
        running = running * ((top - new).exp() if rescale else 1) + total((block - new).exp())
        top = new
    return ((x - top).exp() / running).to(x.dtype)


def dropped(x, mask, keep=None, gain=1 / 0.9, scores=None):
    scores = x.float() / 8 + mask if scores is None else scores
    probs = scores.softmax(-1)
    keep = torch.rand(x.shape) >= 0.1 if keep is None else keep.expand(x.shape).clone()
    return (probs * keep * gain).to(x.dtype), scores.to(x.dtype), probs.to(x.dtype), keep


@wrong("softmax", "is zero", WIDE)
def zeros(x):
    return torch.zeros_like(x)


@wrong("softmax", r"y\[.*expected", WIDE)
def a_constant(x):
    return torch.full_like(x, 1 / x.shape[-1])


@wrong("softmax", r"y\[.*expected", WIDE)
def its_input(x):
    return x.clone()


@wrong("softmax", "is zero", WIDE)
def flushes_small_probabilities(x):
    return (y := x.softmax(-1)) * (y > 1e-6)


@wrong("softmax", "overflowed")
def no_maximum(x):
    return shares(x.exp().float(), x)


@wrong("softmax", "far below zero")
def pads_with_zeros(x):
    return torch.nn.functional.pad(x, (0, 24)).softmax(-1)[:, :-24]


@wrong("softmax", "times what it should be")
def online_without_rescaling(x):
    return online(x, rescale=False)


@wrong("softmax", "last element")
def sum_misses_its_last(x):
    return (powers(x) / total(powers(x)[:, :-1])).to(x.dtype)


@wrong("softmax", r"y\[.*expected")
def exp2_without_log2e(x):
    return shares((x.float() - peak(x)).exp2(), x)


@wrong("softmax", "loses precision", dtype="float32")
def log2e_of_three_places(x):
    return shares(((x - peak(x)) * 1.443).exp2(), x)


@wrong("softmax", "loses precision", dtype="bfloat16")
def subtracts_in_bfloat16(x):
    return shares((x - peak(x)).float().exp(), x)


@wrong("softmax", "towards zero", dtype="bfloat16")
def truncates(x):
    return truncate(x.float().softmax(-1))


@wrong("softmax", r"y\[.*expected", axis=0)
def ignores_the_axis(x, axis):
    return x.softmax(-1)


@wrong("softmax_dropout", r"^y.* 0\.[89]\d* times")
def does_not_rescale(x, mask):
    return dropped(x, mask, gain=1)


@wrong("softmax_dropout", r"^y.* 0\.9[89]\d* times")
def rescales_by_one_plus_drop(x, mask):
    return dropped(x, mask, gain=1.1)


@wrong("softmax_dropout", "chance of a zero")
def drop_is_the_chance_to_keep(x, mask):
    return dropped(x, mask, torch.rand(x.shape) < 0.1)


@wrong("softmax_dropout", "repeats along axis 0")
def one_mask_for_all_rows(x, mask):
    return dropped(x, mask, torch.rand(x.shape[-1]) >= 0.1)


@wrong("softmax_dropout", "earlier call")
def fixed_seed(x, mask):
    return dropped(x, mask, torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) >= 0.1)


@wrong("softmax_dropout", r"^y\[")
def reports_another_mask(x, mask):
    return *dropped(x, mask)[:3], torch.rand(x.shape) >= 0.1


@wrong("softmax_dropout", r"^scores\[")
def divides_the_mask_too(x, mask):
    return dropped(x, mask, scores=(x.float() + mask) / 8)


@correct("softmax")
def exp2(x):
    return shares(((x.float() - peak(x)) * math.log2(math.e)).exp2(), x)


@correct("softmax")
def scales_then_subtracts(x):
    scaled = x.float() * math.log2(math.e)
    return shares((scaled - peak(scaled)).exp2(), x)


@correct("softmax")
def online_in_blocks(x):
    return online(x, rescale=True)


@correct("softmax")
def through_logsumexp(x):
    return (x - x.float().logsumexp(-1, keepdim=True)).exp().to(x.dtype)


@correct("softmax_dropout")
def all_in_float32(x, mask):
    return dropped(x, mask)


@correct("softmax_dropout")
def from_rounded_scores(x, mask):
    return dropped(x, mask, scores=(x / 8 + mask).float())
