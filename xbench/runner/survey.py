"""Which backends can run here. A worker finds out, as importing a vendor's library can crash."""

from typing import TypedDict

from xbench.backends.registry import named_backends
from xbench.ops.registry import all_ops
from xbench.runner.planning import make_plan
from xbench.runner.supervisor import supervise
from xbench.schema.events import Event, Ready
from xbench.schema.plan import Entry, Outcome, Settings


class Standing(TypedDict):
    name: str
    available: bool
    reason: str | None
    ops: list[str]
    verified: str | None
    description: str


def survey(settings: Settings) -> list[Standing]:
    backends = named_backends()
    left_out: dict[str, Outcome] = {}

    def listen(event: Event) -> None:
        if isinstance(event, Ready):
            left_out.update(event.left_out)

    supervise(make_plan([], [Entry(label=name, spec=name) for name in backends], settings), listen)
    return [
        Standing(
            name=name,
            available=name not in left_out,
            reason=left_out[name].reason if name in left_out else None,
            ops=list(all_ops() if backend.ops is None else backend.ops),
            verified=backend.verified,
            description=backend.description,
        )
        for name, backend in backends.items()
    ]
