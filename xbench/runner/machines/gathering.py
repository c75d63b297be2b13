"""Making one Report of what several shares gave."""

from collections import defaultdict
from collections.abc import Sequence

from xbench.runner.machines.station import VACANT, Share
from xbench.schema.plan import Plan
from xbench.schema.report import Report
from xbench.schema.result import Result


def is_vacant(result: Result) -> bool:
    return result.device is None or result.device.endswith(VACANT)


def owners(report: Report, shares: Sequence[Share]) -> dict[str | None, int]:
    """By a device's ID, the place of its share. Only a lone share's rows lack a device."""
    owner: dict[str | None, int] = {None: len(shares) - 1}
    return owner | {
        key: place
        for key, device in report.devices.items()
        for place, share in enumerate(shares)
        if share.owns(device)
    }


def tidy(report: Report, plan: Plan, shares: Sequence[Share]) -> None:
    """Put the rows in the Plan's order, less those that only say that hosts differ in their chips.

    A working NVIDIA host needs no row for a backend that an Ascend host ran. One that lacks what
    another of its own vendor ran keeps its row, which says what to install.
    """
    owner = owners(report, shares)
    has: dict[tuple[str, int | None], set[str]] = defaultdict(set)
    ran_on: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in report.results:
        if not is_vacant(result) and (device := report.devices.get(result.device or "")):
            has[result.case.key, owner.get(result.device)].add(device.vendor)
            ran_on[result.case.key, result.backend].add(device.vendor)

    def is_needless(result: Result) -> bool:
        if result.status != "unavailable" or not is_vacant(result):
            return False
        own = has[result.case.key, owner.get(result.device)]
        others = ran_on[result.case.key, result.backend]
        return bool(own and others) and own.isdisjoint(others)

    places = {case.key: place for place, case in enumerate(plan.cases)}
    report.results = sorted(
        (result for result in report.results if not is_needless(result)),
        key=lambda result: (places[result.case.key], owner.get(result.device, len(shares))),
    )
    used = {result.device for result in report.results}
    report.devices = {
        key: device
        for key, device in report.devices.items()
        if key in used or not key.endswith(VACANT)
    }
