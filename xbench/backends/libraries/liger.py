"""`liger`: Liger Kernel's operators, with the defaults that its layers use."""

from __future__ import annotations

import dataclasses
import importlib
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Backend, Job, interpreting
from xbench.backends.libraries.limits import refuse_forms, refuse_wider
from xbench.measure.session import Kernel
from xbench.ops.interface import Function

if TYPE_CHECKING:
    from torch import Tensor

_OPS = "liger_kernel.ops"
_WIDEST_NORM = 65536


class Liger(Backend):
    def kernel(self, job: Job) -> Kernel:
        return dataclasses.replace(super().kernel(job), emulated=interpreting())

    def function(self, job: Job) -> Function:
        ops = importlib.import_module(_OPS)
        refuse_forms(job, "quant", "axis")
        if job.op.name == "softmax":
            width = job.fold.width
            return lambda x: ops.LigerSoftmaxFunction.apply(x.view(-1, width)).view(x.shape)

        refuse_wider(job, _WIDEST_NORM)
        params = job.case.params
        eps = float(params["eps"])
        if job.op.name == "layernorm":
            refuse_forms(job, "residual")
            return lambda x, weight, bias: ops.LigerLayerNormFunction.apply(x, weight, bias, eps)
        if params["rstd"]:
            return _with_rstd(ops, eps)
        if params["residual"]:
            fused = ops.LigerFusedAddRMSNormFunction
            return lambda x, weight, residual: fused.apply(x, residual, weight, eps)
        return lambda x, weight: ops.LigerRMSNormFunction.apply(x, weight, eps)


def _with_rstd(ops: Any, eps: float) -> Function:
    """The same kernels, through the forward functions that return what autograd would save."""

    def rmsnorm(x: Tensor, weight: Tensor, residual: Tensor | None) -> dict[str, Tensor]:
        if residual is None:
            y, h, rstd, *_ = ops.rms_norm_forward(x, weight, eps, 0.0, "llama", None)
        else:
            y, h, rstd, *_ = ops.fused_add_rms_norm_forward(x, residual, weight, eps, 0.0, "llama")
        return {"y": y, "residual_out": h, "rstd": rstd.view(x.shape[:-1])}

    return rmsnorm


BACKENDS = [
    Liger(
        name="liger",
        description="Liger Kernel's Triton operators",
        ops=("rmsnorm", "layernorm", "softmax"),
        vendors=("nvidia", "amd"),
        verified="hardware",
        module=_OPS,
        package="liger-kernel",
    )
]
