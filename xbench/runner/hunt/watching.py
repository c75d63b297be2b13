"""Supervising a hunt. A crash or a hang is dear, so a backend is allowed only one."""

from xbench.runner.link import Link
from xbench.runner.supervisor import Listener, start_here, supervise
from xbench.schema.events import Event, Finished, Ready
from xbench.schema.plan import Entry, Outcome, Plan

NOT_RUN = "It was not run, after it crashed or hung on an earlier case."


class _Retired(Exception):
    """Ends the worker, so that the next can start without a backend."""


def supervise_hunt(plan: Plan, listener: Listener) -> None:
    finished = 0
    crashed: set[str] = set()
    entries: list[Entry] | None = None
    lost: dict[str, Outcome] = {}

    def start(remaining: Plan) -> Link:
        crashed.update(remaining.lost_in_first_case)
        return start_here(remaining)

    def listen(event: Event) -> None:
        nonlocal finished, entries
        listener(event)
        if isinstance(event, Ready):
            entries = event.entries
            lost.update({**event.left_out, **lost})
        elif isinstance(event, Finished):
            finished += 1
            retired = {
                row.backend: Outcome(status=row.status, reason=NOT_RUN, device=row.device)
                for row in event.results
                if row.backend not in lost and (row.status == "timeout" or row.backend in crashed)
            }
            if retired:
                lost.update(retired)
                raise _Retired

    while finished < len(plan.cases):
        update = {"cases": plan.cases[finished:], "entries": entries or plan.entries, "lost": lost}
        try:
            return supervise(plan.model_copy(update=update, deep=True), listen, start)
        except _Retired:
            continue
