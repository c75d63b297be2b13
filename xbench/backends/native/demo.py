"""A backend that is a program which follows the demo contract."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job
from xbench.backends.native.client import Client
from xbench.backends.native.contract import Description, read_line
from xbench.errors import Unavailable
from xbench.measure.session import Session
from xbench.processes import Program, TimeBudget

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

# Opening a device is slow, so --describe gets this long even when --timeout is shorter.
_MIN_DESCRIBE_TIMEOUT_S = 10.0


class DemoBackend(Backend):
    @abstractmethod
    def program(self, context: Context) -> Program:
        """The program, which is built first if necessary."""

    def vendor_of(self, device_name: str) -> str:
        """The vendor to assume when --describe gives none."""
        return self.vendors[-1]

    def describe(self, program: Program, context: Context) -> Description:
        budget = TimeBudget(max(context.settings.timeout, _MIN_DESCRIBE_TIMEOUT_S))
        return read_line(program.run(["--describe"], budget), Description)

    def device(self, context: Context) -> LiveDevice:
        _, description = self._described(context)
        if description.device is None:
            raise Unavailable(description.reason or "Its --describe names no device.")
        vendor = description.vendor or self.vendor_of(description.device)
        return context.devices.of_demo(vendor, description.device, emulated=description.emulated)

    def software(self, context: Context) -> dict[str, str]:
        build = self._described(context)[1].build
        text = build if isinstance(build, str) else "; ".join(f"{k}: {v}" for k, v in build.items())
        return {self.name: text} if text else {}

    def prepare(self, job: Job) -> Session:
        from xbench.backends.native.demo_session import DemoSession

        return DemoSession(self.client(job.context, job.label), job)

    def client(self, context: Context, label: str) -> Client:
        """Each label has a process of its own, as a demo keeps only its last case."""
        timeout_s = context.settings.timeout
        return context.kept(("demo", label), lambda: Client(*self._described(context), timeout_s))

    def _described(self, context: Context) -> tuple[Program, Description]:
        def describe() -> tuple[Program, Description]:
            program = self.program(context)
            return program, self.describe(program, context)

        return context.kept(("description", self.name), describe)
