"""`aiter`: AMD AITER's operators. `aiter_asm`: its assembly layernorm, which has one form."""

from __future__ import annotations

import functools
import importlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Backend, Context, Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.operands import differentiated, direct, named
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel
from xbench.ops.bound import TRUNCATES_BFLOAT16
from xbench.ops.builtin.quantise import TRUNCATES
from xbench.ops.interface import Function
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor

    from xbench.measure.devices.base import LiveDevice

# Every function takes those of these that its form has, in this order, and then epsilon.
_ORDER = ("y", "x", "residual", "residual_out", "x_scale", "y_scale", "weight", "bias")
_TRITON_PACKAGES = ("aiter.ops.triton.normalization", "aiter.ops.triton")
_NORMS = ("rmsnorm", "layernorm")
_QUANTISATIONS = ("dynamic int8", "smooth int8", "dynamic fp8", "smooth fp8")
# Composable Kernel quantises only rows that it reads in one pass, and so does the HIP rmsnorm.
_WIDEST_ONE_PASS = 8192


class Aiter(Library):
    forms = {
        **dict.fromkeys(_NORMS, ("residual", "row_stride", *_QUANTISATIONS)),
        # With a residual, its backward passes leave out the gradient of the sum.
        **dict.fromkeys(("rmsnorm_backward", "layernorm_backward"), ()),
        "silu_and_mul": (),
        "rope": ("interleaved",),
        **dict.fromkeys(("attention", "attention_backward"), ("causal",)),
        "matmul": ("linear",),
    }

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
        if case.op not in _NORMS:
            return ()
        quant = case.params["quant"] if case.params["quant_dtype"] == "int8" else "none"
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
            return _in_triton("norm", name)
        if not _has_opus(job.case):
            limits.refuse_float32(job)
            if job.case.params["quant"] != "none":
                limits.refuse_wider(job, _WIDEST_ONE_PASS)
        return compiled

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        op = job.forward.op.name
        if op in _NORMS:
            kernel = _norm_backward(job) if job.is_backward else self._norm(job)
        else:
            kernel = _OTHER_OPS[op](importlib.import_module("aiter"), job)
        return building_in_first_call(kernel, job, "aiter")

    def _norm(self, job: Job) -> Kernel:
        limits.refuse_unaligned_rows(job)
        entry, eps, outputs = self.entry(job), float(job.case.params["eps"]), job.op_case.outputs
        buffers = [] if len(outputs) == 1 else list(outputs)
        names = [name for name in _ORDER if name in (*job.op_case.inputs, *buffers)]
        return direct(job, lambda t: entry(*(getattr(t, name) for name in names), eps), buffers)


def _norm_backward(job: Job) -> Kernel:
    """Only its Triton norms have one."""
    width, eps = limits.width_of(job), float(job.case.params["eps"])
    if job.op.name == "rmsnorm_backward":
        run = _in_triton("rmsnorm", "rms_norm")
        kernel = differentiated(
            job, lambda x, weight: run(x.view(-1, width), weight, eps).view_as(x)
        )
    else:
        run = _in_triton("norm", "layer_norm")
        kernel = differentiated(
            job, lambda x, weight, bias: run(x.view(-1, width), weight, bias, eps).view_as(x)
        )
    return named(kernel, "Triton")


def _silu_and_mul(aiter: Any, job: Job) -> Kernel:
    limits.refuse_float32(job)
    limits.refuse_unless_multiple(job, "hidden", limits.vector_elements(job))
    return direct(job, lambda t: aiter.silu_and_mul(t.y, t.x), ["y"])


def _rope(aiter: Any, job: Job) -> Kernel:
    run = functools.partial(
        aiter.rope_cached_fwd,
        rotate_style=int(job.case.params["interleaved"]),
        reuse_freqs_front_part=True,
        nope_first=False,
    )
    return direct(job, lambda t: run(t.x[:, None], t.cos[:, None, None], t.sin[:, None, None]))


def _attention(aiter: Any, job: Job) -> Kernel:
    limits.refuse_float32(job)
    limits.refuse_wider(job, 256)
    # Its backward pass needs each row's log-sum-exp, and is faster where it may use atomics.
    options = {"return_lse": True, "deterministic": False} if job.is_backward else {}
    run = functools.partial(aiter.flash_attn_func, causal=job.case.params["causal"], **options)

    def attention(q: Tensor, k: Tensor, v: Tensor) -> object:
        result = run(*(each.transpose(1, 2) for each in (q, k, v)))
        return (result[0] if options else result).transpose(1, 2)

    return differentiated(job, attention)


def _matmul(_: Any, job: Job) -> Kernel:
    limits.refuse_float32(job)
    if not job.case.params["linear"]:
        raise Unsupported("It multiplies only by the transpose of a weight: give --linear.")
    run = importlib.import_module("aiter.tuned_gemm").tgemm.mm
    return direct(job, lambda t: run(t.a, t.b.T))


_OTHER_OPS = {
    "silu_and_mul": _silu_and_mul,
    "rope": _rope,
    "attention": _attention,
    "matmul": _matmul,
}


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


def _in_triton(module: str, name: str) -> Function:
    for package in _TRITON_PACKAGES:
        with suppress(ModuleNotFoundError, AttributeError):
            function: Function = getattr(importlib.import_module(f"{package}.{module}"), name)
            return function
    raise Unsupported(f"This release has no {name}.")


_FUNCTION = "layernorm2d_with_add_smoothquant_asm"
_WIDTH, _ARCH = 8192, "gfx942"


class AiterAsm(Aiter):
    forms = {"layernorm": ("residual", "smooth int8")}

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
    description="AMD AITER's operators",
    ops=tuple(Aiter.forms),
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
            "ops": tuple(AiterAsm.forms),
        }
    ),
]
