"""Giving a library a case's operands in the shapes that libraries take, and naming its results."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Job
from xbench.backends.binding import kernel_of
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Function, Tensors
from xbench.ops.rowwise.op import Op

if TYPE_CHECKING:
    from torch import Tensor

Call = Callable[[Any], object]
"""Takes the operands as attributes. Returns the outputs but its buffers, in order or by name."""

_OPTIONAL = ("bias", "residual", "residual_out", "grad_residual_out", "x_scale")
_SAME_FOR_EVERY_ROW = ("weight", "bias", "x_scale", "scale", "grad_weight", "grad_bias")
_ONE_A_ROW = ("mean", "rstd")

ONE_KEY_HEAD = "timed with one more head, as it rotates queries and keys together"
MAKES_TABLE = "timed with making its table from cos and sin, which a model does once"


def direct(
    job: Job,
    call: Call,
    buffers: Collection[str] = (),
    *,
    in_place: bool = False,
    extra_work: str | None = None,
) -> Kernel:
    """A row-wise op's operands become matrices. One that the case lacks is None.

    `extra_work` is what the library does beyond the op. The row's `implementation` says it.
    """
    outputs = job.op_case.outputs
    returned = [name for name in outputs if name not in buffers]

    def bind(operands: Tensors) -> Launch:
        folded = {name: _folded(job.forward, name, each) for name, each in operands.items()}
        given = SimpleNamespace(**dict.fromkeys(_OPTIONAL) | folded)

        def launch() -> Tensors:
            results: Any = call(given)
            if not isinstance(results, dict):
                values = results if isinstance(results, tuple | list) else [results]
                results = dict(zip(returned, values, strict=False))
            made = (name for name in returned if results.get(name) is not None)
            return {name: results[name].view(outputs[name].shape) for name in made}

        return launch

    return Kernel(bind, tuple(buffers), in_place, implementation=extra_work)


def differentiated(job: Job, forward: Function) -> Kernel:
    """For a function written as a user's is. In a backward case, autograd differentiates it."""
    return kernel_of(forward, job)


def named(kernel: Kernel, implementation: str) -> Kernel:
    parts = filter(None, (implementation, kernel.implementation))
    return dataclasses.replace(kernel, implementation=", ".join(parts))


def _folded(job: Job, name: str, tensor: Tensor) -> Tensor:
    if not isinstance(job.op, Op) or name in _SAME_FOR_EVERY_ROW:
        return tensor
    fold = job.fold
    if name in _ONE_A_ROW:
        return tensor.view(fold.outer)
    if name == "y_scale":
        return tensor.view(fold.outer, -1)
    return tensor.view(fold.outer, fold.width, *[fold.inner] * (fold.inner > 1))


def normalised_input(operands: Any) -> Tensor:
    """In a norm's backward pass, the rows that the forward pass normalised."""
    rows: Tensor = operands.x if operands.residual_out is None else operands.residual_out
    return rows


def as_one_request(attention: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Call:
    """For a library that takes [tokens, heads, head_dim]. The batch becomes more heads."""

    def call(operands: Any) -> Tensor:
        tensors = operands.q, operands.k, operands.v
        return attention(*(each.flatten(0, 1).transpose(0, 1) for each in tensors)).transpose(0, 1)

    return call
