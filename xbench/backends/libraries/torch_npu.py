"""`torch_npu`: Huawei's fused norms, followed by its quantisation where that is not fused."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Job
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.limits import refuse_empty
from xbench.errors import Unsupported
from xbench.ops.interface import Function, Tensors

if TYPE_CHECKING:
    from torch import Tensor

_AXES = range(2, 9)


class TorchNpu(Library):
    forms = {
        "rmsnorm": ("residual", "rstd", "dynamic int8", "smooth int8"),
        "layernorm": ("residual", "dynamic int8", "smooth int8"),
    }

    def function(self, job: Job) -> Function:
        npu = importlib.import_module("torch_npu")
        params = job.case.params
        eps, quantises = float(params["eps"]), params["quant"] != "none"
        refuse_empty(job)
        if len(job.case.shape) not in _AXES:
            raise Unsupported(f"It takes tensors of {_AXES[0]} to {_AXES[-1]} axes.")
        if quantises and job.case.dtype == "float32":
            raise Unsupported("It quantises only float16 and bfloat16.")
        if job.op.name == "layernorm":
            if not (quantises or params["residual"]):
                raise Unsupported("Its plain layernorm is PyTorch's own: use the backend torch.")
            return _layernorm(npu, eps, quantises)
        # Older releases lack the operator that does all three, and it does not return rstd.
        fused = hasattr(npu, "npu_add_rms_norm_dynamic_quant")
        if fused and quantises and params["residual"] and not params["rstd"]:
            return _add_rmsnorm_quantise(npu, eps)
        return _rmsnorm(npu, eps, quantises)


def _rmsnorm(npu: Any, eps: float, quantises: bool) -> Function:
    def rmsnorm(
        x: Tensor, weight: Tensor, residual: Tensor | None, x_scale: Tensor | None
    ) -> Tensors:
        if residual is None:
            y, rstd = npu.npu_rms_norm(x, weight, epsilon=eps)
            outputs = {"y": y, "rstd": rstd}
        else:
            y, rstd, h = npu.npu_add_rms_norm(x, residual, weight, epsilon=eps)
            outputs = {"y": y, "rstd": rstd, "residual_out": h}
        return outputs | _quantise(npu, y, x_scale) if quantises else outputs

    return rmsnorm


def _add_rmsnorm_quantise(npu: Any, eps: float) -> Function:
    def rmsnorm(x: Tensor, weight: Tensor, residual: Tensor, x_scale: Tensor | None) -> Tensors:
        y, _, h, y_scale, _ = npu.npu_add_rms_norm_dynamic_quant(
            x, residual, weight, smooth_scale1=_smoothing(x_scale, x), epsilon=eps
        )
        return {"y": y, "residual_out": h, "y_scale": y_scale}

    return rmsnorm


def _layernorm(npu: Any, eps: float, quantises: bool) -> Function:
    from torch.nn.functional import layer_norm

    def layernorm(
        x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, x_scale: Tensor | None
    ) -> Tensors:
        if residual is None:
            outputs = {"y": layer_norm(x, weight.shape, weight, bias, eps)}
        else:
            # Without additional_output the sum is allocated but never written.
            y, _, _, h = npu.npu_add_layer_norm(
                x, residual, weight, bias, epsilon=eps, additional_output=True
            )
            outputs = {"y": y, "residual_out": h}
        return outputs | _quantise(npu, outputs["y"], x_scale) if quantises else outputs

    return layernorm


def _quantise(npu: Any, v: Tensor, x_scale: Tensor | None) -> Tensors:
    y, y_scale = npu.npu_dynamic_quant(v, smooth_scales=_smoothing(x_scale, v))
    return {"y": y, "y_scale": y_scale}


def _smoothing(x_scale: Tensor | None, like: Tensor) -> Tensor | None:
    """The operators need the dtype of x. Cast on every call, as a check rewrites x_scale."""
    return None if x_scale is None else x_scale.to(like.dtype)


BACKENDS = [
    TorchNpu(
        name="torch_npu",
        description="torch_npu's fused operators",
        ops=("rmsnorm", "layernorm"),
        vendors=("ascend",),
        verified="api",
        module="torch_npu",
        package="torch-npu",
    )
]
