"""Which backends can run here. A worker finds out, as importing a vendor's library can crash."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from typing import TypedDict

from xbench.backends.registry import backend_of, load_plugin, named_backends
from xbench.errors import Unavailable
from xbench.ops.registry import all_ops
from xbench.protocol.events import Event, Ready
from xbench.protocol.plan import Outcome, Settings
from xbench.runner.planning import make_entries, make_plan
from xbench.runner.supervisor import supervise
from xbench.schema.config import ProgramConfig


class Availability(TypedDict):
    name: str
    available: bool
    reason: str | None
    ops: list[str]
    verified: str | None
    description: str


def availability(settings: Settings, programs: Mapping[str, ProgramConfig]) -> list[Availability]:
    entries = make_entries(list({**named_backends(), **programs}), {}, programs)
    backends = {entry.label: backend_of(entry) for entry in entries}
    left_out: dict[str, Outcome] = {}

    def listen(event: Event) -> None:
        if isinstance(event, Ready):
            left_out.update(event.left_out)

    supervise(make_plan([], entries, settings), listen)
    for name, backend in backends.items():
        # The worker has shown that importing it neither crashes nor hangs.
        if name not in left_out or left_out[name].status == "unavailable":
            with suppress(Unavailable), redirect_stdout(sys.stderr):
                backends[name] = load_plugin(backend)
    return [
        Availability(
            name=name,
            available=name not in left_out,
            reason=left_out[name].reason if name in left_out else None,
            ops=list(all_ops() if backend.ops is None else backend.ops),
            verified=backend.verified,
            description=backend.description,
        )
        for name, backend in backends.items()
    ]
