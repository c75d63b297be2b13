"""The one runner behind `compare`, `check` and the Python functions."""

import datetime
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from xbench.errors import UsageError
from xbench.ops.registry import find_op, forward_name, name_for
from xbench.protocol.events import CaseFinished, DeviceOpened, Event, Listener, Ready
from xbench.protocol.plan import Plan
from xbench.runner import reproducers, resuming
from xbench.runner.remote.assignments import sort_and_prune
from xbench.runner.remote.dispatch import dispatch
from xbench.runner.remote.placement import Placement
from xbench.runner.supervisor import supervise
from xbench.schema.case import Case
from xbench.schema.report import Report, Run
from xbench.schema.result import Result
from xbench.storage.lock import only_writer
from xbench.storage.output import Output, check_writable
from xbench.version import __version__

Progress = Callable[[list[Case]], AbstractContextManager[Listener]]
"""Given the cases to come, one for each CaseFinished, it makes a listener."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Runner:
    """The constructor writes no files. However `run` ends, `report` has every finished case."""

    def __init__(
        self,
        plan: Plan,
        placement: Placement | None = None,
        path: Path | None = None,
        resume: bool = False,
    ) -> None:
        if resume and path is None:
            raise UsageError("--resume needs the run's file: add --output FILE.")
        self._placement, earlier, digests = placement or Placement(), None, None
        if path is not None:
            check_writable(path)
            digests = resuming.fingerprint(plan, self._placement)
            earlier = resuming.earlier_run(path, plan, digests) if resume else None
        self.report = earlier or Report(runs={plan.run: _new_run(plan)})
        self._resumed = earlier is not None
        ((key, self._run),) = self.report.runs.items()
        self._plan = plan.model_copy(update={"run": key})
        self._run.complete = False
        if digests is not None:
            self._run.settings["fingerprint"] = digests
        if self._placement.hosts:
            self._run.settings["hosts"] = list(self._placement.hosts)
        if plan.entries:
            self._run.settings["named"] = True
        if plan.problem_set:
            self._run.settings["problem_set"] = True
        self._path = path
        self._output = None if path is None else Output(path, self.report)
        self.repeated_as = plan if plan.fuzzing else None
        """With this, failing rows get commands, which name its backends."""
        self.progressed = False
        """Whether it has finished a case, or the whole run."""

    def run(
        self,
        progress: Progress = lambda cases: nullcontext(lambda event: None),
        run_here: Callable[[Plan, Listener], None] = supervise,
    ) -> Report:
        """Run what is left, and save the report, also after Ctrl-C or an error."""
        with only_writer(self._path):
            try:
                self._run_cases(progress, run_here)
            except UsageError:
                if self.progressed:
                    # On a full disk this fails too, and the first error has the advice.
                    with suppress(UsageError):
                        self._save()
                raise
            except KeyboardInterrupt:
                self._save()
                raise
            self._run.complete = self.progressed = True
            self._save()
        return self.report

    def _run_cases(self, progress: Progress, run_here: Callable[[Plan, Listener], None]) -> None:
        def listen(event: Event) -> None:
            self.record(event)
            show(event)

        with self._placement.assignments(self._plan) as assignments:
            if assignments:
                assignments = resuming.assignments_left(assignments, self.report)
                with progress([case for each in assignments for case in each.plan.cases]) as show:
                    dispatch(assignments, listen)
                sort_and_prune(self.report, self._plan, assignments)
            elif (plan := resuming.what_is_left(self._plan, self.report)).cases:
                with progress(plan.cases) as show:
                    run_here(plan, listen)

    def record(self, event: Event) -> None:
        if isinstance(event, DeviceOpened):
            if self._resumed:
                resuming.check_same_device(self.report, event)
            # A later worker may have loaded fewer libraries.
            if known := self.report.devices.get(event.id):
                event.device.software.update(known.software)
                peaks = event.device.peak_tflop_per_s
                event.device.peak_tflop_per_s = known.peak_tflop_per_s | peaks
            self.report.devices[event.id] = event.device
        elif isinstance(event, Ready):
            settings = self._run.settings
            # Each machine lists its own backends.
            labels = listed if isinstance(listed := settings.get("backends"), list) else []
            labels += [entry.label for entry in event.entries if entry.label not in labels]
            settings["backends"] = labels
            if labels:
                settings["baseline"] = settings.get("baseline") or labels[0]
        elif isinstance(event, CaseFinished):
            if self._plan.fuzzing is not None:
                reproducers.save_inputs(event, Path(self._plan.fuzzing.folder))
                # A resumed run meets a case again if no backend had a row for it.
                self._run.left_out += [e for e in event.left_out if e not in self._run.left_out]
            for row in event.results if self._plan.paired else ():
                _name_solution(row, self._plan)
            for row in event.results if self._plan.counts else ():
                row.count = self._plan.counts.get(row.case.key)
            self.report.results += event.results
            self.progressed = True
            if self._output is not None:
                self._output.add(event.results)

    def _save(self) -> None:
        with _uninterrupted():
            if self.repeated_as is not None:
                reproducers.add_commands(self.report, self.repeated_as, self._placement)
            if self._output is not None:
                self._output.close()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C and SIGTERM. Only the main thread gets signals, or may set their handlers."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _name_solution(row: Result, plan: Plan) -> None:
    """Unless its file has its problem's name."""
    file = plan.problems[row.case.op].solutions.get(row.backend)
    if file is not None and name_for(Path(file).stem) != forward_name(row.case.op):
        folder = next(entry.spec for entry in plan.entries if entry.label == row.backend)
        row.implementation = None if file == folder else str(Path(file).relative_to(folder))


def _new_run(plan: Plan) -> Run:
    return Run(
        xbench_version=__version__,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        settings={**plan.settings.model_dump(), "backends": [e.label for e in plan.entries]},
        complete=False,
        git_commit=_git_commit(),
        defaults={op: find_op(op).parameters({}) for op in sorted({c.op for c in plan.cases})},
    )


def _git_commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
        return done.stdout.strip()
    return None
