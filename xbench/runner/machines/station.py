"""A place where one worker at a time can run, and the share of a run that such places do."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xbench.runner.link import Link
from xbench.runner.parcel import Parcel
from xbench.runner.supervisor import Halted, Listener, supervise
from xbench.schema.events import Lost, Refused
from xbench.schema.plan import Plan
from xbench.schema.report import Device

VACANT = "/none"
"""Ends the ID of what stands in for a device, so that a row without one still names its machine."""


class Station(ABC):
    name: str
    """What the report calls its machine."""

    def acquire(self, wanted: Callable[[], bool], listener: Listener) -> Lost | None:
        """Wait to have it to ourselves, for as long as it is wanted."""
        return None

    def release(self) -> None:
        return None

    @abstractmethod
    def run(self, plan: Plan, listener: Listener) -> Refused | Lost | None:
        """As `supervise`. Gives what stopped it short."""

    @abstractmethod
    def stop(self) -> None:
        """From another thread: end its worker, and start no other."""


class CommandStation(Station):
    """A command starts its keepers. With a parcel, they are on another machine."""

    def __init__(self, name: str, command: Sequence[str], parcel: Parcel | None) -> None:
        self.name, self._command, self._parcel = name, command, parcel
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._stopped = False

    def run(self, plan: Plan, listener: Listener) -> Refused | Lost | None:
        try:
            supervise(plan, listener, self._start)
        except Halted as halted:
            return halted.event
        return None

    def _start(self, plan: Plan) -> Link:
        with self._lock:
            if self._stopped:
                raise Halted(Lost(status="failed", reason="The run was stopped."))
            try:
                self._link = Link(self._command, plan, self._parcel)
            except OSError as error:
                reason = f"{self._command[0]} could not start: {error.strerror}."
                raise Halted(Lost(status="unavailable", reason=reason)) from None
            return self._link

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        if self._link is not None:
            self._link.close()


@dataclass(frozen=True)
class Share:
    """Each case of its Plan is run once, with all of its backends, at one of its stations."""

    name: str
    plan: Plan
    stations: Sequence[Station]
    owns: Callable[[Device], bool]
    """True of each device for one share of a run, which alone gives rows on it."""
    vendor: str = "none"
    last: bool = False
    """It waits for the other shares, as it needs their machines quiet."""

    @property
    def vacancy(self) -> tuple[str, Device]:
        device = Device(name=self.name, vendor=self.vendor, host=self.name)
        return self.name + VACANT, device
