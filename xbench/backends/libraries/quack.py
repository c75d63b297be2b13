"""`quack`: QuACK's CuTe DSL kernels, through the forward functions that skip autograd."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Job
from xbench.backends.libraries.limits import refuse_empty, refuse_forms, refuse_wider
from xbench.dtypes import FACTS
from xbench.errors import Unsupported
from xbench.ops.interface import Function

if TYPE_CHECKING:
    from torch import Tensor

_VECTOR_BYTES = 16
# It keeps a row in the shared memory of one cluster of 16 blocks.
_WIDEST = 262144
# From this release on, the norms narrow their loads to suit the width. In 0.2 they do not.
_ANY_WIDTH_RELEASE = (0, 6)


class Quack(Backend):
    def function(self, job: Job) -> Function:
        refuse_forms(job, "quant", "axis")
        refuse_empty(job)
        refuse_wider(job, _WIDEST)
        vector = _VECTOR_BYTES // FACTS[job.case.dtype].size_bytes
        takes_any_width = job.op.name != "softmax" and _release() >= _ANY_WIDTH_RELEASE
        if job.fold.width % vector and not takes_any_width:
            raise Unsupported(f"Its {job.op.name} needs a width that is a multiple of {vector}.")
        if job.op.name == "layernorm":
            return _layernorm(job)
        # The package's attributes of these names are functions, which hide the modules.
        module = importlib.import_module(f"quack.{job.op.name}")
        width, params = job.fold.width, job.case.params
        if job.op.name == "softmax":
            return lambda x: module.softmax_fwd(x.view(-1, width)).view(x.shape)
        options = {"eps": float(params["eps"]), "store_rstd": bool(params["rstd"])}

        def rmsnorm(x: Tensor, weight: Tensor, residual: Tensor | None) -> dict[str, Tensor | None]:
            residual = None if residual is None else residual.view(-1, width)
            y, h, rstd = module.rmsnorm_fwd(x.view(-1, width), weight, residual=residual, **options)
            return {
                "y": y.view(x.shape),
                "residual_out": None if residual is None else h.view(x.shape),
                "rstd": None if rstd is None else rstd.view(x.shape[:-1]),
            }

        return rmsnorm


def _release() -> tuple[int, ...]:
    return tuple(int(part) for part in importlib.import_module("quack").__version__.split(".")[:2])


def _layernorm(job: Job) -> Function:
    refuse_forms(job, "residual")
    forward = getattr(importlib.import_module("quack.rmsnorm"), "layernorm_fwd", None)
    if forward is None:
        raise Unsupported("This release's layernorm has no bias: upgrade quack-kernels.")
    if job.case.dtype != "float32":
        raise Unsupported("Its layernorm takes only float32 weights, so only float32 cases.")
    eps = float(job.case.params["eps"])

    def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> object:
        return forward(x.view(-1, x.shape[-1]), weight, bias=bias, eps=eps).view(x.shape)

    return layernorm


BACKENDS = [
    Quack(
        name="quack",
        description="QuACK's CuTe DSL kernels, for Hopper and later",
        ops=("rmsnorm", "layernorm", "softmax"),
        vendors=("nvidia",),
        verified="hardware",
        module="quack",
        package="quack-kernels",
    )
]
