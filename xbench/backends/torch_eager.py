"""`torch_eager`: the op in elementwise steps, as model code writes it."""

from xbench.backends.base import Backend
from xbench.backends.context import Job
from xbench.ops.base import Function
from xbench.schema.errors import Unsupported


class TorchEager(Backend):
    def function(self, job: Job) -> Function:
        if (steps := job.op.steps(job.case)) is None:
            raise Unsupported(f"The op {job.op.name} does not define `steps`.")
        return steps


BACKEND = TorchEager(name="torch_eager", description="elementwise steps", verified="hardware")
