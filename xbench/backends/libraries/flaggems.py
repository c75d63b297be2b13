"""`flaggems`: FlagGems' Triton operators, in the versions that it picks for the device's vendor."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Context, Job, interpreting
from xbench.backends.libraries import limits
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.backends.libraries.library import Library, has
from xbench.backends.libraries.operands import ONE_KEY_HEAD, differentiated, direct
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel
from xbench.ops.interface import Function

if TYPE_CHECKING:
    from torch import Tensor

    from xbench.measure.devices.base import LiveDevice

_MODULE = "flag_gems"
# Its rmsnorm with a residual, and its backward pass, hold a row in one block: Triton's largest.
_WIDEST_BLOCK = 2**20


class FlagGems(Library):
    forms = {
        "rmsnorm": ("residual", "rstd", "weight_dtype"),
        "layernorm": ("weight_dtype",),
        "rmsnorm_backward": (),
        "layernorm_backward": ("weight_dtype",),
        **dict.fromkeys(("softmax", "softmax_backward"), ("axis",)),
        **dict.fromkeys(("silu_and_mul", "silu_and_mul_backward"), ()),
        **dict.fromkeys(("cross_entropy", "cross_entropy_backward"), ()),
        # Most tunings of its backward pass leave half of grad_q unwritten.
        "attention": ("causal",),
        "matmul": ("linear",),
        "rope": ("interleaved",),
    }

    def device(self, context: Context) -> LiveDevice:
        device = super().device(context)
        gems = importlib.import_module(_MODULE)
        if gems.device != device.torch_device.type:
            raise Unavailable(
                f"FlagGems has chosen its {gems.vendor_name} kernels, which do not run on "
                f"{device.torch_device.type}: set GEMS_VENDOR={device.record.vendor}."
            )
        return device

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        kernel = _KERNELS[job.forward.op.name](importlib.import_module(_MODULE), job)
        kernel = dataclasses.replace(kernel, emulated=interpreting())
        return building_in_first_call(kernel, job, "FlagGems")


def _rmsnorm(gems: Any, job: Job) -> Kernel:
    limits.refuse_together(job, "residual", "rstd")
    columns, eps = [limits.width_of(job)], float(job.case.params["eps"])
    if job.is_backward or has(job, "residual"):
        limits.refuse_wider(job, _WIDEST_BLOCK)
    if job.is_backward:
        return differentiated(job, lambda x, weight: gems.rms_norm(x, columns, weight, eps))
    if has(job, "residual"):
        run = gems.fused_add_rms_norm
        return direct(job, lambda t: run(t.x, t.residual, columns, t.weight, eps), in_place=True)
    run = gems.rms_norm_forward if has(job, "rstd") else gems.rms_norm
    return direct(job, lambda t: run(t.x, columns, t.weight, eps))


def _layernorm(gems: Any, job: Job) -> Kernel:
    columns, eps = [limits.width_of(job)], float(job.case.params["eps"])
    if not job.is_backward:
        return direct(job, lambda t: gems.layer_norm(t.x, columns, t.weight, t.bias, eps)[0])
    run = functools.partial(gems.layer_norm_backward, output_mask=[True] * 3)
    return direct(job, lambda t: run(t.grad_y, t.x, columns, t.mean, t.rstd, t.weight, t.bias))


def _softmax(gems: Any, job: Job) -> Kernel:
    import torch

    if not job.is_backward:
        return direct(job, lambda t: gems.softmax(t.x, 1))
    axis = int(job.case.params["axis"])

    class Softmax(torch.autograd.Function):
        """The pair that PyTorch calls once FlagGems has replaced its operators."""

        @staticmethod
        def forward(context: Any, x: Tensor) -> Any:
            context.save_for_backward(y := gems.softmax(x, axis))
            return y

        @staticmethod
        def backward(context: Any, grad_y: Tensor) -> Any:
            return gems.softmax_backward(grad_y, *context.saved_tensors, axis, grad_y.dtype)

    apply: Function = Softmax.apply
    return differentiated(job, lambda x: apply(x))


def _silu_and_mul(gems: Any, job: Job) -> Kernel:
    if job.is_backward:
        return direct(job, lambda t: gems.dswiglu(t.grad_y, t.x))
    return direct(job, lambda t: gems.silu_and_mul(*t.x.chunk(2, -1)))


def _cross_entropy(gems: Any, job: Job) -> Kernel:
    if job.case.dtype != "float32":
        raise Unsupported("Its losses have the dtype of the logits, so it takes only float32.")
    run = functools.partial(gems.cross_entropy_loss, reduction="none")
    return differentiated(job, lambda logits, targets: run(logits, targets))


def _attention(gems: Any, job: Job) -> Kernel:
    limits.refuse_unless_among(job, "head_dim", (16, 32, 64, 128, 256))
    params = job.case.params
    options = {"is_causal": params["causal"], "enable_gqa": params["heads"] != params["kv_heads"]}
    run = functools.partial(gems.scaled_dot_product_attention, **options)
    return direct(job, lambda t: run(t.q, t.k, t.v))


def _rope(gems: Any, job: Job) -> Kernel:
    interleaved = job.case.params["interleaved"]
    run = functools.partial(gems.apply_rotary_pos_emb, rotary_interleaved=interleaved)
    return direct(
        job, lambda t: run(t.x[None], t.x[None, :, :1], t.cos, t.sin)[0], extra_work=ONE_KEY_HEAD
    )


_KERNELS = {
    "rmsnorm": _rmsnorm,
    "layernorm": _layernorm,
    "softmax": _softmax,
    "silu_and_mul": _silu_and_mul,
    "cross_entropy": _cross_entropy,
    "attention": _attention,
    "matmul": lambda gems, job: direct(job, lambda t: gems.mm(t.a, t.b)),
    "rope": _rope,
}

BACKENDS = [
    FlagGems(
        name="flaggems",
        description="FlagGems' Triton operators",
        ops=tuple(FlagGems.forms),
        vendors=("nvidia", "amd", "ascend"),
        verified="hardware",
        module=_MODULE,
        package="flag-gems",
    )
]
