"""Watching workers, from a process that never touches a device.

When a worker crashes or hangs, that is recorded against the backend that was running, and a new
worker starts the case again without it.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from xbench.errors import OpError, UsageError
from xbench.processes import last_output, wait_while_running, with_output
from xbench.protocol.events import (
    Building,
    CaseFinished,
    Crashed,
    Event,
    Listener,
    Ready,
    Refused,
    Turn,
    Unreachable,
)
from xbench.protocol.plan import LOADING_S, Entry, Outcome, Plan
from xbench.runner.connection import WorkerConnection, local_command
from xbench.runner.user_files import bundle_of
from xbench.schema.case import Case
from xbench.schema.result import Result

# No flag limits the harness's own work, but a device that hangs must not block a run for ever.
_HARNESS_S = 1800.0
_EXIT_S = 30.0
# If no backend was named, a machine's failure is reported on `torch`, which all should have.
PLACEHOLDER_ENTRIES = [Entry(label="torch", spec="torch")]


class WorkerStopped(UsageError):
    """The machine will not or cannot go on with the Plan."""

    def __init__(self, event: Refused | Unreachable) -> None:
        super().__init__(event.reason)
        self.event = event


def supervise(
    plan: Plan,
    listener: Listener,
    start: Callable[[Plan], WorkerConnection] | None = None,
    loading_s: float = LOADING_S,
) -> None:
    """The listener gets a CaseFinished for every case, once and in order. Raises WorkerStopped."""
    start = start or partial(
        WorkerConnection, local_command(), bundle=bundle_of(plan, remote=False)
    )
    remaining: Plan | None = plan
    while remaining is not None:
        with start(remaining) as connection:
            supervisor = _Supervisor(remaining, connection, listener, loading_s)
            outcome = supervisor.watch()
            remaining = None if outcome is None else supervisor.plan_after(outcome)


class _Supervisor:
    """Follows one worker until it ends."""

    def __init__(
        self, plan: Plan, connection: WorkerConnection, listener: Listener, loading_s: float
    ) -> None:
        self._plan, self._connection, self._listener = plan, connection, listener
        self._loading_s = loading_s
        self._ready: Ready | None = None
        self._finished = 0
        self._excluded = dict(plan.excluded)
        self._turn = Turn()
        self._spent_s: defaultdict[str, float] = defaultdict(float)

    def watch(self) -> Outcome | None:
        """What went wrong, unless it finished the Plan."""
        building = False
        while self._ready is None or self._finished < len(self._plan.cases):
            label, limit_s = self._turn.backend, self._limit_s()
            left_s = limit_s - self._spent_s[label] if label else limit_s
            event, waited_s = wait_while_running(
                self._connection.next_event, math.inf if building else left_s
            )
            if label and not building:
                self._spent_s[label] += waited_s
            if event is None or (label and self._spent_s[label] > limit_s):
                what = "finish loading" if self._turn.loading else "finish"
                above = f" above {limit_s:g}" * (limit_s > self._plan.settings.timeout)
                reason = (
                    f"{self._turn.where}It did not {what} in {limit_s:g} s. "
                    f"If it is only slow, raise --timeout{above}."
                )
                return Outcome(status="timeout", reason=reason, device=self._turn.device)
            if isinstance(event, Refused | Unreachable):
                raise WorkerStopped(event)
            if isinstance(event, Crashed):
                # If the worker died before it reached any backend, the machine is the cause.
                status = "failed" if self._ready or label else "unavailable"
                reason = with_output(event.reason.rstrip("."), last_output(self._connection.output))
                reason = self._turn.where + reason
                return Outcome(status=status, reason=reason, device=self._turn.device)
            building = isinstance(event, Building)
            self._track(event)
            self._listener(event)
        self._connection.next_event(_EXIT_S)
        return None

    def _limit_s(self) -> float:
        timeout_s = self._plan.settings.timeout
        if self._turn.backend is None:
            return max(timeout_s, _HARNESS_S)
        return max(timeout_s, self._loading_s) if self._turn.loading else timeout_s

    def _track(self, event: Event) -> None:
        if isinstance(event, Turn):
            self._turn = event
        elif isinstance(event, Ready | CaseFinished):
            self._spent_s.clear()
            if isinstance(event, Ready):
                self._ready = event
            else:
                self._finished += 1
                self._excluded.update(event.excluded)

    def plan_after(self, outcome: Outcome) -> Plan | None:
        """What is left for the next worker."""
        plan, label = self._plan, self._turn.backend
        if (case := self._turn.op_case) is not None and plan.problem_set:
            cases = plan.cases[self._finished :]
            # `check` may have been trying a smaller case.
            key = (case if case in cases else cases[0]).key
            not_run = {**plan.not_run, key: f"The problem's own code failed: {outcome.reason}"}
            crashed = {} if self._finished else plan.crashed
            return plan.model_copy(update={"cases": cases, "not_run": not_run, "crashed": crashed})
        if case is not None:
            raise WorkerStopped(Refused(reason=str(OpError(case, outcome.reason)), fatal=True))
        if self._ready is None:
            if label is not None:
                return plan.model_copy(update={"excluded": {**plan.excluded, label: outcome}})
            if self._connection.remote:
                raise WorkerStopped(Unreachable(status=outcome.status, reason=outcome.reason))
            self._report_not_run(plan.cases, plan.entries, outcome)
            return None
        cases = plan.cases[self._finished :]
        crashed = {} if self._finished else plan.crashed
        if label is not None:
            crashed = {**crashed, label: outcome}
        else:
            self._report_not_run(cases[:1], self._ready.entries, outcome)
            cases, crashed = cases[1:], {}
        # Prefer our own entries, since a remote worker's entries point to its temporary files.
        own = {entry.label: entry for entry in (*plan.configured, *plan.entries)}
        entries = [own.get(entry.label, entry) for entry in self._ready.entries]
        update = {
            "cases": cases,
            "entries": entries,
            "crashed": crashed,
            "excluded": self._excluded,
        }
        return plan.model_copy(update=update) if cases else None

    def _report_not_run(self, cases: list[Case], entries: list[Entry], outcome: Outcome) -> None:
        entries = entries or PLACEHOLDER_ENTRIES
        known = self._ready.left_out if self._ready else {}
        outcomes = {entry.label: known.get(entry.label, outcome) for entry in entries}
        if self._ready is None:
            self._listener(Ready(entries=entries, left_out=outcomes))
        for case in cases:
            results = [
                Result(run=self._plan.run, case=case, backend=label, **why.model_dump())
                for label, why in outcomes.items()
            ]
            self._listener(CaseFinished(results=results))
