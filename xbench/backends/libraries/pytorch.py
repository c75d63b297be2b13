"""`torch`, `torch_eager` and `torch_compile`: the PyTorch implementations that an op defines."""

import inspect
import types
from contextlib import suppress
from dataclasses import replace

from xbench.backends.base import Backend, Job
from xbench.backends.libraries.first_call import building_in_first_call
from xbench.errors import Unsupported
from xbench.measure.session import Kernel
from xbench.ops.bound import SUMS_IN_16_BITS
from xbench.ops.interface import Function
from xbench.ops.problems.kernelbench import ModelOp
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case


class _Torch(Backend):
    def kernel(self, job: Job) -> Kernel:
        if job.is_backward:
            from xbench.backends.autograd import differentiated

            return differentiated(self.kernel(job.forward), job)
        if isinstance(job.op, ModelOp):
            from xbench.backends.user.model import model_kernel

            kernel = model_kernel(job, None, self._of_model)
        else:
            kernel = super().kernel(job)
        if isinstance(job.op, TracedOp) and job.device.torch_device.type != "cpu":
            # A reference is right on its own inputs. On unaligned ones, PyTorch's attention faults.
            return replace(kernel, takes_views=False, takes_offsets=False)
        return kernel

    def _of_model(self, model: Function) -> Function:
        return model


class TorchFused(_Torch):
    def habits_for(self, case: Case) -> tuple[str, ...]:
        """Each thread of its CPU kernel adds rows into a buffer of x's dtype."""
        return (SUMS_IN_16_BITS,) * (case.op == "layernorm_backward" and case.dtype != "float32")

    def function(self, job: Job) -> Function:
        if (fused := job.op.fused(job.case)) is None:
            raise Unsupported(f"The op {job.op.name} defines neither `fused` nor `steps`.")
        return fused


class TorchEager(_Torch):
    def function(self, job: Job) -> Function:
        if (steps := job.op.steps(job.case)) is None:
            raise Unsupported(f"The op {job.op.name} does not define `steps`.")
        return steps


class TorchCompile(TorchEager):
    # It would compile again for each set of strides.
    _takes_views = False

    def function(self, job: Job) -> Function:
        import torch

        # Static shapes give its best code. With fullgraph it fails rather than fall back to eager.
        whole = not (job.op_case.signature.depends_on_values or job.op.is_problem)
        return torch.compile(_fresh(super().function(job)), fullgraph=whole, dynamic=False)

    def _of_model(self, model: Function) -> Function:
        import torch

        return torch.compile(_fresh(model), dynamic=False)

    def kernel(self, job: Job) -> Kernel:
        kernel = super().kernel(job)
        return building_in_first_call(kernel, job, "torch.compile") if job.op.is_problem else kernel


def _fresh(steps: Function) -> Function:
    """The same function with a code object of its own.

    torch.compile caches by code object, and stops recompiling one after a few shapes. Resetting
    it instead would also discard what the user's own functions have compiled.
    """
    if not isinstance(steps, types.FunctionType):
        given = steps

        def call(*args: object, **kwargs: object) -> object:
            return given(*args, **kwargs)

        wrapper = _fresh(call)
        # For its signature. torch.compile would look through `__wrapped__`.
        with suppress(TypeError, ValueError):
            signature = inspect.signature(getattr(given, "forward", given))
            wrapper.__signature__ = signature  # type: ignore[attr-defined]
        return wrapper
    fresh = types.FunctionType(
        steps.__code__.replace(), steps.__globals__, None, steps.__defaults__, steps.__closure__
    )
    fresh.__kwdefaults__ = steps.__kwdefaults__
    return fresh


BACKENDS = [
    TorchFused(name="torch", description="PyTorch's fused operators", verified="hardware"),
    TorchEager(name="torch_eager", description="elementwise steps", verified="hardware"),
    TorchCompile(
        name="torch_compile", description="those steps under torch.compile", verified="hardware"
    ),
]
