"""`torch`: PyTorch's own fused operators."""

from xbench.backends.base import Backend
from xbench.backends.context import Job
from xbench.ops.base import Function
from xbench.schema.errors import Unsupported


class TorchFused(Backend):
    def function(self, job: Job) -> Function:
        if (fused := job.op.fused(job.case)) is None:
            raise Unsupported(f"The op {job.op.name} defines neither `fused` nor `steps`.")
        return fused


BACKEND = TorchFused(name="torch", description="PyTorch's fused operators", verified="hardware")
