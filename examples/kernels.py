"""Functions as backends: each is called with what its signature names.

xbench compare rmsnorm --backends torch,examples/kernels.py:my_norm,examples/kernels.py:into_buffer
xbench compare rmsnorm --residual --backends torch,examples/kernels.py:fused_add
"""

import torch


def my_norm(x, weight, eps):
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def into_buffer(x, weight, eps, y):
    """It names an output, so it is handed a buffer to fill."""
    h = x.float()
    torch.mul(h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps), weight, out=y)


def fused_add(x, weight, eps, residual):
    """In place: y replaces x, and residual_out replaces residual."""
    h = x if residual is None else residual.add_(x)
    x.copy_(my_norm(h, weight, eps))


fused_add.in_place = True
