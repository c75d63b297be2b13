"""What a worker tells its supervisor, one JSON line each."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from xbench.protocol.plan import Entry, Frozen, Outcome
from xbench.schema.case import Case
from xbench.schema.report import Device
from xbench.schema.result import LeftOut, Result, Status


class Turn(Frozen):
    """From here on, a crash or a hang is blamed on this backend, this op, or else xbench."""

    event: Literal["turn"] = "turn"
    backend: str | None = None
    device: str | None = None
    where: str = ""
    """The start of the reason for such a failure, as in "on a view: "."""
    loading: bool = False
    """The backend is being imported, to which a short --timeout does not apply."""
    op_case: Case | None = None
    """The case whose op is running its own code, such as its reference."""


class Building(Frozen):
    """A build runs until the next Turn. Its time does not count against `--timeout`."""

    event: Literal["building"] = "building"
    text: str


class DeviceOpened(Frozen):
    event: Literal["opened"] = "opened"
    id: str
    device: Device


class Ready(Frozen):
    """The backends are loaded, and the cases begin."""

    event: Literal["ready"] = "ready"
    entries: list[Entry]
    left_out: dict[str, Outcome] = {}
    """By label, those that cannot run here."""


class CaseFinished(Frozen):
    """Every row of the next case of the Plan."""

    event: Literal["finished"] = "finished"
    results: list[Result]
    excluded: dict[str, Outcome] = {}
    """By label, backends that no later case runs."""
    inputs: dict[str, str] = {}
    """By name, the safetensors files of the rows' reproducers, in base64."""
    left_out: list[LeftOut] = []


class Idle(Frozen):
    """The Plan is done, and a worker that serves waits for the next."""

    event: Literal["idle"] = "idle"


class Refused(Frozen):
    """The Plan cannot be carried out on this machine."""

    event: Literal["refused"] = "refused"
    reason: str
    case: Case | None = None
    """The case that is too large for memory. The other cases may still fit."""
    fatal: bool = False
    """It would fail on every machine, so the whole run stops."""


class Crashed(Frozen):
    event: Literal["crashed"] = "crashed"
    reason: str


class Unreachable(Frozen):
    """Another machine cannot be reached or used, which is not a backend's fault."""

    event: Literal["unreachable"] = "unreachable"
    status: Status
    reason: str


class Notice(Frozen):
    """A message about a machine, which is not stored in any row."""

    event: Literal["notice"] = "notice"
    text: str


Event = Annotated[
    Turn
    | Building
    | DeviceOpened
    | Ready
    | CaseFinished
    | Idle
    | Refused
    | Crashed
    | Unreachable
    | Notice,
    Field(discriminator="event"),
]
Listener = Callable[[Event], None]
