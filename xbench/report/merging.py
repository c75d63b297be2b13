"""Several reports as one.

An ID that stands for different things in two reports gets a suffix (`ID~2`), so that no row ends
up under another run's settings or another day's driver.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from xbench.schema.report import Device, Report, Run
from xbench.schema.result import Result

_RowKey = tuple[str, str, str | None]
_Rows = dict[_RowKey, list[Result]]


def merge(reports: Iterable[Report]) -> Report:
    """Every run, device, row and unknown field of the reports. The same row twice is kept once."""
    merged = Report()
    extras: dict[str, Any] = {}
    kept: dict[str, _Rows] = defaultdict(dict)
    for report in reports:
        devices = {key: _add_device(merged, key, device) for key, device in report.devices.items()}
        moved = (
            _with(result, "device", devices.get(result.device or "", result.device))
            for result in report.results
        )
        rows = [(result.key[1:], result) for result in moved]
        by_run: dict[str, list[tuple[_RowKey, Result]]] = {key: [] for key in report.runs}
        for row, result in rows:
            by_run.setdefault(result.run, []).append((row, result))
        runs: dict[str, str] = {}
        for key, own in by_run.items():
            free = (name for name in _names(key) if name not in runs.values())
            runs[key] = _add_run(merged, kept, free, report.runs.get(key), own)
        for row, result in rows:
            result = _with(result, "run", runs[result.run])
            same_key = kept[result.run].setdefault(row, [])
            if result not in same_key:
                same_key.append(result)
                merged.results.append(result)
        for key, value in (report.model_extra or {}).items():
            extras[next(k for k in _names(key) if extras.get(k, value) == value)] = value
    return merged.model_copy(update=extras)


def _names(key: str) -> Iterator[str]:
    yield key
    yield from (f"{key}~{number}" for number in itertools.count(2))


def _with(result: Result, field: str, value: str | None) -> Result:
    return result if getattr(result, field) == value else result.model_copy(update={field: value})


def _add_device(merged: Report, key: str, device: Device) -> str:
    name = next(name for name in _names(key) if _agree(merged.devices.get(name, device), device))
    known = merged.devices.setdefault(name, device)
    if known != device:
        peaks = dict(sorted([*known.peak_tflop_per_s.items(), *device.peak_tflop_per_s.items()]))
        update = {"software": known.software | device.software, "peak_tflop_per_s": peaks}
        merged.devices[name] = known.model_copy(update=update)
    return name


def _agree(one: Device, other: Device) -> bool:
    """Runs on one device list different libraries, and each measures its own best products."""
    varying = {"software", "peak_tflop_per_s"}
    shared = one.software.keys() & other.software.keys()
    return all(one.software[name] == other.software[name] for name in shared) and (
        one.model_dump(exclude=varying) == other.model_dump(exclude=varying)
    )


def _add_run(
    merged: Report,
    kept: dict[str, _Rows],
    names: Iterator[str],
    run: Run | None,
    rows: list[tuple[_RowKey, Result]],
) -> str:
    def fits(name: str) -> bool:
        known = merged.runs.get(name)
        # A run saved once while interrupted and again when finished is one run.
        if known and run and known != run.model_copy(update={"complete": known.complete}):
            return False
        held = kept[name]
        return all(row not in held or _with(new, "run", name) in held[row] for row, new in rows)

    name = next(filter(fits, names))
    if run is not None and (name not in merged.runs or run.complete):
        merged.runs[name] = run
    return name
