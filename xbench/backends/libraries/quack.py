"""`quack`: QuACK's CuTe DSL kernels, through the forward functions that skip autograd."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING

from xbench.backends.base import Job
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.limits import refuse_empty, refuse_wider
from xbench.dtypes import FACTS
from xbench.errors import Unsupported
from xbench.ops.interface import Function

if TYPE_CHECKING:
    from torch import Tensor

_VECTOR_BYTES = 16
# The widest row that it is tuned for. It keeps a row in the shared memory of one cluster of blocks.
_WIDEST = 262144
# From this release on, the norms narrow their loads to suit the width, and clusters suit the GPU.
_ADAPTIVE_RELEASE = (0, 6)
_HOPPER = 90
# The most shared memory that a block may have, by compute capability. The other GPUs have 99 KiB.
_SHARED_KIB = {80: 163, 87: 163, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227}


class Quack(Library):
    forms = {"rmsnorm": ("residual", "rstd"), "layernorm": (), "softmax": ()}
    # Our own `.view` needs dense inputs.
    _takes_views = False

    def function(self, job: Job) -> Function:
        refuse_empty(job)
        refuse_wider(job, _WIDEST)
        vector = _VECTOR_BYTES // FACTS[job.case.dtype].size_bytes
        takes_any_width = job.op.name != "softmax" and _release() >= _ADAPTIVE_RELEASE
        if job.fold.width % vector and not takes_any_width:
            raise Unsupported(f"Its {job.op.name} needs a width that is a multiple of {vector}.")
        _refuse_unless_row_fits(job)
        if job.op.name == "layernorm":
            return _layernorm(job)
        # The package's attributes of these names are functions, which hide the modules.
        module = importlib.import_module(f"quack.{job.op.name}")
        width, params = job.fold.width, job.case.params
        if job.op.name == "softmax":
            return lambda x: module.softmax_fwd(x.view(-1, width)).view(x.shape)
        options = {"eps": float(params["eps"]), "store_rstd": bool(params["rstd"])}

        def rmsnorm(x: Tensor, weight: Tensor, residual: Tensor | None) -> dict[str, Tensor | None]:
            residual = None if residual is None else residual.view(-1, width)
            y, h, rstd = module.rmsnorm_fwd(x.view(-1, width), weight, residual=residual, **options)
            return {
                "y": y.view(x.shape),
                "residual_out": None if residual is None else h.view(x.shape),
                "rstd": None if rstd is None else rstd.view(x.shape[:-1]),
            }

        return rmsnorm


def _release() -> tuple[int, ...]:
    return tuple(int(part) for part in importlib.import_module("quack").__version__.split(".")[:2])


def _refuse_unless_row_fits(job: Job) -> None:
    """Each block of a cluster keeps its part of the row in shared memory, and of the residual."""
    width, size_bytes = job.fold.width, FACTS[job.case.dtype].size_bytes
    capability = job.device.capability or _HOPPER
    # A part is a whole number of vectors for each thread. Narrower rows than these always fit.
    step = math.gcd(width, _VECTOR_BYTES // size_bytes) * (256 if width > 16384 else 128)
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


def _layernorm(job: Job) -> Function:
    forward = getattr(importlib.import_module("quack.rmsnorm"), "layernorm_fwd", None)
    if forward is None:
        raise Unsupported("This release's layernorm has no bias: upgrade quack-kernels.")
    if job.case.dtype != "float32":
        raise Unsupported("Its layernorm takes only float32 weights, so only float32 cases.")
    eps = float(job.case.params["eps"])

    def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> object:
        return forward(x.view(-1, x.shape[-1]), weight, bias=bias, eps=eps).view(x.shape)

    return layernorm


BACKENDS = [
    Quack(
        name="quack",
        description="QuACK's CuTe DSL kernels, for Hopper and later",
        ops=("rmsnorm", "layernorm", "softmax"),
        vendors=("nvidia",),
        verified="hardware",
        module="quack",
        package="quack-kernels",
    )
]
