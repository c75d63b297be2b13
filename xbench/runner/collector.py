"""Gathering a run's events into a Report."""

import datetime
import subprocess
from contextlib import suppress

from xbench.schema.events import Event, Finished, Opened, Ready
from xbench.schema.plan import Plan
from xbench.schema.report import Report, Run
from xbench.version import __version__


class Collector:
    """`report` is whole at every moment, and incomplete until `finish`."""

    def __init__(self, plan: Plan, earlier: Report | None = None) -> None:
        """`earlier` holds the part of this run that is already done, and becomes `report`."""
        self.report = earlier or Report(runs={plan.run: _new_run(plan)})
        self._run = self.report.runs[plan.run]
        self._run.complete = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, Opened):
            # A later worker may have loaded fewer libraries.
            if known := self.report.devices.get(event.id):
                event.device.software.update(known.software)
            self.report.devices[event.id] = event.device
        elif isinstance(event, Ready):
            settings = self._run.settings
            # Each machine tells of its own.
            labels = told if isinstance(told := settings.get("backends"), list) else []
            labels += [entry.label for entry in event.entries if entry.label not in labels]
            settings["backends"] = labels
            if labels:
                settings["baseline"] = settings.get("baseline") or labels[0]
        elif isinstance(event, Finished):
            self.report.results += event.results

    def finish(self) -> Report:
        self._run.complete = True
        return self.report


def _new_run(plan: Plan) -> Run:
    return Run(
        xbench_version=__version__,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        settings={**plan.settings.model_dump(), "backends": [e.label for e in plan.entries]},
        complete=False,
        git_commit=_git_commit(),
    )


def _git_commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
        return done.stdout.strip()
    return None
