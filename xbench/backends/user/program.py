"""A user's program: a table of xbench.toml, or a demo named by its path."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from xbench.backends.base import Backend, Context, Job
from xbench.backends.native.conformance import violations
from xbench.backends.native.contract import Description
from xbench.backends.native.demo import DemoBackend
from xbench.backends.user import command
from xbench.errors import Failed, TimedOut
from xbench.measure.session import Session
from xbench.processes import Program
from xbench.schema.config import ProgramConfig

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

_NAMES = {"nvidia": "NVIDIA GPU", "amd": "AMD GPU", "ascend": "Ascend NPU", "cpu": "CPU"}
_NODES = {"nvidia": "nvidia[0-9]*", "amd": "kfd", "ascend": "davinci[0-9]*"}
_PATTERNS = {
    "nvidia": r"NVIDIA|Tesla|GeForce",
    "amd": r"Instinct|Radeon|gfx[0-9]",
    "ascend": r"Ascend",
}
_UNDECLARED = 'Nothing says which device it ran on. Declare one, as device = "cuda".'


def program_backend(name: str, table: ProgramConfig) -> Backend:
    """A command with no placeholder for the case gets the demo contract's flags."""
    templated = table.placeholders.keys() - set(command.WORKER_PLACEHOLDERS)
    kind = UserDemo if table.reads == "xbench" and not templated else TemplateProgram
    return kind(
        name=name,
        table=table,
        description=table.description,
        ops=None if table.ops is None else tuple(table.ops),
        vendors=(table.device,) if table.device else tuple(_NAMES),
    )


class UserDemo(DemoBackend):
    table: ProgramConfig

    def require(self, context: Context) -> None:
        command.require_program(self.table)

    def program(self, context: Context) -> Program:
        self.require(context)
        index = context.devices.index(self.vendors[0])
        return command.program_of(self.table, command.worker_values(index, context.settings))

    def vendor_of(self, device_name: str) -> str:
        matches = (name for name, regex in _PATTERNS.items() if re.search(regex, device_name, re.I))
        # A processor's name can hold that of its integrated graphics.
        on_cpu = re.search(r"CPU|Ryzen|Processor", device_name, re.I)
        return self.table.device or ("cpu" if on_cpu else next(matches, "cpu"))

    def describe(self, program: Program, context: Context) -> Description:
        """If --describe fails, the `ops` and `dtypes` of the table can replace it."""
        table = self.table
        try:
            return super().describe(program, context)
        except Failed as failure:
            if isinstance(failure, TimedOut) or table.ops is None or table.dtypes is None:
                raise
        device = _device_of(table, context).record
        dtypes = list(map(str, table.dtypes))
        return Description(ops=table.ops, dtypes=dtypes, device=device.name, vendor=device.vendor)

    def takes(self, parameter: str) -> bool:
        return parameter in self.table.params

    def contract_violations(self, context: Context) -> list[str]:
        return violations(*self._described(context), context)

    def prepare(self, job: Job) -> Session:
        command.refuse_undeclared(self.table, job)
        return super().prepare(job)


class TemplateProgram(Backend):
    table: ProgramConfig

    def device(self, context: Context) -> LiveDevice:
        command.require_program(self.table)
        return _device_of(self.table, context)

    def prepare(self, job: Job) -> Session:
        from xbench.backends.user.program_session import ProgramSession

        known = job.device.record.vendor in _NAMES
        return ProgramSession(self.table, job, [] if known else [_UNDECLARED])


def _device_of(table: ProgramConfig, context: Context) -> LiveDevice:
    """If the table gives none, the device is known only from --device or on a CPU-only host."""
    devices = context.devices
    vendor = table.device or ("nvidia" if table.reads == "nvbench" else None)
    if vendor is not None:
        return devices.of_demo(vendor, _NAMES[vendor])
    if context.settings.device is not None:
        return devices.chosen(*_NAMES)
    if any(devices.sees(name) or any(Path("/dev").glob(node)) for name, node in _NODES.items()):
        return devices.of_demo("unknown", "an undeclared device")
    return devices.of("cpu")
