"""`flashinfer`: FlashInfer's norms, activation, rope and prefill, and its sampler's softmax."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from xbench.backends.base import Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.backends.libraries.library import Library, has, quantisation
from xbench.backends.libraries.operands import MAKES_TABLE, as_one_request, direct
from xbench.errors import Unsupported
from xbench.measure.session import Kernel

_GROUP = 128
_WIDEST_GROUPED = 16384
_WRITES_BOTH = "timed with writing y unquantised too"


class FlashInfer(Library):
    forms = {
        "rmsnorm": ("residual", "weight_offset", "row_stride", "static fp8", "group fp8"),
        "layernorm": ("weight_dtype", "static fp8"),
        "softmax": (),
        "silu_and_mul": (),
        "rope": ("interleaved",),
        "attention": ("causal",),
    }

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        if job.op.name != "softmax":
            limits.refuse_float32(job)
        return building_in_first_call(_KERNELS[job.op.name](job), job, "flashinfer")


def _function(module: str, name: str) -> Any:
    return limits.require(importlib.import_module(f"flashinfer.{module}"), name)


def _rmsnorm(job: Job) -> Kernel:
    limits.refuse_unaligned_rows(job)
    limits.refuse_unless_among(job, "weight_offset", (1,))
    limits.refuse_together(job, "weight_offset", "static fp8", "group fp8")
    if has(job, "group fp8"):
        return _grouped_rmsnorm(job)
    eps, adds, quantises = float(job.case.params["eps"]), has(job, "residual"), quantisation(job)
    words = ["gemma"] * has(job, "weight_offset") + ["fused_add"] * adds + ["rmsnorm"]
    run = _function("norm", "_".join(words + ["quant"] * bool(quantises)))
    if quantises and adds:
        return direct(
            job, lambda t: run(t.y, t.x, t.residual, t.weight, t.scale, eps), ["y"], in_place=True
        )
    if quantises:
        return direct(job, lambda t: run(t.y, t.x, t.weight, t.scale, eps), ["y"])
    if adds:
        return direct(job, lambda t: run(t.x, t.residual, t.weight, eps=eps), in_place=True)
    return direct(job, lambda t: run(t.x, t.weight, out=t.y, eps=eps), ["y"])


def _grouped_rmsnorm(job: Job) -> Kernel:
    import torch

    if not has(job, "residual"):
        raise Unsupported("It quantises in groups only after a residual add.")
    limits.refuse_wider(job, _WIDEST_GROUPED)
    rows, width, eps = job.fold.outer, job.fold.width, float(job.case.params["eps"])
    if width % (step := 256 if width <= _WIDEST_GROUPED // 2 else 512):
        raise Unsupported(f"To quantise in groups, it needs a width that is a multiple of {step}.")
    run = _function("norm", "fused_add_rmsnorm_fp8_block_quant")

    def rmsnorm(t: Any) -> object:
        # Its scales are column-major, and each column is padded to a multiple of four rows.
        scales = t.x.new_empty(width // _GROUP, rows + -rows % 4, dtype=torch.float32)
        normalised = t.x.new_empty(rows, width)
        run(t.y, scales, normalised, t.x, t.residual, t.weight, eps)
        # Holding it keeps the next launch from writing to the same cached block.
        t.normalised = normalised
        return {"y_scale": scales.T[:rows]}

    return direct(job, rmsnorm, ["y"], in_place=True, extra_work=_WRITES_BOTH)


def _layernorm(job: Job) -> Kernel:
    if job.case.dtype != "bfloat16" or not has(job, "weight_dtype"):
        raise Unsupported("Its layernorm takes only bfloat16 rows with --weight-dtype float32.")
    eps = float(job.case.params["eps"])
    if quantisation(job):
        run = _function("norm", "layernorm_quant")
        return direct(job, lambda t: run(t.y, t.x, t.weight, t.bias, t.scale, eps), ["y"])
    run = _function("norm", "layernorm")
    return direct(job, lambda t: run(t.x, t.weight, t.bias, eps))


def _softmax(job: Job) -> Kernel:
    if job.case.dtype != "float32":
        raise Unsupported("Its softmax returns float32, so it takes only float32 cases.")
    run = _function("sampling", "softmax")
    return direct(job, lambda t: run(t.x))


def _silu_and_mul(job: Job) -> Kernel:
    limits.refuse_unless_multiple(job, "hidden", limits.vector_elements(job))
    run = _function("activation", "silu_and_mul")
    return direct(job, lambda t: run(t.x))


def _rope(job: Job) -> Kernel:
    import torch

    limits.refuse_unless_among(job, "head_dim", (64, 128, 256, 512))
    tokens, heads, head_dim = job.case.shape
    if heads < 2:
        raise Unsupported("It rotates queries and keys together, so it needs two heads or more.")
    run = _function("rope", "apply_rope_with_cos_sin_cache_inplace")
    positions = torch.arange(tokens, device=job.device.torch_device)
    halves = not job.case.params["interleaved"]

    def rope(t: Any) -> None:
        queries, keys = t.x[:, :-1].flatten(1), t.x[:, -1]
        run(positions, queries, keys, head_dim, torch.cat([t.cos, t.sin], -1).float(), halves)

    return direct(job, rope, in_place=True, extra_work=MAKES_TABLE)


def _attention(job: Job) -> Kernel:
    limits.refuse_unless_among(job, "head_dim", (64, 128, 256))
    run = _function("prefill", "single_prefill_with_kv_cache")
    return direct(job, as_one_request(functools.partial(run, causal=job.case.params["causal"])))


_KERNELS = {
    "rmsnorm": _rmsnorm,
    "layernorm": _layernorm,
    "softmax": _softmax,
    "silu_and_mul": _silu_and_mul,
    "rope": _rope,
    "attention": _attention,
}

BACKENDS = [
    FlashInfer(
        name="flashinfer",
        description="FlashInfer's operators",
        ops=tuple(FlashInfer.forms),
        vendors=("nvidia",),
        verified="hardware",
        module="flashinfer",
        package="flashinfer-python",
    )
]
