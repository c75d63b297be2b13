"""y = softmax(q kᵀ/√head_dim) v, where each group of query heads shares a key and value head."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.errors import UsageError
from xbench.ops.interface import Tensors
from xbench.ops.traced.op import TracedOp

if TYPE_CHECKING:
    from torch import Tensor


def make_inputs(
    batch: int = 1,
    heads: int = 8,
    kv_heads: int = 2,
    seq: int = 512,
    head_dim: int = 128,
    causal: bool = True,
    dtype: str = "float16",
) -> Tensors:
    import torch

    counts = {"q": heads, "k": kv_heads, "v": kv_heads}
    return {
        name: torch.randn(batch, count, seq, head_dim).to(getattr(torch, dtype))
        for name, count in counts.items()
    }


def reference(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    from torch.nn.functional import scaled_dot_product_attention

    grouped = q.size(1) != k.size(1)
    return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def first_shape(batch: int, heads: int, kv_heads: int, seq: int, head_dim: int) -> tuple[int, ...]:
    if heads % kv_heads:
        raise UsageError(f"attention: heads={heads} is not a multiple of kv_heads={kv_heads}.")
    return batch, heads, seq, head_dim


OP = TracedOp("attention", reference, make_inputs, first_shape=first_shape)
