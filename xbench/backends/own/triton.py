"""`triton`: our own Triton kernels, for NVIDIA and AMD."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from xbench.backends.base import Backend, Context, Job, interpreting
from xbench.dtypes import FACTS
from xbench.measure.session import Kernel, Launch
from xbench.ops.backward.norm import NormBackward
from xbench.ops.builtin.norm import Norm
from xbench.ops.interface import Tensors
from xbench.ops.rowwise.op import Op
from xbench.schema.case import Case

if TYPE_CHECKING:
    import torch

    from xbench.backends.own.triton_kernels.chip import Chip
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

        from xbench.backends.own.triton_kernels.chip import chip_of

        device = job.device.torch_device
        steps_of = plan(cast(Op, job.op), job.case, device, chip_of(device))
        emulated = interpreting()

        def bind(operands: Tensors) -> Launch:
            # With no rows, a weight's gradient must still be written.
            steps = steps_of(operands) if job.case.elements or job.is_backward else []

            def launch() -> None:
                for step in steps:
                    step.run()

            # The interpreter computes masked lanes too, and NumPy would warn about their values.
            return numpy.errstate(all="ignore")(launch) if emulated else launch

        return Kernel(bind, buffers=tuple(job.op_case.outputs), emulated=emulated)


def plan(op: Op, case: Case, device: torch.device, chip: Chip) -> Callable[[Tensors], list[Step]]:
    """From one copy of a case's operands to its launches. All copies share the scratch memory."""
    from xbench.backends.own.triton_kernels import norm, norm_backward, softmax, tiling

    fold, item_bytes = op.fold(case), FACTS[case.dtype].size_bytes
    stride = int(case.params.get("row_stride", 0))
    if isinstance(op, NormBackward):
        # With a residual it reads the sum, which is dense.
        tiles = tiling.tile_backward(fold, item_bytes, 0 if case.params["residual"] else stride)
        return norm_backward.plan(case, tiles, device, chip)
    tiles = tiling.tile(fold, item_bytes, stride)
    return (
        norm.plan(case, tiles, device, chip)
        if isinstance(op, Norm)
        else softmax.plan(case, tiles, device)
    )


BACKENDS = [
    TritonOwn(
        name="triton",
        description="our Triton kernels",
        ops=(
            "rmsnorm",
            "layernorm",
            "softmax",
            "softmax_dropout",
            "rmsnorm_backward",
            "layernorm_backward",
        ),
        vendors=("nvidia", "amd"),
        verified="hardware",
        module="triton",
        package="triton",
    )
]
