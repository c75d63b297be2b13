"""A place where one worker at a time can run, and the share of a run that such places do."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xbench.protocol.bundle import FileBundle
from xbench.protocol.events import Listener, Refused, Unreachable
from xbench.protocol.plan import Plan
from xbench.runner.connection import WorkerConnection
from xbench.runner.supervisor import WorkerStopped, supervise
from xbench.schema.report import Device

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
