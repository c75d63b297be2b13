"""`--resume`: whether a saved run is this one, and what is left of it.

Only rows come from the file. What to run always comes from the flags and the config.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import JsonValue

from xbench.errors import UsageError
from xbench.protocol.events import DeviceOpened
from xbench.protocol.plan import NOT_RUN, Outcome, Plan, Settings
from xbench.runner.remote.assignments import Assignment, has_no_device, owners
from xbench.runner.remote.placement import Placement
from xbench.runner.user_files import files_of
from xbench.schema.report import Report
from xbench.storage.reports import load
from xbench.toolchain.cache import file_digest
from xbench.version import __version__

_DIFFERENCES = {
    "cases": "it has other cases",
    "backends": "it has other backends, variants or tables of xbench.toml",
    "files": "a kernel, header, op or inputs file has changed since",
    "machines": "it has other --hosts or --ray",
}
_ADVICE = "Repeat its command exactly, or leave out --resume to start again."


def fingerprint(plan: Plan, placement: Placement) -> dict[str, JsonValue]:
    """Digests, as a config can hold secrets. A Ray cluster may come back at another address."""
    contents = [digest for path in files_of(plan) if (digest := file_digest(path))]
    hosts = {name: host.model_dump() for name, host in placement.hosts.items()}
    dense = plan.fuzzing is not None and not plan.fuzzing.views
    # A Workload's name and axes are in its case, and its files are among the contents.
    parts = {
        "cases": sorted(case.key for case in plan.cases) + ["--layouts dense"] * dense,
        "backends": [
            [entry.model_dump(exclude={"module"}) for entry in (*plan.entries, *plan.configured)],
            plan.settings.baseline,
        ],
        "files": contents,
        "machines": [hosts, placement.ray is not None],
    }
    return {
        name: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for name, part in parts.items()
    }


def earlier_run(path: Path, plan: Plan, digests: dict[str, JsonValue]) -> Report | None:
    """None if there is no file yet. Raises UsageError for one that holds anything else."""
    if not path.exists():
        return None
    if not path.is_file():
        raise UsageError(f"cannot resume {path}: it is not a plain file.")
    report = load(path)
    if (problem := _difference(report, plan, digests)) is not None:
        raise UsageError(f"cannot resume {path}: {problem}. {_ADVICE}")
    return report


def _difference(report: Report, plan: Plan, digests: dict[str, JsonValue]) -> str | None:
    if len(report.runs) != 1:
        return f"it holds {len(report.runs)} runs"
    ((key, run),) = report.runs.items()
    if run.xbench_version != __version__:
        return f"xbench {run.xbench_version} made it, and this is {__version__}"
    if not isinstance(saved := run.settings.get("fingerprint"), dict):
        return "`xbench compare --output` did not make it, nor `xbench check`"
    if (timed := run.settings.get("timed", True)) != plan.settings.timed:
        return f"`xbench {'compare' if timed else 'check'}` made it"
    for name, value in plan.settings.model_dump().items():
        default = Settings.model_fields[name].default
        # The file has the baseline that was used, even if none was asked for.
        if (was := run.settings.get(name, default)) != value and (
            name != "baseline" or value is not None
        ):
            was, value = ("left out" if each is None else each for each in (was, value))
            return f"--{name.replace('_', '-')} was {was}, and is now {value}"
    cases = {case.key for case in plan.cases}
    if any(row.run != key or row.case.key not in cases for row in report.results):
        return _DIFFERENCES["cases"]
    return next((why for key, why in _DIFFERENCES.items() if saved.get(key) != digests[key]), None)


def what_is_left(plan: Plan, report: Report) -> Plan:
    done = {result.case.key for result in report.results}
    cases = [case for case in plan.cases if case.key not in done]
    # `xbench check` does not go back to a backend that it has given up on.
    excluded = {
        row.backend: Outcome(status=row.status, reason=NOT_RUN, device=row.device)
        for row in report.results
        if plan.fuzzing and not plan.problems and (row.status == "timeout" or row.reason == NOT_RUN)
    }
    return plan.model_copy(update={"cases": cases, "excluded": excluded})


def assignments_left(assignments: Sequence[Assignment], report: Report) -> list[Assignment]:
    """A case that reached no device is tried again, and its rows are removed from `report`."""
    owner = owners(report, assignments)
    done = {
        (owner.get(row.device), row.case.key) for row in report.results if not has_no_device(row)
    }
    report.results = [
        row
        for row in report.results
        if row.device not in owner or (owner[row.device], row.case.key) in done
    ]
    left = []
    for index, assignment in enumerate(assignments):
        cases = [case for case in assignment.plan.cases if (index, case.key) not in done]
        plan = assignment.plan.model_copy(update={"cases": cases})
        left.append(dataclasses.replace(assignment, plan=plan))
    return left


def check_same_device(report: Report, event: DeviceOpened) -> None:
    """One record describes a device for all of a run's rows, so the device must not change."""
    if (known := report.devices.get(event.id)) is None:
        return
    was, now = (
        {"the device": device.name, "the number of threads": device.threads, **device.software}
        for device in (known, event.device)
    )
    for name, value in now.items():
        if was.get(name, value) != value:
            raise UsageError(
                f"cannot resume: on {event.id}, {name} was {was[name]}, and is now {value}. "
                "Put it back, or leave out --resume to start again."
            )
