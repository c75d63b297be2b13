"""Saying whose code is running, so that an error, a crash or a hang is blamed on the right one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from xbench.backends.base import Backend
from xbench.errors import Failed, OpError, TimedOut, Unavailable, Unsupported, UsageError, Wrong
from xbench.measure.devices.base import LiveDevice
from xbench.ops.interface import Unsuitable
from xbench.protocol.events import Building, Listener, Notice, Turn
from xbench.protocol.plan import Entry, Outcome
from xbench.schema.case import Case
from xbench.schema.result import Status
from xbench.user_code import describe

_STATUSES: dict[type[Exception], Status] = {
    Wrong: "wrong",
    Unsupported: "unsupported",
    Unavailable: "unavailable",
    TimedOut: "timeout",
    Failed: "failed",
    UsageError: "failed",
}


class DeviceFault(BaseException):
    """A device error that this process cannot clear. No handler of Exception may swallow it."""


def synchronize(device: LiveDevice | None) -> None:
    """A fault shows only once the device reaches it, which must be before its turn ends."""
    try:
        if device is not None:
            device.synchronize()
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise DeviceFault(f"it faulted the device: {first_line}") from None


@dataclass
class BackendSlot:
    """A backend under its label. Once it has an outcome, it is not run again."""

    entry: Entry
    backend: Backend | None = None
    device: LiveDevice | None = None
    outcome: Outcome | None = None

    @property
    def device_id(self) -> str | None:
        if self.device is not None:
            return self.device.id
        return self.outcome.device if self.outcome else None


class Blame:
    def __init__(self, emit: Listener) -> None:
        self._emit = emit
        self._turn = Turn()
        self._slot: BackendSlot | None = None

    @contextmanager
    def backend(self, slot: BackendSlot, where: str = "", loading: bool = False) -> Iterator[None]:
        """An error in the block becomes the slot's outcome, and is not raised again."""
        turn = Turn(backend=slot.entry.label, device=slot.device_id, where=where, loading=loading)
        self._announce(turn, slot)
        try:
            if slot.device is not None:
                slot.device.select()
            yield
        except (Exception, SystemExit) as error:
            status = next((_STATUSES[kind] for kind in _STATUSES if isinstance(error, kind)), None)
            reason = str(error) if status else describe(error)
            slot.outcome = Outcome(status=status or "failed", reason=where + reason)
        self._announce(Turn())

    @contextmanager
    def op(self, case: Case) -> Iterator[None]:
        """Suspends any backend's turn, and with it that backend's --timeout."""
        turn, slot = self._turn, self._slot
        self._announce(Turn(op_case=case))
        try:
            yield
        except (Wrong, Unsuitable, Unavailable, MemoryError, torch.OutOfMemoryError):
            # Not the op's fault: a backend's outputs are wrong, or the backends hold the memory.
            raise
        except UsageError as error:
            raise OpError(case, str(error)) from None
        except (Exception, SystemExit) as error:
            raise OpError(case, describe(error)) from None
        finally:
            self._announce(turn, slot)

    def notify(self, text: str) -> None:
        self._emit(Notice(text=text))

    def announce_build(self, text: str | None) -> None:
        self._emit(self._turn if text is None else Building(text=text))

    def _announce(self, turn: Turn, slot: BackendSlot | None = None) -> None:
        synchronize(self._slot.device if self._slot else None)
        self._turn, self._slot = turn, slot
        self._emit(turn)
