"""y = a @ b, of [m, k] and [k, n]. With `linear`, b is the transpose of an [n, k] weight."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.ops.interface import Tensors
from xbench.ops.traced.op import TracedOp

if TYPE_CHECKING:
    from torch import Tensor


def make_inputs(
    m: int = 1024, n: int = 1024, k: int = 1024, linear: bool = False, dtype: str = "float16"
) -> Tensors:
    import torch

    a, b = torch.randn(m, k), torch.randn(n, k).T if linear else torch.randn(k, n)
    return {"a": a.to(getattr(torch, dtype)), "b": (b * k**-0.5).to(getattr(torch, dtype))}


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


OP = TracedOp("matmul", reference, make_inputs, first_shape=lambda m, k: (m, k))
