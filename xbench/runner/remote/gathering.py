"""Making one Report of what several shares gave."""

from collections import defaultdict
from collections.abc import Sequence

from xbench.protocol.plan import Plan
from xbench.runner.remote.slots import NO_DEVICE, Assignment
from xbench.schema.report import Report
from xbench.schema.result import Result


def has_no_device(result: Result) -> bool:
    return result.device is None or result.device.endswith(NO_DEVICE)


def owners(report: Report, assignments: Sequence[Assignment]) -> dict[str | None, int]:
    """By a device's ID, the place of its share. Only a lone share's rows lack a device."""
    owner: dict[str | None, int] = {None: len(assignments) - 1}
    return owner | {
        key: place
        for key, device in report.devices.items()
        for place, assignment in enumerate(assignments)
        if assignment.owns(device)
    }


def tidy(report: Report, plan: Plan, assignments: Sequence[Assignment]) -> None:
    """Put the rows in the Plan's order, less those that only say that hosts differ in their chips.

    A working NVIDIA host needs no row for a backend that an Ascend host ran. One that lacks what
    another of its own vendor ran keeps its row, which says what to install.
    """
    owner = owners(report, assignments)
    has: dict[tuple[str, int | None], set[str]] = defaultdict(set)
    ran_on: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in report.results:
        if not has_no_device(result) and (device := report.devices.get(result.device or "")):
            has[result.case.key, owner.get(result.device)].add(device.vendor)
            ran_on[result.case.key, result.backend].add(device.vendor)

    def is_needless(result: Result) -> bool:
        if result.status != "unavailable" or not has_no_device(result):
            return False
        own = has[result.case.key, owner.get(result.device)]
        others = ran_on[result.case.key, result.backend]
        return bool(own and others) and own.isdisjoint(others)

    places = {case.key: place for place, case in enumerate(plan.cases)}
    report.results = sorted(
        (result for result in report.results if not is_needless(result)),
        key=lambda result: (places[result.case.key], owner.get(result.device, len(assignments))),
    )
    used = {result.device for result in report.results}
    report.devices = {
        key: device
        for key, device in report.devices.items()
        if key in used or not key.endswith(NO_DEVICE)
    }
