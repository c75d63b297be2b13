"""`triton`: our own Triton kernels, for NVIDIA and AMD."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from xbench.backends.base import Backend, Context, Job, interpreting
from xbench.dtypes import FACTS
from xbench.measure.session import Kernel, Launch
from xbench.ops.builtin.norm import Norm
from xbench.ops.interface import Tensors
from xbench.ops.rowwise.op import Op
from xbench.schema.case import Case

if TYPE_CHECKING:
    import torch

    from xbench.backends.own.triton_kernels.tiling import Step
    from xbench.measure.devices.base import LiveDevice


class TritonOwn(Backend):
    def device(self, context: Context) -> LiveDevice:
        if not interpreting():
            return super().device(context)
        self.import_library()
        return context.devices.of("cpu")

    def kernel(self, job: Job) -> Kernel:
        import numpy

        steps_of = plan(cast(Op, job.op), job.case, job.device.torch_device)
        emulated = interpreting()

        def bind(operands: Tensors) -> Launch:
            steps = steps_of(operands) if job.case.elements else []

            def launch() -> None:
                for step in steps:
                    step.run()

            # The interpreter computes masked lanes too, and NumPy would warn about their values.
            return numpy.errstate(all="ignore")(launch) if emulated else launch

        return Kernel(bind, buffers=tuple(job.op_case.outputs), emulated=emulated)


def plan(op: Op, case: Case, device: torch.device) -> Callable[[Tensors], list[Step]]:
    """From one copy of a case's operands to its launches. All copies share the scratch memory."""
    from xbench.backends.own.triton_kernels import norm, softmax, tiling

    tiles = tiling.tile(op.fold(case), FACTS[case.dtype].size_bytes)
    return (norm.plan if isinstance(op, Norm) else softmax.plan)(case, tiles, device)


BACKENDS = [
    TritonOwn(
        name="triton",
        description="our Triton kernels",
        ops=("rmsnorm", "layernorm", "softmax", "softmax_dropout"),
        vendors=("nvidia", "amd"),
        verified="hardware",
        module="triton",
        package="triton",
    )
]
