"""`liger`: Liger Kernel's operators, in the implementation that Liger picks for the case."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import os
import re
from typing import Any
from unittest import mock

from xbench.backends.base import Job, interpreting
from xbench.backends.libraries import limits
from xbench.backends.libraries.library import Library, has
from xbench.backends.libraries.operands import ONE_KEY_HEAD, Call, differentiated, direct, named
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel
from xbench.ops.interface import Function

_OPS = "liger_kernel.ops"
_WIDEST_BLOCK = 65536
_RMSNORM_FORMS = ("residual", "weight_offset", "weight_dtype", "row_stride")
# By Liger's name for an op: the autograd function, which is all that older releases have.
_AUTOGRAD = {
    "softmax": "LigerSoftmaxFunction",
    "layer_norm": "LigerLayerNormFunction",
    "rms_norm": "LigerRMSNormFunction",
    "fused_add_rms_norm": "LigerFusedAddRMSNormFunction",
}
_LANGUAGES = {"cutedsl": "CuTe DSL", "cutile": "cuTile", "triton": "Triton"}


class Liger(Library):
    forms = {
        "rmsnorm": (*_RMSNORM_FORMS, "rstd"),
        "rmsnorm_backward": _RMSNORM_FORMS,
        **dict.fromkeys(("layernorm", "layernorm_backward"), ("weight_dtype", "row_stride")),
        **dict.fromkeys(("softmax", "softmax_backward"), ()),
        **dict.fromkeys(("silu_and_mul", "silu_and_mul_backward"), ()),
        "rope": (),
        # Its forward pass computes the gradient too, so its backward alone has no fair time.
        "cross_entropy": (),
    }

    def kernel_of_form(self, job: Job) -> Kernel:
        ops, op = importlib.import_module(_OPS), job.forward.op.name
        if op in ("rmsnorm", "layernorm"):
            limits.refuse_wider(job, _WIDEST_BLOCK)
        others = {"silu_and_mul": _silu_and_mul, "rope": _rope, "cross_entropy": _cross_entropy}
        kernel, language = others.get(op, _row_wise)(ops, job)
        return dataclasses.replace(named(kernel, language), emulated=interpreting())


def _row_wise(ops: Any, job: Job) -> tuple[Kernel, str]:
    """The kernel for this case, and the language that it is written in."""
    forward = job.forward
    name = {"layernorm": "layer_norm", "rmsnorm": "rms_norm"}.get(forward.op.name, "softmax")
    if has(job, "residual"):
        name = "fused_add_rms_norm"
    if not job.is_backward and (has(job, "rstd") or has(job, "row_stride")):
        run = getattr(ops, f"{name}_forward")
        return direct(job, _forward_alone(job, run)), _language_of(run)
    functional = getattr(importlib.import_module("liger_kernel"), "functional", None)
    if (entry := getattr(functional, name, None)) is None:
        autograd = getattr(ops, _AUTOGRAD[name])

        def apply(*arguments: object, **options: object) -> object:
            return autograd.apply(*arguments, *options.values())

        return differentiated(job, _with_operands(forward, apply)), _language_of(autograd)
    # Naming the choice in every call ensures that the timed kernel is the one on the row.
    chosen = _picked(forward, name, _with_operands(forward, entry))
    function = _with_operands(forward, functools.partial(entry, impl=chosen))
    return differentiated(job, function), _LANGUAGES.get(chosen.rpartition("-")[2], chosen)


def _picked(job: Job, name: str, function: Function) -> str:
    """Liger's name for the implementation that its dispatcher ends up in, such as nvidia-triton."""
    import torch

    dispatcher, place = importlib.import_module("liger_kernel.backends"), job.device.torch_device
    try:
        first: str = dispatcher.resolve_impl(name).impl_name
    except dispatcher.ImplNotAvailableError as error:
        raise Unavailable(f"{error} Fix or unset Liger's LIGER_KERNEL_* variables.") from None
    if first.endswith("triton"):
        return first
    # The others pass some widths on to Triton. Liger warns of that only once in a process, but in
    # strict mode it always raises an error. So try one row.
    inputs = {}
    for key, operand in job.op_case.inputs.items():
        shape = operand.shape if operand.shared else (1, job.fold.width)
        inputs[key] = torch.ones(shape, dtype=getattr(torch, operand.dtype), device=place)
    try:
        with mock.patch.dict(os.environ, LIGER_KERNEL_STRICT="1"):
            function(**inputs)
    except dispatcher.ImplNotAvailableError as error:
        if not (fallback := re.search(r"falling back to '(.+?)'", str(error))):
            raise
        return fallback[1]
    return first


