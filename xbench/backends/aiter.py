"""`aiter`: the norms of AMD's AITER, each form through the fused function that it has for it."""

from __future__ import annotations

import functools
import importlib
from contextlib import suppress
from typing import TYPE_CHECKING

from xbench.backends.base import Backend
from xbench.backends.context import Context, Job
from xbench.backends.limits import refuse_empty, refuse_float32, refuse_forms, refuse_wider
from xbench.measure.kernel import Kernel, Launch
from xbench.ops.base import Function, Tensors
from xbench.ops.bound import TRUNCATES_BFLOAT16
from xbench.ops.quantise import TRUNCATES
from xbench.schema.case import Case
from xbench.schema.errors import Unavailable, Unsupported

if TYPE_CHECKING:
    from torch import Tensor

# Every function takes those of these that its form has, in this order, and then epsilon.
_ORDER = ("y", "x", "residual", "residual_out", "x_scale", "y_scale", "weight", "bias")
_TRITON_MODULES = ("aiter.ops.triton.normalization.norm", "aiter.ops.triton.norm")
# Composable Kernel quantises only rows that it reads in one pass, and so does the HIP rmsnorm.
_WIDEST_ONE_PASS = 8192


class Aiter(Backend):
    def import_library(self) -> None:
        super().import_library()
        if not hasattr(importlib.import_module("aiter"), "layer_norm"):
            raise Unavailable(
                "The installed aiter has no kernels: install AMD's, from github.com/ROCm/aiter. "
                "The PyPI package named aiter is unrelated."
            )

    def software(self, context: Context) -> dict[str, str]:
        compiled = hasattr(importlib.import_module("aiter"), "layernorm2d_fwd_with_dynamicquant")
        source = "Composable Kernel" if compiled else "Triton"
        return {**super().software(context), "aiter layernorm, dynamic quant": source}

    def habits_for(self, case: Case) -> tuple[str, ...]:
        """Of its int8 paths, only the rmsnorm that newer releases call opus rounds to nearest.

        How it narrows to bfloat16 is chosen when it is built, and truncating is the default.
        """
        quant = case.params["quant"]
        hip = quant == "dynamic" and case.dtype != "float32" and case.shape[-1] <= _WIDEST_ONE_PASS
        met = {
            TRUNCATES: quant != "none" and (hip or not _has_opus(case)),
            TRUNCATES_BFLOAT16: case.dtype == "bfloat16",
        }
        return tuple(habit for habit in self.habits if met[habit])

    def entry(self, job: Job) -> Function:
        """The library's function for this case, or Unsupported."""
        name, params = _name(job.case), job.case.params
        compiled: Function | None = getattr(importlib.import_module("aiter"), name, None)
        if compiled is None:
            return _in_triton(name)
        if not _has_opus(job.case):
            refuse_float32(job)
            if params["quant"] != "none":
                refuse_wider(job, _WIDEST_ONE_PASS)
        return compiled

    def kernel(self, job: Job) -> Kernel:
        refuse_forms(job, "rstd")
        refuse_empty(job)
        entry, shape, eps = self.entry(job), job.case.shape, float(job.case.params["eps"])
        outputs = tuple(job.op.outputs(job.case))
        allocates = outputs == ("y",)

        def bind(operands: Tensors) -> Launch:
            tensors = [_folded(name, operands[name]) for name in _ORDER if name in operands]
            call = functools.partial(entry, *tensors, eps)
            return (lambda: call().view(shape)) if allocates else call

        return Kernel(bind, buffers=() if allocates else outputs)


def _name(case: Case) -> str:
    parts = ["add"] if case.params["residual"] else []
    if case.params["quant"] != "none":
        parts.append(f"{case.params['quant']}quant")
    if not parts:
        return {"layernorm": "layer_norm", "rmsnorm": "rms_norm"}[case.op]
    return "_".join([f"{case.op}2d_fwd_with", *parts])


def _has_opus(case: Case) -> bool:
    """Whether this is an rmsnorm, in a release where that no longer uses Composable Kernel."""
    return case.op == "rmsnorm" and hasattr(importlib.import_module("aiter"), "rms_norm_opus")


def _in_triton(name: str) -> Function:
    for module in _TRITON_MODULES:
        with suppress(ModuleNotFoundError, AttributeError):
            function: Function = getattr(importlib.import_module(module), name)
            return function
    raise Unsupported(f"This release has no {name}.")


def _folded(name: str, tensor: Tensor) -> Tensor:
    """It reads the row stride from the first axis, so it must see two."""
    if name in ("weight", "bias", "x_scale"):
        return tensor
    return tensor.view(-1, 1 if name == "y_scale" else tensor.shape[-1])


BACKEND = Aiter(
    name="aiter",
    description="AMD AITER's layernorm and rmsnorm",
    ops=("rmsnorm", "layernorm"),
    vendors=("amd",),
    verified="api",
    module="aiter",
    package="amd-aiter",
    habits=(TRUNCATES, TRUNCATES_BFLOAT16),
)
