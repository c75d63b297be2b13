"""`liger`: Liger Kernel's operators, in the implementation that Liger picks for the case."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
import re
from typing import TYPE_CHECKING, Any
from unittest import mock

from xbench.backends.base import Job, interpreting
from xbench.backends.binding import kernel_of
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.limits import refuse_wider
from xbench.errors import Unavailable
from xbench.measure.session import Kernel
from xbench.ops.interface import Function

if TYPE_CHECKING:
    from torch import Tensor

_OPS = "liger_kernel.ops"
_WIDEST_NORM = 65536
# By Liger's name for an op: the autograd function, which is all that older releases have.
_AUTOGRAD = {
    "softmax": "LigerSoftmaxFunction",
    "layer_norm": "LigerLayerNormFunction",
    "rms_norm": "LigerRMSNormFunction",
    "fused_add_rms_norm": "LigerFusedAddRMSNormFunction",
}
_LANGUAGES = {"cutedsl": "CuTe DSL", "cutile": "cuTile", "triton": "Triton"}


class Liger(Library):
    forms = {"rmsnorm": ("residual", "rstd"), "layernorm": (), "softmax": ()}

    def kernel_of_form(self, job: Job) -> Kernel:
        if job.op.name != "softmax":
            refuse_wider(job, _WIDEST_NORM)
        function, language = _choose(job)
        return dataclasses.replace(
            kernel_of(function, job), emulated=interpreting(), implementation=language
        )


def _choose(job: Job) -> tuple[Function, str]:
    """What to call for this case, and the language of the kernel that it runs."""
    ops, params = importlib.import_module(_OPS), job.case.params
    name = {"layernorm": "layer_norm", "rmsnorm": "rms_norm"}.get(job.op.name, job.op.name)
    if params.get("residual"):
        name = "fused_add_rms_norm"
    if params.get("rstd"):
        return _with_rstd(ops, float(params["eps"])), _language_of(getattr(ops, f"{name}_forward"))
    functional = getattr(importlib.import_module("liger_kernel"), "functional", None)
    if (entry := getattr(functional, name, None)) is None:
        autograd = getattr(ops, _AUTOGRAD[name])
        return _with_operands(job, autograd.apply), _language_of(autograd)
    # Naming the choice in every call ensures that the timed kernel is the one on the row.
    chosen = _picked(job, name, _with_operands(job, entry))
    function = _with_operands(job, functools.partial(entry, impl=chosen))
    return function, _LANGUAGES.get(chosen.rpartition("-")[2], chosen)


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
    row = torch.ones(1, job.fold.width, dtype=getattr(torch, job.case.dtype), device=place)
    inputs = {key: row if key in ("x", "residual") else row[0] for key in job.op_case.inputs}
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
    if job.case.params["residual"]:
        return lambda x, weight, residual: entry(x, residual, weight, eps)
    return lambda x, weight: entry(x, weight, eps)


def _with_rstd(ops: Any, eps: float) -> Function:
    """Only the forward functions return what autograd would save, and they have no dispatcher."""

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
        description="Liger Kernel's Triton or CuTe DSL operators",
        ops=("rmsnorm", "layernorm", "softmax"),
        vendors=("nvidia", "amd"),
        verified="hardware",
        module=_OPS,
        package="liger-kernel",
    )
]
