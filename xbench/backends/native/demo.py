"""A backend that is a program which meets the demo contract."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job
from xbench.errors import Unavailable

if TYPE_CHECKING:
    from xbench.backends.native.client import Client
    from xbench.backends.native.contract import Description
    from xbench.measure.devices.base import LiveDevice
    from xbench.measure.session import Session
    from xbench.processes import Program

# Opening a device is slow, however short a --timeout its kernels deserve.
_OPENING_S = 10.0


class DemoBackend(Backend):
    @abstractmethod
    def program(self, context: Context) -> Program:
        """The program, built if need be."""

    def vendor_of(self, device_name: str) -> str:
        """For a demo that does not say."""
        return self.vendors[-1]

    def describe(self, program: Program, context: Context) -> Description:
        from xbench.backends.native.client import run_once
        from xbench.backends.native.contract import Description
        from xbench.processes import TimeBudget

        budget = TimeBudget(max(context.settings.timeout, _OPENING_S))
        return run_once(program, ["--describe"], Description, budget)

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
        from xbench.backends.native.client import Client

        timeout_s = context.settings.timeout
        return context.kept(("demo", label), lambda: Client(*self._described(context), timeout_s))

    def _described(self, context: Context) -> tuple[Program, Description]:
        def describe() -> tuple[Program, Description]:
            program = self.program(context)
            return program, self.describe(program, context)

        return context.kept(("description", self.name), describe)
