"""The interface of every backend, and what it is given: one Context, and a Job for each case."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from xbench.backends.binding import kernel_of
from xbench.errors import Unavailable, Unsupported
from xbench.measure.session import Kernel, Session
from xbench.ops.backward.op import SUFFIX
from xbench.ops.interface import Function, OpCase, Operation
from xbench.ops.registry import forward_name
from xbench.ops.rowwise.op import Fold, Op
from xbench.protocol.plan import Settings
from xbench.schema.case import ADDED_PARAMETERS, SERVING_FORMS, Case, Param
from xbench.user_code import describe

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice
    from xbench.measure.devices.pool import DevicePool

Kept = TypeVar("Kept")


@dataclass
class Context:
    """State that backends share for the lifetime of the worker."""

    settings: Settings
    devices: DevicePool
    scratch: list[Path]
    """Folders that are removed however the worker ends; the one in shared memory comes first."""
    announce_build: Callable[[str | None], None] = lambda text: None
    _kept: dict[Hashable, Any] = field(default_factory=dict)
    _stack: ExitStack = field(default_factory=ExitStack)

    def kept(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """State kept across cases, made on first use. `close` exits it if it has `__exit__`."""
        if key not in self._kept:
            made = make()
            if isinstance(made, AbstractContextManager):
                self._stack.enter_context(made)
            self._kept[key] = made
        kept: Kept = self._kept[key]
        return kept

    @contextmanager
    def building(self) -> Iterator[Callable[[str], None]]:
        """Gives a progress function. From its first call, time does not count against --timeout."""
        try:
            yield self.announce_build
        finally:
            self.announce_build(None)

    def close(self) -> None:
        self._kept.clear()
        self._stack.close()


@dataclass(frozen=True)
class Job:
    """One backend's work on one case."""

    op_case: OpCase
    device: LiveDevice
    context: Context
    label: str
    seed: int
    variant: dict[str, Param] = field(default_factory=dict)
    """The values of `--set` for this row."""

    @property
    def op(self) -> Operation:
        return self.op_case.op

    @property
    def case(self) -> Case:
        return self.op_case.case

    @property
    def is_backward(self) -> bool:
        return self.op_case.forward is not None

    @property
    def forward(self) -> Job:
        """For a backward pass, the same work on the case's forward. Any other job is its own."""
        return self if self.op_case.forward is None else replace(self, op_case=self.op_case.forward)

    @property
    def fold(self) -> Fold:
        """For a backend that works on rows."""
        if not isinstance(self.op, Op):
            raise Unsupported(f"It works on rows, and {self.op.name} does not.")
        return self.op.fold(self.case)


Verified = Literal["hardware", "emulated", "compiled", "api"]


class Backend(BaseModel):
    """An implementation of some ops. One that runs in process overrides `function` alone."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: str
    description: str = ""
    ops: tuple[str, ...] | None = None
    """None for any op."""
    vendors: tuple[str, ...] = ("nvidia", "amd", "ascend", "cpu")
    """The vendors whose devices it runs on, in order of preference."""
    verified: Verified | None = None
    """How far this project has tested it."""
    module: str | None = None
    """A library that it imports."""
    package: str | None = None
    """That library's pip package name."""
    habits: tuple[str, ...] = ()
    """Known numerical deviations of the library, such as truncation, that the check expects."""
    tunable: bool = False
    """Whether `--set` makes variants of it."""
    _takes_views: ClassVar[bool] = True
    """Whether `xbench check` may give its `function` inputs that are not dense."""

    @property
    def in_process_twin(self) -> str | None:
        """For a program, the backend that launches the same kernels where a profiler sees them."""
        return None

    def require(self, context: Context) -> None:
        """Raise Unavailable, with the fix, unless it can run here. This builds nothing."""
        self.device(context)

    def device(self, context: Context) -> LiveDevice:
        """The device that it runs on, or Unavailable."""
        device = self.choose_device(context)
        self.import_library()
        return device

    def choose_device(self, context: Context) -> LiveDevice:
        choose = context.devices.chosen if len(self.vendors) > 1 else context.devices.of
        return choose(*self.vendors)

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
        if job.is_backward and self.ops is not None and job.op.name not in self.ops:
            from xbench.backends.autograd import differentiated

            kernel = differentiated(self.kernel(job.forward), job)
        else:
            kernel = self.kernel(job)
        return KernelSession(kernel, job.op_case, job.device, cache)

    def kernel(self, job: Job) -> Kernel:
        own = job if job.op.name in (self.ops or ()) else job.forward
        return kernel_of(self.function(own), job, self._takes_views)

    def function(self, job: Job) -> Function:
        """What to call for this case, written as a user's function is, or Unsupported."""
        raise NotImplementedError(f"the backend {self.name} must override `function`")

    def takes(self, parameter: str) -> bool:
        """False where a user's kernel would ignore this parameter, rather than reject it."""
        # A plugin may be older than the norms' serving forms. One that has them overrides this.
        has_norms = self.ops is None or not ADDED_PARAMETERS.keys().isdisjoint(self.ops)
        is_ours = type(self).__module__.startswith("xbench.")
        return is_ours or not (has_norms and parameter in SERVING_FORMS)

    def contract_violations(self, context: Context) -> list[str]:
        """For `xbench check`: violations of the demo contract that no case would reveal."""
        return []

    def restart(self) -> None:
        """If it has a process of its own, give the next case a new one."""

    def habits_for(self, case: Case) -> tuple[str, ...]:
        """The `habits` that apply to this case."""
        return self.habits

    def has_op(self, name: str) -> bool:
        """Autograd may give it the backward pass of an op for which it has a `function`."""
        if self.ops is None:
            return True
        if name in self.ops:
            return not self._has_only_the_name(name)
        return type(self).function is not Backend.function and forward_name(name) in self.ops

    def _has_only_the_name(self, name: str) -> bool:
        """A user's op may be named as a backward pass is, which our own backends list."""
        return self.verified is not None and name.endswith(SUFFIX) and forward_name(name) == name

    def check_op(self, name: str) -> None:
        if name in (self.ops or ()) and self._has_only_the_name(name):
            raise Unsupported(f"Its {name} is xbench's own op of that name, and not this one.")
        if not self.has_op(name):
            raise Unsupported(f"It has no {name}, only {', '.join(self.ops or ())}.")

    def import_library(self) -> None:
        if self.module is None:
            return
        top = self.module.partition(".")[0]
        try:
            importlib.import_module(self.module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == top:
                fix = f"install {self.package or top}"
                raise Unavailable(f"{top} is not installed: {fix}.") from None
            reason = f"{top} is installed but fails to import: {describe(error)}"
            raise Unavailable(reason) from None


def interpreting() -> bool:
    """Whether Triton will interpret kernels, which must then not be timed. Imports no Triton."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
