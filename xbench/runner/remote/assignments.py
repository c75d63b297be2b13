"""A place where one worker at a time can run, and the share of a run that such places do."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xbench.protocol.bundle import FileBundle
from xbench.protocol.events import Listener, Refused, Unreachable
from xbench.protocol.plan import Plan
from xbench.runner.connection import WorkerConnection
from xbench.runner.supervisor import WorkerStopped, supervise
from xbench.schema.report import Device, Report
from xbench.schema.result import Result

NO_DEVICE = "/none"
"""Ends the ID of what stands in for a device, so that a row without one still names its machine."""


class WorkerSlot(ABC):
    name: str
    """What the report calls its machine."""

    def acquire(self, wanted: Callable[[], bool], listener: Listener) -> Unreachable | None:
        """Wait to have it to ourselves, for as long as it is wanted."""
        return None

    def release(self) -> None:
        return None

    @abstractmethod
    def run(self, plan: Plan, listener: Listener) -> Refused | Unreachable | None:
        """As `supervise`. Gives what stopped it short."""

    @abstractmethod
    def stop(self) -> None:
        """From another thread: end its worker, and start no other."""


class CommandSlot(WorkerSlot):
    """A command starts its reapers. With a parcel, they are on another machine."""

    def __init__(self, name: str, command: Sequence[str], bundle: FileBundle | None) -> None:
        self.name, self._command, self._parcel = name, command, bundle
        self._lock = threading.Lock()
        self._connection: WorkerConnection | None = None
        self._stopped = False

    def run(self, plan: Plan, listener: Listener) -> Refused | Unreachable | None:
        try:
            supervise(plan, listener, self._start)
        except WorkerStopped as halted:
            return halted.event
        return None

    def _start(self, plan: Plan) -> WorkerConnection:
        with self._lock:
            if self._stopped:
                raise WorkerStopped(Unreachable(status="failed", reason="The run was stopped."))
            try:
                self._connection = WorkerConnection(self._command, plan, self._parcel)
            except OSError as error:
                reason = f"{self._command[0]} could not start: {error.strerror}."
                raise WorkerStopped(Unreachable(status="unavailable", reason=reason)) from None
            return self._connection

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        if self._connection is not None:
            self._connection.close()


@dataclass(frozen=True)
class Assignment:
    """Each case of its Plan is run once, with all of its backends, at one of its stations."""

    name: str
    plan: Plan
    slots: Sequence[WorkerSlot]
    owns: Callable[[Device], bool]
    """True of each device for one share of a run, which alone gives rows on it."""
    vendor: str = "none"
    last: bool = False
    """It waits for the other shares, as it needs their machines quiet."""

    @property
    def placeholder_device(self) -> tuple[str, Device]:
        device = Device(name=self.name, vendor=self.vendor, host=self.name)
        return self.name + NO_DEVICE, device


def has_no_device(result: Result) -> bool:
    return result.device is None or result.device.endswith(NO_DEVICE)


def owners(report: Report, assignments: Sequence[Assignment]) -> dict[str | None, int]:
    """By a device's ID, the place of its share. Only a lone share's rows lack a device."""
    owner: dict[str | None, int] = {None: len(assignments) - 1}
    return owner | {
        key: place
        for key, device in report.devices.items()
        for place, assignment in enumerate(assignments)
        if assignment.owns(device)
    }


def tidy(report: Report, plan: Plan, assignments: Sequence[Assignment]) -> None:
    """Put the rows in the Plan's order, less those that only say that hosts differ in their chips.

    A working NVIDIA host needs no row for a backend that an Ascend host ran. One that lacks what
    another of its own vendor ran keeps its row, which says what to install.
    """
    owner = owners(report, assignments)
    has: dict[tuple[str, int | None], set[str]] = defaultdict(set)
    ran_on: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in report.results:
        if not has_no_device(result) and (device := report.devices.get(result.device or "")):
            has[result.case.key, owner.get(result.device)].add(device.vendor)
            ran_on[result.case.key, result.backend].add(device.vendor)

    def is_needless(result: Result) -> bool:
        if result.status != "unavailable" or not has_no_device(result):
            return False
        own = has[result.case.key, owner.get(result.device)]
        others = ran_on[result.case.key, result.backend]
        return bool(own and others) and own.isdisjoint(others)

    places = {case.key: place for place, case in enumerate(plan.cases)}
    report.results = sorted(
        (result for result in report.results if not is_needless(result)),
        key=lambda result: (places[result.case.key], owner.get(result.device, len(assignments))),
    )
    used = {result.device for result in report.results}
    report.devices = {
        key: device
        for key, device in report.devices.items()
        if key in used or not key.endswith(NO_DEVICE)
    }
