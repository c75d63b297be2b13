"""`torch_npu`: Huawei's fused operators. A norm's quantisation may be a second operator."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.library import Library, has
from xbench.backends.libraries.operands import MAKES_TABLE, differentiated, direct
from xbench.errors import Unsupported
from xbench.measure.session import Kernel
from xbench.ops.interface import Function, Tensors

if TYPE_CHECKING:
    from torch import Tensor

_AXES = range(2, 9)
_QUANTISATIONS = ("dynamic int8", "smooth int8")


class TorchNpu(Library):
    forms = {
        "rmsnorm": ("residual", "rstd", "weight_offset", *_QUANTISATIONS),
        "layernorm": ("residual", *_QUANTISATIONS),
        "rmsnorm_backward": (),
        "layernorm_backward": ("residual",),
        **dict.fromkeys(("silu_and_mul", "silu_and_mul_backward"), ()),
        **dict.fromkeys(("attention", "attention_backward"), ("causal",)),
        "rope": ("interleaved",),
    }

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        if len(job.case.shape) not in _AXES:
            raise Unsupported(f"It takes tensors of {_AXES[0]} to {_AXES[-1]} axes.")
        if (make := _OTHER_OPS.get(job.op.name)) is None:
            return super().kernel_of_form(job)
        return make(importlib.import_module("torch_npu"), job)

    def function(self, job: Job) -> Function:
        npu = importlib.import_module("torch_npu")
        params = job.case.params
        eps, quantises = float(params["eps"]), params["quant"] != "none"
        if quantises and job.case.dtype == "float32":
            raise Unsupported("It quantises only float16 and bfloat16.")
        if job.forward.op.name == "layernorm":
            if not (quantises or params["residual"]):
                raise Unsupported("Its plain layernorm is PyTorch's own: use the backend torch.")
            return _layernorm(npu, eps, quantises)
        limits.refuse_unless_among(job, "weight_offset", (1,))
        limits.refuse_together(job, "weight_offset", "residual")
        # Older releases lack the operator that does all three, and it does not return rstd.
        fused = hasattr(npu, "npu_add_rms_norm_dynamic_quant")
        if fused and quantises and params["residual"] and not params["rstd"]:
            return _add_rmsnorm_quantise(npu, eps)
        plain = "npu_gemma_rms_norm" if has(job, "weight_offset") else "npu_rms_norm"
        return _rmsnorm(npu, limits.require(npu, plain), eps, quantises)


def _rmsnorm(npu: Any, plain: Function, eps: float, quantises: bool) -> Function:
    def rmsnorm(
        x: Tensor, weight: Tensor, residual: Tensor | None, x_scale: Tensor | None
    ) -> Tensors:
        if residual is None:
            y, rstd = plain(x, weight, epsilon=eps)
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


def _rmsnorm_backward(npu: Any, job: Job) -> Kernel:
    def backward(t: Any) -> object:
        grad_x, grad_weight = npu.npu_rms_norm_backward(t.grad_y, t.x, t.weight, t.rstd[:, None])
        return grad_x, grad_weight.to(t.weight.dtype)

    return direct(job, backward)


def _rope(npu: Any, job: Job) -> Kernel:
    import torch

    limits.refuse_wider(job, 894)
    if job.case.shape[1] >= 1000:
        raise Unsupported("Its rope takes fewer than 1,000 heads.")
    interleaved = job.case.params["interleaved"]

    def table(half: Tensor) -> Tensor:
        whole = half.repeat_interleave(2, -1) if interleaved else torch.cat([half, half], -1)
        return whole[None, :, None]

    mode = "interleave" if interleaved else "half"
    return direct(
        job,
        lambda t: npu.npu_rotary_mul(t.x[None], table(t.cos), table(t.sin), mode),
        extra_work=MAKES_TABLE,
    )


def _attention(npu: Any, job: Job) -> Kernel:
    import torch

    _, heads, _, head_dim = job.case.shape
    options: dict[str, object] = {"scale": head_dim**-0.5}
    if job.case.params["causal"]:
        # In this mode, one mask of a fixed size serves every length.
        ones = torch.ones(2048, 2048, dtype=torch.bool, device=job.device.torch_device)
        options |= {"atten_mask": ones.triu(1), "sparse_mode": 2}
    return differentiated(
        job, lambda q, k, v: npu.npu_fusion_attention(q, k, v, heads, "BNSD", **options)[0]
    )


_OTHER_OPS = {
    "rmsnorm_backward": _rmsnorm_backward,
    "silu_and_mul": lambda npu, job: direct(job, lambda t: npu.npu_swiglu(t.x)),
    "silu_and_mul_backward": lambda npu, job: direct(
        job, lambda t: npu.npu_swiglu_backward(t.grad_y, t.x)
    ),
    "attention": _attention,
    "attention_backward": _attention,
    "rope": _rope,
}

BACKENDS = [
    TorchNpu(
        name="torch_npu",
        description="torch_npu's fused operators",
        ops=tuple(TorchNpu.forms),
        vendors=("ascend",),
        verified="api",
        module="torch_npu",
        package="torch-npu",
    )
]
