"""Mistakes in attention, RoPE and a KV-cache update, and sound ways to do the same."""

import math

import torch

from tests.support.gallery.entry import peak, total
from tests.support.traced_gallery.entry import Problem, normal, tf32, truncate, users_op

attention = Problem("attention", heads=4, kv_heads=2, seq=40, head_dim=32)


def for_each_head(shared, q):
    return shared.float().repeat_interleave(q.size(1) // shared.size(1), 1)


def scores_of(q, k, causal, diagonal=0, masked=-math.inf):
    scores = q.float() @ for_each_head(k, q).mT * q.size(-1) ** -0.5
    seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril(diagonal)
    return scores.masked_fill(~seen, masked) if causal else scores


def attend(scores, v):
    return (scores.softmax(-1) @ for_each_head(v, scores)).to(v.dtype)


def flash(scores, v, exp=torch.exp, rescale=True, block=16, accumulator=torch.float32):
    top, weight, y = torch.full_like(scores[..., :1], -math.inf), 0, 0
    blocks = zip(scores.split(block, -1), for_each_head(v, scores).split(block, -2), strict=True)
    for part, values in blocks:
        new = top.maximum(peak(part))
        p, shrink = exp(part - new), exp(top - new)
        weight = weight * shrink + total(p)
        y = (y * (shrink if rescale else 1) + p.to(v.dtype).float() @ values).to(accumulator)
        top = new
    return (y * weight.reciprocal()).to(v.dtype)


@attention.wrong(r"4\d{3} of 5120 elements are wrong")
def sees_the_next_token(q, k, v, causal):
    return attend(scores_of(q, k, causal, diagonal=1), v)


@attention.wrong("is nan.*divided by zero")
def does_not_see_itself(q, k, v, causal):
    return attend(scores_of(q, k, causal, diagonal=-1), v)


@attention.wrong("indices 1 to 2 of axis 1")
def maps_heads_by_remainder(q, k, v, causal):
    k, v = (each.repeat(1, q.size(1) // each.size(1), 1, 1) for each in (k, v))
    return attend(scores_of(q, k, causal), v)


@attention.wrong("indices 16 to 39 of axis 2")
def does_not_rescale_the_accumulator(q, k, v, causal):
    return flash(scores_of(q, k, causal), v, rescale=False)


@attention.wrong("indices 32 to 39 of axis 2")
def drops_the_last_block_of_keys(q, k, v, causal):
    return attend(scores_of(q, k, causal)[..., :32], v[:, :, :32])


@attention.wrong("times what it should be", causal=False)
def padded_keys_are_not_masked(q, k, v, causal):
    k, v = (torch.nn.functional.pad(each, (0, 0, 0, 8)) for each in (k, v))
    return attend(scores_of(q, k, causal), v)


@attention.wrong("times as large.*overflowed", hard=True)
def no_maximum(q, k, v, causal):
    p = scores_of(q, k, causal).exp()
    return (p @ for_each_head(v, q) / total(p)).to(q.dtype)


@attention.wrong(r"times as large, y\[", hard=True)
def masks_with_minus_fifty(q, k, v, causal):
    return attend(scores_of(q, k, causal, masked=-50), v)


@attention.wrong("--precision tf32", "float32")
def scores_in_tf32(q, k, v, causal):
    return attend(scores_of(tf32(q), tf32(k), causal), v)


@attention.wrong(r"loses precision| \d\d? of 5120 elements")
def probabilities_in_bfloat16(q, k, v, causal):
    p = scores_of(q, k, causal).softmax(-1).bfloat16()
    return (p.float() @ for_each_head(v, q)).to(q.dtype)


@attention.wrong(r"loses precision| \d\d? of 16384 elements", heads=2, seq=256, causal=False)
def accumulates_in_float16(q, k, v, causal):
    return flash(scores_of(q, k, causal), v, block=4, accumulator=q.dtype)


@attention.wrong("truncating", "bfloat16")
def truncates_its_output(q, k, v, causal):
    return truncate(scores_of(q, k, causal).softmax(-1) @ for_each_head(v, q))


@attention.sound()
def flash_in_blocks(q, k, v, causal):
    return flash(scores_of(q, k, causal), v)


@attention.sound()
def flash_with_exp2(q, k, v, causal):
    return flash(scores_of(q, k, causal) * math.log2(math.e), v, torch.exp2)


@attention.sound()
def rounds_the_probabilities(q, k, v, causal):
    p = scores_of(q, k, causal).softmax(-1).to(q.dtype)
    return (p.float() @ for_each_head(v, q)).to(q.dtype)


@attention.sound()
def scales_q_first(q, k, v, causal):
    """As Triton kernels do that round the scaled q for the tensor cores."""
    root = q.size(-1) ** 0.5
    return flash(scores_of((q.float() / root).to(q.dtype), k, causal) * root, v)


@attention.sound(causal=False)
def splits_the_keys(q, k, v, causal):
    parts, values = scores_of(q, k, causal).split(16, -1), for_each_head(v, q).split(16, -2)
    ys = torch.stack([part.softmax(-1) @ each for part, each in zip(parts, values, strict=True)])
    weights = torch.stack([part.logsumexp(-1, keepdim=True) for part in parts]).softmax(0)
    return (ys * weights).sum(0).to(q.dtype)


rope = Problem("rope", tokens=20, heads=3, head_dim=32)


def turned(x, cos, sin, interleaved, dtype=torch.float32):
    x, cos, sin = x.to(dtype), cos.to(dtype)[:, None], sin.to(dtype)[:, None]
    first, second = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    halves = [first * cos - second * sin, second * cos + first * sin]
    return torch.stack(halves, -1).flatten(-2) if interleaved else torch.cat(halves, -1)


@rope.wrong(r"19\d\d of 1920 elements are wrong")
def pairs_neighbours(x, cos, sin, interleaved):
    return turned(x, cos, sin, not interleaved).to(x.dtype)


@rope.wrong(r"19\d\d of 1920 elements are wrong")
def turns_the_other_way(x, cos, sin, interleaved):
    return turned(x, cos, -sin, interleaved).to(x.dtype)


@rope.wrong("indices 16 to 31 of axis 2")
def reads_the_half_that_it_overwrote(x, cos, sin, interleaved):
    first = turned(x, cos, sin, interleaved).chunk(2, -1)[0]
    second = x.chunk(2, -1)[1].float() * cos[:, None] + first * sin[:, None]
    return torch.cat([first, second], -1).to(x.dtype)


@rope.wrong("index 2 of axis 1")
def copies_the_odd_head(x, cos, sin, interleaved):
    return torch.cat([turned(x[:, :2], cos, sin, interleaved).to(x.dtype), x[:, 2:]], 1)


@rope.wrong("loses precision", "float32")
def tables_in_float16(x, cos, sin, interleaved):
    return turned(x, cos.half(), sin.half(), interleaved)


@rope.sound()
def in_float32(x, cos, sin, interleaved):
    return turned(x, cos, sin, interleaved).to(x.dtype)


@rope.sound()
def rotate_half(x, cos, sin, interleaved):
    first, second = x.chunk(2, -1)
    return (
        x * cos.repeat(1, 2)[:, None] + torch.cat([-second, first], -1) * sin.repeat(1, 2)[:, None]
    )


@rope.sound(interleaved=True)
def as_complex_numbers(x, cos, sin, interleaved):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    pairs = pairs * torch.complex(cos.float(), sin.float())[:, None]
    return torch.view_as_real(pairs).flatten(-2).to(x.dtype)


def cache_inputs(tokens=6, capacity=32, width=48, dtype=torch.float16):
    return {
        "new": normal(tokens, width, dtype=dtype),
        "cache": normal(capacity, width, dtype=dtype),
        "slots": torch.randperm(capacity)[:tokens],
    }


@users_op(cache_inputs)
def cache_update(new, cache, slots):
    cache[slots] = new
    return cache


@cache_update.wrong("exactly.* 48 of 1536 elements.*of axis 0")
def drops_the_last_token(new, cache, slots):
    return cache.index_copy_(0, slots[:-1], new[:-1])


@cache_update.wrong("exactly.*indices 32 to 47 of axis 1")
def copies_only_whole_vectors(new, cache, slots):
    cache[slots, :32] = new[:, :32]
    return cache


@cache_update.wrong(r"exactly.* 288 of 1536 elements")
def adds_to_the_slot(new, cache, slots):
    return cache.index_add_(0, slots, new)


@cache_update.wrong(r"exactly.* 2\d\d of 1536 elements")
def copies_through_bfloat16(new, cache, slots):
    return cache.index_copy_(0, slots, new.bfloat16().to(new.dtype))


@cache_update.sound()
def scatters(new, cache, slots):
    return cache.scatter_(0, slots[:, None].expand_as(new), new)


@cache_update.sound()
def last_token_first(new, cache, slots):
    return cache.index_copy_(0, slots.flip(0), new.flip(0))
