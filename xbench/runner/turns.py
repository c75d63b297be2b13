"""Giving a backend its turn, so that whatever goes wrong in it is blamed on that backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xbench.backends.base import Backend
from xbench.measure.devices.base import LiveDevice
from xbench.schema.errors import Failed, TimedOut, Unavailable, Unsupported, UsageError, Wrong
from xbench.schema.events import Building, Event, Turn
from xbench.schema.plan import Entry, Outcome
from xbench.schema.result import Status
from xbench.schema.user_code import describe

Emit = Callable[[Event], None]

_STATUSES: dict[type[Exception], Status] = {
    Wrong: "wrong",
    Unsupported: "unsupported",
    Unavailable: "unavailable",
    TimedOut: "timeout",
    Failed: "failed",
    UsageError: "failed",
}


class DeviceLost(BaseException):
    """A device fault has spoilt this process. No handler of ordinary errors may swallow that."""


@dataclass
class Player:
    """A backend under its label. An outcome takes it out of the game."""

    entry: Entry
    backend: Backend | None = None
    device: LiveDevice | None = None
    outcome: Outcome | None = None

    @property
    def device_id(self) -> str | None:
        if self.device is not None:
            return self.device.id
        return self.outcome.device if self.outcome else None


class Turns:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._current = Turn()

    @contextmanager
    def of(self, player: Player) -> Iterator[None]:
        """An error in the block becomes the player's outcome, and goes no further."""
        self._announce(Turn(backend=player.entry.label, device=player.device_id))
        try:
            if player.device is not None:
                player.device.select()
            yield
        except (Exception, SystemExit) as error:
            status = next((_STATUSES[kind] for kind in _STATUSES if isinstance(error, kind)), None)
            reason = str(error) if status else describe(error)
            player.outcome = Outcome(status=status or "failed", reason=reason)
        # A fault shows only once the device reaches it, and then sticks.
        try:
            if player.device is not None:
                player.device.synchronize()
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            raise DeviceLost(f"it faulted the device: {first_line}") from None
        self._announce(Turn())

    def announce_build(self, text: str | None) -> None:
        self._emit(self._current if text is None else Building(text=text))

    def _announce(self, turn: Turn) -> None:
        self._current = turn
        self._emit(turn)
