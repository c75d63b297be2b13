"""Supervising a hunt. A crash or a hang is dear, so a backend is allowed only one."""

from xbench.runner.supervisor import Listener, supervise
from xbench.schema.events import Event, Finished, Ready
from xbench.schema.plan import Entry, Outcome, Plan

NOT_RUN = "It was not run, after it crashed or hung on an earlier case."


class _Retired(Exception):
    """Ends the worker, so that the next can start without a backend."""


def supervise_hunt(plan: Plan, listener: Listener) -> None:
    finished, restarted = 0, False
    entries: list[Entry] | None = None
    lost: dict[str, Outcome] = {}

    def listen(event: Event) -> None:
        nonlocal finished, restarted, entries
        listener(event)
        if isinstance(event, Ready):
            restarted, entries = entries is not None, event.entries
            lost.update({**event.left_out, **lost})
        elif isinstance(event, Finished):
            finished += 1
            # A crash shows only as a new worker, whose first case carries the failed row.
            retired = {
                row.backend: Outcome(status=row.status, reason=NOT_RUN, device=row.device)
                for row in event.results
                if row.backend not in lost
                and (row.status == "timeout" or (restarted and row.status == "failed"))
            }
            restarted = False
            if retired:
                lost.update(retired)
                raise _Retired

    while finished < len(plan.cases):
        update = {"cases": plan.cases[finished:], "entries": entries or plan.entries, "lost": lost}
        entries = None
        try:
            return supervise(plan.model_copy(update=update, deep=True), listen)
        except _Retired:
            continue
