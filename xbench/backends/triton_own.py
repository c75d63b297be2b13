"""`triton`: our own Triton kernels, for NVIDIA and AMD."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from xbench.backends.base import Backend
from xbench.backends.context import Context, Job
from xbench.backends.triton_mode import interpreting
from xbench.measure.kernel import Kernel, Launch
from xbench.ops.base import Op, Tensors
from xbench.ops.norm import Norm
from xbench.schema.case import Case

if TYPE_CHECKING:
    import torch

    from xbench.backends.triton_kernels.tiling import Step
    from xbench.measure.devices.base import LiveDevice


class TritonOwn(Backend):
    def device(self, context: Context) -> LiveDevice:
        if not interpreting():
            return super().device(context)
        self.import_library()
        return context.devices.of("cpu")

    def kernel(self, job: Job) -> Kernel:
        import numpy

        steps_of = plan(job.op, job.case, job.device.torch_device)
        emulated = interpreting()

        def bind(operands: Tensors) -> Launch:
            steps = steps_of(operands) if job.case.elements else []

            def launch() -> None:
                for step in steps:
                    step.run()

            # The interpreter computes masked lanes too, and NumPy would warn of what they hold.
            return numpy.errstate(all="ignore")(launch) if emulated else launch

        return Kernel(bind, buffers=tuple(job.op.outputs(job.case)), emulated=emulated)


def plan(op: Op, case: Case, device: torch.device) -> Callable[[Tensors], list[Step]]:
    """From one copy of a case's operands to its launches. All copies share the scratch memory."""
    import torch

    from xbench.backends.triton_kernels import norm, softmax, tiling

    tiles = tiling.tile(op.fold(case), getattr(torch, case.dtype).itemsize)
    return (norm.plan if isinstance(op, Norm) else softmax.plan)(case, tiles, device)


BACKEND = TritonOwn(
    name="triton",
    description="our Triton kernels",
    ops=("rmsnorm", "layernorm", "softmax", "softmax_dropout"),
    vendors=("nvidia", "amd"),
    verified="hardware",
    module="triton",
    package="triton",
)
