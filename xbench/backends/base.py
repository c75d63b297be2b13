"""The one interface that in-process and subprocess backends stand behind."""

from __future__ import annotations

import importlib
import importlib.metadata
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict

from xbench.backends.binding import kernel_of
from xbench.backends.context import Context, Job
from xbench.measure.kernel import Kernel
from xbench.ops.base import Function
from xbench.schema.case import Case
from xbench.schema.errors import Unavailable, Unsupported
from xbench.schema.user_code import describe

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice
    from xbench.measure.session import Session

Verified = Literal["hardware", "emulated", "compiled", "api"]


class Backend(BaseModel):
    """An implementation of some ops. One that runs in process overrides `function` alone."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: str
    description: str = ""
    ops: tuple[str, ...] | None = None
    """None for any op."""
    vendors: tuple[str, ...] = ("nvidia", "amd", "ascend", "cpu")
    """Those whose devices it runs on, the preferred first."""
    verified: Verified | None = None
    """How far this project has tested it."""
    module: str | None = None
    """A library that it imports."""
    package: str | None = None
    """The name that pip knows that library by."""
    habits: tuple[str, ...] = ()
    """Known habits of the library, which it is checked against."""
    tunable: bool = False
    """Whether `--set` makes variants of it."""

    def require(self, context: Context) -> None:
        """Raise Unavailable, with the cure, unless it can run here. This builds nothing."""
        self.device(context)

    def device(self, context: Context) -> LiveDevice:
        """The device that it runs on, or Unavailable."""
        choose = context.devices.chosen if len(self.vendors) > 1 else context.devices.of
        device = choose(*self.vendors)
        self.import_library()
        return device

    def software(self, context: Context) -> dict[str, str]:
        """Versions and builds, for the report."""
        if self.package is not None:
            with suppress(importlib.metadata.PackageNotFoundError):
                return {self.package: importlib.metadata.version(self.package)}
        return {}

    def prepare(self, job: Job) -> Session:
        """The live state for one case, or Unsupported."""
        from xbench.measure.kernel_session import KernelSession

        cache = job.context.settings.cache
        return KernelSession(self.kernel(job), job.op, job.case, job.device, cache)

    def kernel(self, job: Job) -> Kernel:
        return kernel_of(self.function(job), job)

    def function(self, job: Job) -> Function:
        """What to call for this case, written as a user's function is, or Unsupported."""
        raise NotImplementedError(f"the backend {self.name} must override `function`")

    def habits_for(self, case: Case) -> tuple[str, ...]:
        """Those of its habits that this case meets."""
        return self.habits

    def check_op(self, name: str) -> None:
        if self.ops is not None and name not in self.ops:
            raise Unsupported(f"It has no {name}, only {', '.join(self.ops)}.")

    def import_library(self) -> None:
        if self.module is None:
            return
        top = self.module.partition(".")[0]
        try:
            importlib.import_module(self.module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == top:
                cure = f"install {self.package or top}"
                raise Unavailable(f"{top} is not installed: {cure}.") from None
            raise Unavailable(
                f"{top} is installed but fails to import: {describe(error)}"
            ) from None
