"""Functions for rmsnorm."""

import torch


def no_weight(x, weight, eps):
    """Wrong on purpose: it does not apply the weight."""
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)).to(x.dtype)
