"""A user's function: `FILE.py:NAME`, or a callable given to `xbench.compare`."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job, interpreting
from xbench.backends.binding import has_parameter
from xbench.errors import Failed, Unavailable, unknown
from xbench.measure.session import Kernel
from xbench.ops.interface import Function
from xbench.protocol.plan import MODEL_CLASS
from xbench.user_code import describe, import_file

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice


class UserFunction(Backend):
    tunable: bool = True

    def load(self) -> Function:
        raise NotImplementedError

    def function(self, job: Job) -> Function:
        return self.load()

    def takes(self, parameter: str) -> bool:
        return has_parameter(self.load(), parameter)

    def kernel(self, job: Job) -> Kernel:
        kernel = self._kernel(job)
        # Triton loads its interpreter when it first wraps a kernel in it.
        emulated = interpreting() and "triton.runtime.interpreter" in sys.modules
        return dataclasses.replace(kernel, emulated=emulated)

    def _kernel(self, job: Job) -> Kernel:
        from torch import nn

        if not (isinstance(kind := self.load(), type) and issubclass(kind, nn.Module)):
            return super().kernel(job)
        from xbench.backends.user.model import model_kernel

        return model_kernel(job, kind)


class CallableBackend(UserFunction):
    target: Function

    def load(self) -> Function:
        return self.target


class FunctionInFile(UserFunction):
    path: Path
    """Absolute, as the function may change the working folder."""
    attribute: str
    alone: bool = False
    """Whether it has the process to itself."""

    def device(self, context: Context) -> LiveDevice:
        device = super().device(context)
        device.select()
        if self.alone:
            from xbench.backends.user import builds

            builds.manage_extensions(context)
        self.load()
        if self.alone:
            builds.announce_triton(context)
        return device

    def load(self) -> Function:
        typed = self.name.removesuffix(f":{self.attribute}")
        try:
            module = import_file(self.path, self.alone)
        except (Unavailable, Failed):
            raise
        except (Exception, SystemExit) as error:
            raise Failed(f"{typed} cannot be loaded: {describe(error)}") from None
        function: Function | None = getattr(module, self.attribute, None)
        if not callable(function):
            known = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
            raise unknown(
                f"{'class' if self.attribute == MODEL_CLASS else 'function'} in {typed}:",
                self.attribute,
                known,
            )
        return function
