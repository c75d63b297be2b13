"""`quack`: QuACK's CuTe DSL kernels, through the functions that skip autograd where it can."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

from xbench.backends.base import Job
from xbench.backends.libraries import limits
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.backends.libraries.library import Library, has
from xbench.backends.libraries.operands import differentiated, direct, normalised_input
from xbench.dtypes import FACTS
from xbench.errors import Unsupported
from xbench.measure.session import Kernel

_RMSNORM_FORMS = ("residual", "weight_offset", "weight_dtype", "row_stride")
# The widest row that it is tuned for. It keeps a row in the shared memory of one cluster of blocks.
_WIDEST = 262144
# From this release on, the norms narrow their loads to suit the width, and clusters suit the GPU.
_ADAPTIVE_RELEASE = (0, 6)
# It loads rows with cp.async, and fails to compile one of fewer bytes.
_NARROWEST_COPY_BYTES = 4
_HOPPER = 90
# The most shared memory that a block may have, by compute capability. The other GPUs have 99 KiB.
_SHARED_KIB = {80: 163, 87: 163, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227}


class Quack(Library):
    forms = {
        "rmsnorm": (*_RMSNORM_FORMS, "rstd"),
        "rmsnorm_backward": _RMSNORM_FORMS,
        **dict.fromkeys(("layernorm", "layernorm_backward"), ("weight_dtype", "row_stride")),
        **dict.fromkeys(("softmax", "softmax_backward"), ()),
        **dict.fromkeys(("cross_entropy", "cross_entropy_backward"), ()),
        "rope": ("interleaved",),
        "matmul": ("linear",),
    }

    def kernel_of_form(self, job: Job) -> Kernel:
        limits.refuse_empty(job)
        op = job.forward.op.name
        if op not in ("rope", "matmul"):
            _refuse_unless_rows_suit(job, op)
        return building_in_first_call(_KERNELS[op](job), job, "quack")


def _function(module: str, name: str) -> Any:
    # The package's attributes with the names of its modules are functions, which hide them.
    try:
        return limits.require(importlib.import_module(f"quack.{module}"), name)
    except ModuleNotFoundError as error:
        if error.name != f"quack.{module}":
            raise
        raise Unsupported(f"This release has no {name}.") from None


def _rmsnorm(job: Job) -> Kernel:
    params, is_old = job.case.params, _release() < _ADAPTIVE_RELEASE
    options = {"weight_offset": float(params["weight_offset"])} if has(job, "weight_offset") else {}
    if options and is_old:
        raise Unsupported("This release has no offset on the weight: upgrade quack-kernels.")
    if not job.is_backward:
        run = functools.partial(_function("rmsnorm", "rmsnorm_fwd"), **options)

        def rmsnorm(t: Any) -> object:
            eps, store_rstd = float(params["eps"]), has(job, "rstd")
            y, h, rstd = run(t.x, t.weight, residual=t.residual, eps=eps, store_rstd=store_rstd)
            return {"y": y, "residual_out": h, "rstd": rstd}

        return direct(job, rmsnorm)
    if is_old and has(job, "residual"):
        raise Unsupported(
            "This release adds grad_residual_out to grad_y, not to grad_x: upgrade quack-kernels."
        )
    run = functools.partial(_function("rmsnorm", "rmsnorm_bwd"), **options)
    return direct(
        job, lambda t: run(normalised_input(t), t.weight, t.grad_y, t.rstd, t.grad_residual_out)
    )


def _layernorm(job: Job) -> Kernel:
    if job.is_backward:
        run = _function("rmsnorm", "layernorm_bwd")
        return direct(job, lambda t: run(t.x, t.weight, t.grad_y, t.rstd, t.mean))
    if _release() < _ADAPTIVE_RELEASE:
        raise Unsupported("This release's layernorm has no bias: upgrade quack-kernels.")
    if job.op_case.inputs["weight"].dtype != "float32":
        raise Unsupported("Its layernorm takes only float32 weights: give --weight-dtype float32.")
    run, eps = _function("rmsnorm", "layernorm_fwd"), float(job.case.params["eps"])
    return direct(job, lambda t: run(t.x, t.weight, bias=t.bias, eps=eps))


def _softmax(job: Job) -> Kernel:
    run = _function("softmax", "softmax" if job.is_backward else "softmax_fwd")
    width = limits.width_of(job)
    return differentiated(job, lambda x: run(x.view(-1, width)).view(x.shape))


def _cross_entropy(job: Job) -> Kernel:
    if job.is_backward:
        run = functools.partial(_function("cross_entropy", "cross_entropy"), reduction="none")
    else:
        run = _function("cross_entropy", "cross_entropy_fwd")
    return differentiated(job, lambda logits, targets: run(logits, targets))


def _rope(job: Job) -> Kernel:
    limits.refuse_wider(job, 512)
    limits.refuse_unless_multiple(job, "head_dim", 8)
    run, interleaved = _function("rotary", "apply_rotary"), job.case.params["interleaved"]
    return direct(job, lambda t: run(t.x[None], t.cos, t.sin, interleaved=interleaved))


def _matmul(job: Job) -> Kernel:
    limits.refuse_float32(job)
    for size in "nk":
        limits.refuse_unless_multiple(job, size, limits.vector_elements(job))
    run = _function("gemm_interface", "gemm")
    return direct(job, lambda t: run(t.a, t.b))


_KERNELS = {
    "rmsnorm": _rmsnorm,
    "layernorm": _layernorm,
    "softmax": _softmax,
    "cross_entropy": _cross_entropy,
    "rope": _rope,
    "matmul": _matmul,
}


def _refuse_unless_rows_suit(job: Job, op: str) -> None:
    limits.refuse_wider(job, _WIDEST // 2 if job.is_backward else _WIDEST)
    limits.refuse_unaligned_rows(job)
    vector = limits.vector_elements(job)
    if op.endswith("norm") and _release() >= _ADAPTIVE_RELEASE:
        vector = _NARROWEST_COPY_BYTES // FACTS[job.case.dtype].size_bytes
    if limits.width_of(job) % vector:
        raise Unsupported(f"Its {job.op.name} needs a width that is a multiple of {vector}.")
    if op != "cross_entropy" and not job.is_backward:
        _refuse_unless_row_fits(job)


def _release() -> tuple[int, ...]:
    return tuple(int(part) for part in importlib.import_module("quack").__version__.split(".")[:2])


def _refuse_unless_row_fits(job: Job) -> None:
    """Each block of a cluster keeps its part of the row in shared memory, and of the residual."""
    width, size_bytes = job.fold.width, FACTS[job.case.dtype].size_bytes
    capability = job.device.capability or _HOPPER
    # A part is a whole number of vectors for each thread. Narrower rows than these always fit.
    step = math.gcd(width, limits.vector_elements(job)) * (256 if width > 16384 else 128)
    part = math.ceil(width / (step * _cluster_blocks(job, capability))) * step
    needed_kib = part * size_bytes * (2 if job.case.params.get("residual") else 1) / 1024
    # The reduction needs a few bytes too.
    if needed_kib >= (shared_kib := _SHARED_KIB.get(capability, 99)):
        raise Unsupported(
            f"Its {job.op.name} needs over {needed_kib:.0f} KiB of shared memory in a block for "
            f"this width, and this GPU has {shared_kib} KiB."
        )


def _cluster_blocks(job: Job, capability: int) -> int:
    """How many blocks QuACK gives one row: the fewest, in powers of two, that keep parts short."""
    width, op, is_float32 = job.fold.width, job.op.name, job.case.dtype == "float32"
    if capability < _HOPPER:
        return 1
    longest_part, most_blocks = (32768 if is_float32 else 16384), 16
    if capability // 10 == 12 and _release() >= _ADAPTIVE_RELEASE:
        longest_part, most_blocks = (8192 if is_float32 and op != "softmax" else 16384), 8
    blocks = 2 if op == "layernorm" and width > 8192 else 1
    while blocks < most_blocks and width > blocks * longest_part:
        blocks *= 2
    return blocks


BACKENDS = [
    Quack(
        name="quack",
        description="QuACK's CuTe DSL kernels, for Hopper and later",
        ops=tuple(Quack.forms),
        vendors=("nvidia",),
        verified="hardware",
        module="quack",
        package="quack-kernels",
    )
]
