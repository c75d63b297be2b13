"""What a worker tells its supervisor, one JSON line each."""

from typing import Annotated, Literal

from pydantic import Field

from xbench.schema.case import Case
from xbench.schema.plan import Entry, Frozen, Outcome
from xbench.schema.report import Device
from xbench.schema.result import Result, Status


class Turn(Frozen):
    """From here on, a crash or a hang is this backend's doing; with no backend, the harness's."""

    event: Literal["turn"] = "turn"
    backend: str | None = None
    device: str | None = None


class Building(Frozen):
    """A compiler is at work, which does not count against `--timeout`, until the next Turn."""

    event: Literal["building"] = "building"
    text: str


class Opened(Frozen):
    event: Literal["opened"] = "opened"
    id: str
    device: Device


class Ready(Frozen):
    """The backends are loaded, and the cases begin."""

    event: Literal["ready"] = "ready"
    entries: list[Entry]
    left_out: dict[str, Outcome] = {}
    """By label, those that cannot run here."""


class Finished(Frozen):
    """Every row of the next case of the Plan."""

    event: Literal["finished"] = "finished"
    results: list[Result]


class Refused(Frozen):
    """The Plan cannot be carried out on this machine."""

    event: Literal["refused"] = "refused"
    reason: str
    case: Case | None = None
    """The one that is too large, where the others may yet fit."""


class Died(Frozen):
    """The worker cannot go on."""

    event: Literal["died"] = "died"
    reason: str


class Lost(Frozen):
    """Another machine cannot be reached or used, which is no backend's doing."""

    event: Literal["lost"] = "lost"
    status: Status
    reason: str


class Notice(Frozen):
    """News of a machine that no row will give."""

    event: Literal["notice"] = "notice"
    text: str


Event = Annotated[
    Turn | Building | Opened | Ready | Finished | Refused | Died | Lost | Notice,
    Field(discriminator="event"),
]
