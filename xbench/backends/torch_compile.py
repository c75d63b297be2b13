"""`torch_compile`: the elementwise steps under `torch.compile`."""

import types

from xbench.backends.context import Job
from xbench.backends.torch_eager import TorchEager
from xbench.ops.base import Function


class TorchCompile(TorchEager):
    def function(self, job: Job) -> Function:
        import torch

        # Static shapes give its best code. With fullgraph it fails rather than fall back to eager.
        return torch.compile(_fresh(super().function(job)), fullgraph=True, dynamic=False)


def _fresh(steps: Function) -> Function:
    """The same function with a code object of its own.

    The compiler files its work by code object, and gives up after a few shapes of one. Resetting
    it instead would also discard what the user's own functions have compiled.
    """
    if not isinstance(steps, types.FunctionType):
        return steps
    fresh = types.FunctionType(
        steps.__code__.replace(), steps.__globals__, None, steps.__defaults__, steps.__closure__
    )
    fresh.__kwdefaults__ = steps.__kwdefaults__
    return fresh


BACKEND = TorchCompile(
    name="torch_compile", description="those steps under torch.compile", verified="hardware"
)
