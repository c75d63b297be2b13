"""`aiter`: AMD AITER's fused norms. `aiter_asm`: its assembly layernorm, which has one form."""

from __future__ import annotations

import functools
import importlib
from contextlib import suppress
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.backends.libraries.library import Library
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.bound import TRUNCATES_BFLOAT16
from xbench.ops.builtin.quantise import TRUNCATES
from xbench.ops.interface import Function, Tensors
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor

    from xbench.measure.devices.base import LiveDevice

# Every function takes those of these that its form has, in this order, and then epsilon.
_ORDER = ("y", "x", "residual", "residual_out", "x_scale", "y_scale", "weight", "bias")
_TRITON_MODULES = ("aiter.ops.triton.normalization.norm", "aiter.ops.triton.norm")
# Composable Kernel quantises only rows that it reads in one pass, and so does the HIP rmsnorm.
_WIDEST_ONE_PASS = 8192


class Aiter(Library):
    forms = dict.fromkeys(("rmsnorm", "layernorm"), ("residual", "dynamic int8", "smooth int8"))

    def device(self, context: Context) -> LiveDevice:
        device = context.devices.of(*self.vendors)
        with context.building() as progress:
            progress("Importing aiter, which builds its core the first time")
            self.import_library()
        return device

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
        applies = {
            TRUNCATES: quant != "none" and (hip or not _has_opus(case)),
            TRUNCATES_BFLOAT16: case.dtype == "bfloat16",
        }
        return tuple(habit for habit in self.habits if applies[habit])

    def entry(self, job: Job) -> Function:
        """The library's function for this case, or Unsupported."""
        name = _name(job.case)
        compiled: Function | None = getattr(importlib.import_module("aiter"), name, None)
        if compiled is None:
            return _in_triton(name)
        if not _has_opus(job.case):
            limits.refuse_float32(job)
            if job.case.params["quant"] != "none":
                limits.refuse_wider(job, _WIDEST_ONE_PASS)
        return compiled

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        entry, shape, eps = self.entry(job), job.case.shape, float(job.case.params["eps"])
        outputs = tuple(job.op_case.outputs)
        allocates = outputs == ("y",)

        def bind(operands: Tensors) -> Launch:
            tensors = [_folded(name, operands[name]) for name in _ORDER if name in operands]
            call = functools.partial(entry, *tensors, eps)
            return (lambda: call().view(shape)) if allocates else call

        kernel = Kernel(bind, buffers=() if allocates else outputs)
        return building_in_first_call(kernel, job, "aiter")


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
    """AITER reads the row stride from the first axis, so the tensor must be 2-D."""
    if name in ("weight", "bias", "x_scale"):
        return tensor
    return tensor.view(-1, 1 if name == "y_scale" else tensor.shape[-1])


_FUNCTION = "layernorm2d_with_add_smoothquant_asm"
_WIDTH, _ARCH = 8192, "gfx942"


class AiterAsm(Aiter):
    def import_library(self) -> None:
        super().import_library()
        if not hasattr(importlib.import_module("aiter"), _FUNCTION):
            raise Unavailable(f"This aiter has no {_FUNCTION}: install a release before 0.1.12.")

    def software(self, context: Context) -> dict[str, str]:
        return Backend.software(self, context)

    def entry(self, job: Job) -> Function:
        import torch

        case, fold = job.case, job.fold
        if not case.params["residual"] or case.params["quant"] != "smooth":
            raise Unsupported("It has one form: --residual with --quant smooth.")
        if case.dtype != "bfloat16" or fold.width != _WIDTH or fold.outer % 2:
            raise Unsupported(f"It takes only an even number of bfloat16 rows of {_WIDTH}.")
        # The name also lists features, as in gfx942:sramecc+:xnack-.
        name = torch.cuda.get_device_properties(job.device.torch_device).gcnArchName
        if (arch := name.partition(":")[0]) != _ARCH:
            raise Unsupported(f"It is assembled for {_ARCH}, and this GPU is {arch}.")
        function: Function = getattr(importlib.import_module("aiter"), _FUNCTION)
        return function


_AITER = Aiter(
    name="aiter",
    description="AMD AITER's layernorm and rmsnorm",
    ops=("rmsnorm", "layernorm"),
    vendors=("amd",),
    verified="api",
    module="aiter",
    package="amd-aiter",
    habits=(TRUNCATES, TRUNCATES_BFLOAT16),
)
BACKENDS = [
    _AITER,
    AiterAsm(
        **{
            **_AITER.model_dump(),
            "name": "aiter_asm",
            "description": "AITER's assembly layernorm, with a residual and smooth quantisation",
            "ops": ("layernorm",),
        }
    ),
]
