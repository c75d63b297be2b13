"""Rotary position embedding: each pair of elements of a head is turned by its token's angle."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.errors import UsageError
from xbench.ops.interface import Tensors
from xbench.ops.traced.op import TracedOp

if TYPE_CHECKING:
    from torch import Tensor


def make_inputs(
    tokens: int = 1024,
    heads: int = 32,
    head_dim: int = 128,
    interleaved: bool = False,
    dtype: str = "float16",
) -> Tensors:
    import torch

    frequencies = 10_000.0 ** -(torch.arange(0, head_dim, 2, dtype=torch.float64) / head_dim)
    # Not in order, as in a batch of many requests, so that a kernel has to read the tables.
    angles = torch.randint(32_768, (tokens, 1)) * frequencies
    x = torch.randn(tokens, heads, head_dim).to(getattr(torch, dtype))
    # The tables get no gradient.
    return {
        "x": x.requires_grad_(),
        "cos": angles.cos().to(x.dtype),
        "sin": angles.sin().to(x.dtype),
    }


def reference(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """A pair is two neighbours, as in GPT-J, or half a head apart, as in Llama."""
    import torch

    first, second = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    turned = [first * cos - second * sin, second * cos + first * sin]
    return torch.stack(turned, -1).flatten(-2) if interleaved else torch.cat(turned, -1)


def first_shape(tokens: int, heads: int, head_dim: int) -> tuple[int, ...]:
    if head_dim % 2:
        raise UsageError(f"rope: head_dim={head_dim} is odd, and so has no pairs.")
    return tokens, heads, head_dim


OP = TracedOp("rope", reference, make_inputs, first_shape=first_shape)
