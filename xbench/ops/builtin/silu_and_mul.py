"""y = silu(gate) · up, where each row of x is the gate and then up."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.ops.interface import Tensors
from xbench.ops.traced.op import TracedOp

if TYPE_CHECKING:
    from torch import Tensor


def make_inputs(tokens: int = 1024, hidden: int = 4096, dtype: str = "float16") -> Tensors:
    import torch

    return {"x": (torch.randn(tokens, 2 * hidden) * 2).to(getattr(torch, dtype))}


def reference(x: Tensor) -> Tensor:
    from torch.nn.functional import silu

    gate, up = x.chunk(2, -1)
    return silu(gate) * up


OP = TracedOp(
    "silu_and_mul", reference, make_inputs, first_shape=lambda tokens, hidden: (tokens, 2 * hidden)
)
