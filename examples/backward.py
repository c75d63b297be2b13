"""rmsnorm's backward pass in both ways: called directly, and through autograd.

xbench compare rmsnorm --backward --backends torch,examples/backward.py:direct
xbench check rmsnorm --backward --backends examples/backward.py:RmsNorm
"""

import torch


def direct(x, weight, grad_y, rstd):
    """It names a gradient, so it is a backward pass. It also gets what a forward saves."""
    normal, grad = x.float() * rstd[..., None], grad_y.float()
    scaled = grad * weight
    grad_x = (scaled - normal * (scaled * normal).mean(-1, keepdim=True)) * rstd[..., None]
    grad_weight = (grad * normal).reshape(-1, x.shape[-1]).sum(0)
    return grad_x.to(x.dtype), grad_weight.to(weight.dtype)


class RmsNorm(torch.autograd.Function):
    """Its forward runs outside the timer."""

    @staticmethod
    def forward(ctx, x, weight, eps):
        rstd = (x.float().square().mean(-1) + eps).rsqrt()
        ctx.save_for_backward(x, weight, rstd)
        return (x * rstd[..., None] * weight).to(x.dtype)

    @staticmethod
    def backward(ctx, grad_y):
        x, weight, rstd = ctx.saved_tensors
        return *direct(x, weight, grad_y, rstd), None
