"""Worker slots, which run one worker at a time, and the part of a run assigned to them."""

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
"""The suffix of a placeholder device's ID, so that a row with no device still names its machine."""


class WorkerSlot(ABC):
    name: str
    """What the report calls its machine."""

    def acquire(self, wanted: Callable[[], bool], listener: Listener) -> Unreachable | None:
        """Wait for exclusive use of the device, but only while `wanted()` is true."""
        return None

    def release(self) -> None:
        return None

    @abstractmethod
    def run(self, plan: Plan, listener: Listener) -> Refused | Unreachable | None:
        """Like `supervise`, but returns the event that stopped it early, if any."""

    @abstractmethod
    def stop(self) -> None:
        """From another thread: end its worker, and start no other."""


class CommandSlot(WorkerSlot):
    """Starts each worker with a command. With a bundle, the worker is on another machine."""

    def __init__(self, name: str, command: Sequence[str], bundle: FileBundle) -> None:
        self.name, self._command, self._bundle = name, command, bundle
        self._lock = threading.Lock()
        self._connection: WorkerConnection | None = None
        self._stopped = False

    def run(self, plan: Plan, listener: Listener) -> Refused | Unreachable | None:
        try:
            supervise(plan, listener, self._start)
        except WorkerStopped as stopped:
            return stopped.event
        return None

    def _start(self, plan: Plan) -> WorkerConnection:
        with self._lock:
            if self._stopped:
                raise WorkerStopped(Unreachable(status="failed", reason="The run was stopped."))
            try:
                self._connection = WorkerConnection(self._command, plan, self._bundle)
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
    """Each case of its Plan is run once, with all of its backends, in one of its slots."""

    name: str
    plan: Plan
    slots: Sequence[WorkerSlot]
    owns: Callable[[Device], bool]
    """Each device belongs to exactly one assignment, and only that one reports rows on it."""
    vendor: str = "none"
    last: bool = False
    """It runs after the other assignments, because it needs their machines to be idle."""


def has_no_device(result: Result) -> bool:
    return result.device is None or result.device.endswith(NO_DEVICE)


def owners(report: Report, assignments: Sequence[Assignment]) -> dict[str | None, int]:
    """Each device ID's assignment, by index. The ID is None only if there is one assignment."""
    owner: dict[str | None, int] = {None: len(assignments) - 1}
    return owner | {
        key: index
        for key, device in report.devices.items()
        for index, assignment in enumerate(assignments)
        if assignment.owns(device)
    }


def sort_and_prune(report: Report, plan: Plan, assignments: Sequence[Assignment]) -> None:
    """Sort the rows in the Plan's order, and drop those that only say that hosts' vendors differ.

    A working NVIDIA host needs no row for a backend that an Ascend host ran. A host that lacks a
    backend which another host of the same vendor ran keeps its row, which says what to install.
    """
    owner = owners(report, assignments)
    own_vendors: dict[tuple[str, int | None], set[str]] = defaultdict(set)
    ran_on: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in report.results:
        if not has_no_device(result) and (device := report.devices.get(result.device or "")):
            own_vendors[result.case.key, owner.get(result.device)].add(device.vendor)
            ran_on[result.case.key, result.backend].add(device.vendor)

    def is_needless(result: Result) -> bool:
        if result.status != "unavailable" or not has_no_device(result):
            return False
        own = own_vendors[result.case.key, owner.get(result.device)]
        others = ran_on[result.case.key, result.backend]
        return bool(own and others) and own.isdisjoint(others)

    case_order = {case.key: index for index, case in enumerate(plan.cases)}
    report.results = sorted(
        (row for row in report.results if not is_needless(row)),
        key=lambda row: (case_order[row.case.key], owner.get(row.device, len(assignments))),
    )
    used = {result.device for result in report.results}
    report.devices = {
        key: device
        for key, device in report.devices.items()
        if key in used or not key.endswith(NO_DEVICE)
    }
