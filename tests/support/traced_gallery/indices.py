"""Mistakes in ops that read or return indices, and sound ways to do the same."""

import torch
import torch.nn.functional as F

from tests.support.traced_gallery.entry import normal, running_sum, users_op


def bag_inputs(entries=300, width=32, bags=16, bag=40, dtype=torch.float16):
    return {
        "table": normal(entries, width, dtype=dtype),
        "ids": torch.randint(entries, (bags, bag)),
    }


@users_op(bag_inputs)
def embedding_bag(table, ids):
    return F.embedding(ids, table).sum(1)


def counts(table, ids):
    return F.one_hot(ids, len(table)).sum(1).float()


@embedding_bag.wrong(r"5\d\d of 512 elements are wrong")
def keeps_ids_in_eight_bits(table, ids):
    return table[ids % 256].sum(1)


@embedding_bag.wrong(r"\d{3} of 512 elements are wrong")
def counts_a_repeated_id_once(table, ids):
    return (counts(table, ids).clamp_max(1) @ table.float()).to(table.dtype)


@embedding_bag.wrong(r"0\.02[45]\d* times what it should be")
def takes_the_mean(table, ids):
    return table[ids].mean(1)


@embedding_bag.wrong("loses precision")
def sums_in_float16(table, ids):
    return running_sum(table[ids].unbind(1), table.dtype)


@embedding_bag.sound()
def in_order_of_id(table, ids):
    return running_sum(table[ids.sort().values].unbind(1)).to(table.dtype)


@embedding_bag.sound()
def as_a_product(table, ids):
    return (counts(table, ids) @ table.float()).to(table.dtype)


def score_inputs(tokens=32, choices=40, dtype=torch.float16):
    """Every other row is coarse, so that it has ties in any dtype."""
    x = torch.randn(tokens, choices)
    x[::2] = (x[::2] * 2).round() / 2
    return {"x": x.to(dtype)}


@users_op(score_inputs)
def argmax(x):
    return x.argmax(-1)


@argmax.wrong("no tie explains")
def misses_the_tail(x):
    return x[:, :32].argmax(-1)


@argmax.wrong("no tie explains")
def index_within_its_block(x):
    return x.argmax(-1) % 32


@argmax.wrong("all negative.*no tie explains", hard=True)
def maximum_starts_at_zero(x):
    return x.clamp_min(0).argmax(-1)


@argmax.wrong("no tie explains", "float32", tokens=512)
def compares_in_bfloat16(x):
    return x.bfloat16().argmax(-1)


@argmax.sound()
def last_of_a_tie(x):
    return x.size(-1) - 1 - x.flip(-1).argmax(-1)


@argmax.sound()
def by_sorting(x):
    return x.argsort(dim=-1, descending=True, stable=True)[:, 0].contiguous()


@users_op(score_inputs)
def routing(x):
    weights, experts = x.float().softmax(-1).topk(4)
    return {"weights": weights / weights.sum(-1, keepdim=True), "experts": experts}


def routed(x, experts):
    return x.float().gather(1, experts).softmax(-1), experts.contiguous()


@routing.wrong("^experts.*comes twice")
def repeats_the_first_of_a_tie(x):
    return routed(x, (x[:, None] == x.topk(4).values[..., None]).int().argmax(-1))


@routing.wrong("^weights.*times what it should be")
def does_not_renormalise(x):
    return tuple(x.float().softmax(-1).topk(4))


@routing.wrong("^experts.*no tie explains")
def sorts_only_the_experts(x):
    weights, experts = routed(x, x.topk(4).indices)
    return weights, experts.sort().values


@routing.wrong("^weights.*loses precision")
def weights_in_float16(x):
    weights, experts = routed(x, x.topk(4).indices)
    return weights.half().float(), experts


@routing.sound()
def chooses_before_the_softmax(x):
    return routed(x, x.topk(4).indices)


@routing.sound()
def takes_the_last_maximum_four_times(x):
    left, experts = x.float(), []
    for _ in range(4):
        experts.append(last_of_a_tie(left)[:, None])
        left = left.scatter(1, experts[-1], -torch.inf)
    return routed(x, torch.cat(experts, -1))
