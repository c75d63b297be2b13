"""Declaring the gallery's ops and kernels, and the steps that several families share."""

from typing import NamedTuple

import torch

import xbench
from xbench.ops.registry import find_op

KERNELS = {}


class Kernel(NamedTuple):
    function: object
    """It takes the reference's arguments, by name."""
    op: object
    cause: str | None
    """A pattern for its reason; None for a sound kernel."""
    dtypes: tuple[str, ...]
    params: dict
    hard: bool = False
    """It is right on the op's own inputs, so only `xbench check` can expose it."""


class Problem:
    """An op, and the sizes at which its kernels run unless they give others."""

    def __init__(self, op, **params):
        self.op, self._params = find_op(op) if isinstance(op, str) else op, params

    def wrong(self, cause, dtype="float16", hard=False, **params):
        return self._declare(cause, (dtype,), params, hard)

    def sound(self, **params):
        return self._declare(None, ("float16", "bfloat16", "float32"), params, hard=False)

    def _declare(self, cause, dtypes, params, hard):
        def declare(function):
            name = f"{self.op.name}-{function.__name__}"
            assert name not in KERNELS, name
            KERNELS[name] = Kernel(function, self.op, cause, dtypes, self._params | params, hard)
            return function

        return declare


def users_op(make_inputs):
    """Makes a Problem of the reference that it decorates."""
    return lambda reference: Problem(xbench.op(reference, make_inputs))


def normal(*shape, dtype, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def truncate(values):
    """From float32 to bfloat16, towards zero."""
    return (values.view(torch.int32) & -65536).view(torch.float32).bfloat16()


def tf32(values):
    """Rounded to 10 bits after the point, as a tensor core reads a float32 factor."""
    return ((values.view(torch.int32) + 4096) & -8192).view(torch.float32)


def running_sum(terms, dtype=torch.float32):
    """One term at a time, into an accumulator of `dtype`."""
    result = 0
    for term in terms:
        result = (result + term.float()).to(dtype)
    return result


def block_products(a, b, block):
    """The float32 product of each block of the inner axis."""
    pairs = zip(a.float().split(block, -1), b.float().split(block, -2), strict=True)
    return [left @ right for left, right in pairs]