def _language_of(operator: object) -> str:
    """LIGER_KERNEL_IMPL replaces the members of liger_kernel.ops with those of a subpackage."""
    packages = operator.__module__.split(".")
    return next((_LANGUAGES[name] for name in packages if name in _LANGUAGES), "Triton")


def _with_operands(job: Job, entry: Function) -> Function:
    """`functional` and the autograd functions take their arguments in the same order."""
    if job.op.name == "softmax":
        width = job.fold.width
        return lambda x: entry(x.view(-1, width)).view(x.shape)
    eps = float(job.case.params["eps"])
    if job.op.name == "layernorm":
        return lambda x, weight, bias: entry(x, weight, bias, eps)
    offset, casting = _weighting(job)
    # In place, its backward pass would overwrite grad_y.
    options = {"offset": offset, "casting_mode": casting, "in_place": False}
    if job.case.params["residual"]:
        return lambda x, weight, residual: entry(x, residual, weight, eps, **options)
    return lambda x, weight: entry(x, weight, eps, **options)


def _weighting(job: Job) -> tuple[float, str]:
    """The offset and the casting mode. "gemma" multiplies by the weight in float32."""
    is_wide = has(job, "weight_offset") or has(job, "weight_dtype")
    return float(job.case.params["weight_offset"]), "gemma" if is_wide else "llama"


def _forward_alone(job: Job, run: Function) -> Call:
    """Only the forward functions return rstd, and read strided rows without copying them first."""
    eps = float(job.case.params["eps"])
    if job.op.name == "layernorm":
        return lambda t: run(t.x, t.weight, t.bias, eps)[0]
    weighting = _weighting(job)

    def rmsnorm(t: Any) -> object:
        if t.residual is None:
            y, h, rstd, *_ = run(t.x, t.weight, eps, *weighting, None)
        else:
            y, h, rstd, *_ = run(t.x, t.residual, t.weight, eps, *weighting)
        return {"y": y, "residual_out": h, "rstd": rstd}

    return rmsnorm


def _silu_and_mul(ops: Any, job: Job) -> tuple[Kernel, str]:
    limits.refuse_wider(job, 2 * _WIDEST_BLOCK)
    autograd = limits.require(ops, "LigerFusedGateUpSiLUMulFunction")
    return differentiated(job, lambda x: autograd.apply(x, False)), _language_of(autograd)


def _rope(ops: Any, job: Job) -> tuple[Kernel, str]:
    autograd = limits.require(ops, "LigerStridedRopeFunction")

    def rope(t: Any) -> object:
        return autograd.apply(t.x[:, None], t.x[:, None, :1], t.cos, t.sin)[0]

    return direct(job, rope, extra_work=ONE_KEY_HEAD), _language_of(autograd)


def _cross_entropy(ops: Any, job: Job) -> tuple[Kernel, str]:
    """`functional` cannot ask for float32 losses."""
    import torch

    autograd = ops.LigerCrossEntropyFunction
    parameters = inspect.signature(autograd.forward).parameters
    if "loss_dtype" not in parameters:
        raise Unsupported("This release cannot give float32 losses: upgrade liger-kernel.")
    given = {"weight": None, "reduction": "none", "loss_dtype": torch.float32}
    # `apply` takes no keywords. The first three are the context, the logits and the targets.
    options = [given.get(name, each.default) for name, each in list(parameters.items())[3:]]
    kernel = direct(job, lambda t: autograd.apply(t.logits, t.targets, *options)[0])
    return kernel, _language_of(autograd)


BACKENDS = [
    Liger(
        name="liger",
        description="Liger Kernel's Triton or CuTe DSL operators",
        ops=tuple(Liger.forms),
        vendors=("nvidia", "amd"),
        verified="hardware",
        module=_OPS,
        package="liger-kernel",
    )
]
