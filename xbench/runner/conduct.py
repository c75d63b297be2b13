"""One run from start to end: where it runs, what is left of it, and keeping its rows."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from xbench.runner import resuming
from xbench.runner.collector import Collector
from xbench.runner.machines.dispatch import dispatch
from xbench.runner.machines.gathering import tidy
from xbench.runner.machines.placement import Placement
from xbench.runner.output import Output, check_writable
from xbench.runner.supervisor import Listener, supervise
from xbench.schema.case import Case
from xbench.schema.errors import UsageError
from xbench.schema.events import Event, Finished, Opened
from xbench.schema.plan import Plan

Watcher = Callable[[list[Case]], AbstractContextManager[Listener]]
"""Given the cases to come, one for each Finished, it makes a listener."""


class Conduct:
    """Making one changes nothing on disk. Whatever stops `run`, `report` is whole."""

    def __init__(self, plan: Plan, placement: Placement, path: Path | None, resume: bool) -> None:
        if resume and path is None:
            raise UsageError("--resume needs the run's file: add --output FILE.")
        self._placement, self._earlier, digests = placement, None, None
        if path is not None:
            check_writable(path)
            digests = resuming.fingerprint(plan, placement)
            self._earlier = resuming.earlier_run(path, plan, digests) if resume else None
        if self._earlier is not None:
            plan = plan.model_copy(update={"run": next(iter(self._earlier.runs))})
        self._plan, self._collector = plan, Collector(plan, self._earlier)
        self.report = self._collector.report
        settings = self.report.runs[plan.run].settings
        if digests is not None:
            settings["fingerprint"] = digests
        if placement.hosts:
            settings["hosts"] = list(placement.hosts)
        self.progressed = False
        self._output = None if path is None else Output(path, self.report)

    def run(self, watcher: Watcher) -> None:
        with self._placement.shares(self._plan) as shares:
            if shares:
                shares = resuming.shares_left(shares, self.report)
                with watcher([case for share in shares for case in share.plan.cases]) as watch:
                    dispatch(shares, self._listener(watch))
                tidy(self.report, self._plan, shares)
            elif (plan := resuming.what_is_left(self._plan, self.report)).cases:
                with watcher(plan.cases) as watch:
                    supervise(plan, self._listener(watch))
            self._collector.finish()

    def save(self) -> None:
        if self._output is not None:
            self._output.close()

    def _listener(self, watch: Listener) -> Listener:
        def listen(event: Event) -> None:
            if self._earlier is not None and isinstance(event, Opened):
                resuming.check_same_device(self.report, event)
            self._collector(event)
            self.progressed |= isinstance(event, Finished)
            if self._output is not None:
                self._output(event)
            watch(event)

        return listen
