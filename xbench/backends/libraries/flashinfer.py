"""`flashinfer`: FlashInfer's rmsnorm, and the softmax of its sampler."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from xbench.backends.base import Job
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.limits import refuse_empty, refuse_float32
from xbench.errors import Unsupported
from xbench.measure.session import Kernel
from xbench.ops.interface import Function

if TYPE_CHECKING:
    from torch import Tensor


class FlashInfer(Library):
    forms = {"rmsnorm": ("residual",), "softmax": ()}
    # Our own `.view` needs dense inputs.
    _takes_views = False

    def kernel_of_form(self, job: Job) -> Kernel:
        return building_in_first_call(super().kernel_of_form(job), job, "flashinfer")

    def function(self, job: Job) -> Function:
        refuse_empty(job)
        width = job.fold.width
        if job.op.name == "softmax":
            if job.case.dtype != "float32":
                raise Unsupported("Its softmax returns float32, so it takes only float32 cases.")
            softmax = importlib.import_module("flashinfer.sampling").softmax
            return lambda x: softmax(x.view(-1, width)).view(x.shape)

        refuse_float32(job)
        norm = importlib.import_module("flashinfer.norm")
        eps = float(job.case.params["eps"])

        def plain(x: Tensor, weight: Tensor, y: Tensor) -> None:
            norm.rmsnorm(x.view(-1, width), weight, out=y.view(-1, width), eps=eps)

        def with_residual(x: Tensor, weight: Tensor, residual: Tensor) -> None:
            norm.fused_add_rmsnorm(x.view(-1, width), residual.view(-1, width), weight, eps=eps)

        with_residual.in_place = True  # type: ignore[attr-defined]
        return with_residual if job.case.params["residual"] else plain


BACKENDS = [
    FlashInfer(
        name="flashinfer",
        description="FlashInfer's rmsnorm and softmax",
        ops=("rmsnorm", "softmax"),
        vendors=("nvidia",),
        verified="hardware",
        module="flashinfer",
        package="flashinfer-python",
    )
]
