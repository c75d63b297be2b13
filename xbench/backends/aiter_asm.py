"""`aiter_asm`: AITER's assembly layernorm with a residual and smooth quantisation."""

import importlib

from xbench.backends import aiter
from xbench.backends.base import Backend
from xbench.backends.context import Context, Job
from xbench.ops.base import Function
from xbench.schema.errors import Unavailable, Unsupported

_FUNCTION = "layernorm2d_with_add_smoothquant_asm"
_WIDTH, _ARCH = 8192, "gfx942"


class AiterAsm(aiter.Aiter):
    def import_library(self) -> None:
        super().import_library()
        if not hasattr(importlib.import_module("aiter"), _FUNCTION):
            raise Unavailable(f"This aiter has no {_FUNCTION}: install a release before 0.1.12.")

    def software(self, context: Context) -> dict[str, str]:
        return Backend.software(self, context)

    def entry(self, job: Job) -> Function:
        import torch

        case, fold = job.case, job.op.fold(job.case)
        if not case.params["residual"] or case.params["quant"] != "smooth":
            raise Unsupported("It has one form: --residual with --quant smooth.")
        if case.dtype != "bfloat16" or fold.width != _WIDTH or fold.outer % 2:
            raise Unsupported(f"It takes only an even number of bfloat16 rows of {_WIDTH}.")
        # The name goes on to list features, as in gfx942:sramecc+:xnack-.
        name = torch.cuda.get_device_properties(job.device.torch_device).gcnArchName
        if (arch := name.partition(":")[0]) != _ARCH:
            raise Unsupported(f"It is assembled for {_ARCH}, and this GPU is {arch}.")
        function: Function = getattr(importlib.import_module("aiter"), _FUNCTION)
        return function


BACKEND = AiterAsm(
    **{
        **aiter.BACKEND.model_dump(),
        "name": "aiter_asm",
        "description": "AITER's assembly layernorm, with a residual and smooth quantisation",
        "ops": ("layernorm",),
    }
)
