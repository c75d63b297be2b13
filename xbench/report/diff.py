"""Two reports, row by row: what changed, and whether that is a regression."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal

from pydantic import BaseModel

from xbench.errors import UsageError
from xbench.report import figures
from xbench.report.labels import device_labels
from xbench.schema.case import Case, Defaults
from xbench.schema.report import Device, Report, defaults_of
from xbench.schema.result import DEVICE_IN_USE, Result, Status, Timing, Verdict
from xbench.stats.changes import change, seen_drift

Outcome = Verdict | Literal["broken", "vanished", "fixed", "added", "removed", "untimed"]
REGRESSIONS: tuple[Outcome, ...] = ("slower", "broken", "vanished")

_Pair = tuple[Result | None, Result | None]
_Latest = dict[tuple[str, str], list[Result]]
_SETTINGS = {"tolerance": None, "inputs": None, "precision": "float32"}
"""With the value that each has in a report which lacks it."""
_RANKS: dict[Status, int] = {"ok": 2, "unchecked": 1}
"""Every other status is 0. A row whose rank falls is broken."""


class Row(BaseModel):
    case: Case
    backend: str
    device: str | None
    """The device's name."""
    verdict: Outcome
    old_status: Status | None
    new_status: Status | None
    old_us: float | None
    new_us: float | None
    change: float | None = None
    """The new time divided by the old, minus 1."""
    device_moved: bool = False
    reason: str | None = None


class Diff(BaseModel):
    threshold: float
    regressed: bool
    compared: int
    """The pairs of rows in which a regression could have been seen."""
    warnings: list[str]
    rows: list[Row]


def diff(old: Report, new: Report, threshold: float) -> Diff:
    """`threshold` is a fraction. Where a report holds a row several times, the latest counts."""
    if not old.results:
        raise UsageError("the old report has no results, so nothing could regress against it.")
    defaults = defaults_of(old, new)
    olds, news = _latest(old, defaults), _latest(new, defaults)
    pairs = list(_pairs(old, olds, new, news))
    timed = sum(_timings(pair) is not None for pair in pairs)
    names = device_labels(old), device_labels(new)
    rows = [
        _row(pair, names, threshold, timed, drift)
        for pair, drift in zip(pairs, _drifts(pairs, new, timed), strict=True)
    ]
    warnings = [*_report_warnings(old, olds, "old"), *_report_warnings(new, news, "new")]
    for before, after in pairs:
        if before and after:
            warnings += _differences(old, before, new, after)
    if moved := sum(row.device_moved for row in rows):
        warnings.append(
            f"the whole device moved: in {figures.count(moved, 'row')} the copy or the empty "
            "launch changed with the kernel. Check its clocks and other processes, and run again."
        )
    noisy = [pair for pair, row in zip(pairs, rows, strict=True) if row.verdict == "noisy"]
    if busy := sum(map(_is_disturbed, noisy)):
        warnings.append(
            f"other processes were using the device in {figures.count(busy, 'noisy row')}, so a "
            "slowdown there would not be seen. Stop them, or use compare --fail-slower."
        )
    if unsure := sum(row.verdict == "noisy" and (row.change or 0) > 0 for row in rows):
        warnings.append(f"{figures.count(unsure, 'row')} took longer, but too noisily to judge.")
    if not timed:
        warnings.append("no row was timed in both reports, so no time was compared.")
    return Diff(
        threshold=threshold,
        regressed=any(row.verdict in REGRESSIONS for row in rows),
        compared=sum(_is_compared(pair, old) for pair in pairs),
        warnings=list(dict.fromkeys(warnings)),
        rows=rows,
    )


def _latest(report: Report, defaults: Defaults) -> _Latest:
    """By case and backend, the latest row on each device."""
    created = {key: run.created for key, run in report.runs.items()}
    found: dict[tuple[str, str], dict[object, Result]] = defaultdict(dict)
    for result in sorted(report.results, key=lambda result: created.get(result.run, "")):
        # A merge gives one device a second ID (`ID~2`) when its software has changed.
        device_id = result.device and result.device.partition("~")[0]
        found[result.case.key_with(defaults), result.backend][device_id] = result
    return {key: list(rows.values()) for key, rows in found.items()}


def _pairs(old: Report, olds: _Latest, new: Report, news: _Latest) -> Iterator[_Pair]:
    """Rows of one case and backend pair up on the most similar devices, as CI hosts change."""
    match_keys: list[Callable[[Result, Device | None], object]] = [
        lambda row, device: (row.device, device and (device.name, device.host)),
        lambda _, device: device and (device.name, device.host),
        lambda _, device: device and device.name,
        lambda _, device: device and device.vendor,
        lambda _, __: True,
    ]
    for key in olds | news:
        left, right = olds.get(key, []), list(news.get(key, []))
        for match_key in match_keys:
            unpaired = []
            for before in left:
                wanted = match_key(before, old.devices.get(before.device or ""))
                candidates = [match_key(row, new.devices.get(row.device or "")) for row in right]
                if wanted in candidates:
                    yield before, right.pop(candidates.index(wanted))
                else:
                    unpaired.append(before)
            left = unpaired
        yield from ((before, None) for before in left)
        yield from ((None, after) for after in right)


def _timings(pair: _Pair) -> tuple[Timing, Timing] | None:
    old, new = (row and figures.ranked_timing(row) for row in pair)
    return (old, new) if old and new else None


def _is_compared(pair: _Pair, old: Report) -> bool:
    """One round shows no noise, so no change can exceed it. `xbench check` has only statuses."""
    before, after = pair
    if timings := _timings(pair):
        return all(len(timing.samples_us) > 1 for timing in timings)
    if not (before and after and before.status == "ok" and before.run in old.runs):
        return False
    return old.runs[before.run].settings.get("timed") is False


def _on_cpu(row: Result, report: Report) -> bool:
    device = report.devices.get(row.device or "")
    return device is not None and device.vendor == "cpu"


def _is_disturbed(pair: _Pair) -> bool:
    """Other work can slow a kernel by any factor, and the copy by another."""
    before, after = pair
    if not (before and after):
        return False
    # A card lists idle processes too, such as a desktop. Those are there in both runs.
    if all(DEVICE_IN_USE in " ".join(row.warnings) for row in (before, after)):
        return False
    return before.saw_other_work or after.saw_other_work


def _drifts(pairs: list[_Pair], new: Report, timed: int) -> list[float]:
    """For each pair, what was seen in its backend's undisturbed rows. 0 on a card of its own."""
    keys = [
        (after.backend, after.device)
        if after and (_on_cpu(after, new) or after.saw_other_work)
        else None
        for _, after in pairs
    ]
    groups: dict[object, list[tuple[Timing, Timing]]] = defaultdict(list)
    for key, pair in zip(keys, pairs, strict=True):
        if key and (timings := _timings(pair)) and not _is_disturbed(pair):
            groups[key].append(timings)
    seen = {key: seen_drift(group, timed) for key, group in groups.items()}
    return [seen.get(key, 0.0) for key in keys]


def _row(
    pair: _Pair,
    names: tuple[dict[str, str], dict[str, str]],
    threshold: float,
    timed: int,
    drift: float,
) -> Row:
    before, after = pair
    either = after or before
    assert either
    old, new = (row and figures.ranked_timing(row) for row in pair)
    devices = [known.get(row.device or "") for row, known in zip(pair, names, strict=True) if row]
    row = Row(
        case=either.case,
        backend=either.backend,
        device=devices[-1] or devices[0],
        verdict=_status_outcome(before, after),
        old_status=before.status if before else None,
        new_status=after.status if after else None,
        old_us=old.median_us if old else None,
        new_us=new.median_us if new else None,
        reason=after.reason if after else None,
    )
    if old and new:
        row.change = new.median_us / old.median_us - 1
        if row.verdict != "broken":
            row.verdict, row.device_moved = change(old, new, threshold, timed, drift)
            if _is_disturbed(pair) and row.verdict != "same":
                row.verdict = "noisy"
    return row


def _status_outcome(before: Result | None, after: Result | None) -> Outcome:
    if before is None:
        return "added"
    if after is None:
        return "vanished" if before.status in _RANKS else "removed"
    was, now = (_RANKS.get(row.status, 0) for row in (before, after))
    if was != now:
        return "broken" if now < was else "fixed"
    return "untimed"


def _report_warnings(report: Report, latest: _Latest, side: str) -> Iterator[str]:
    if not all(run.complete for run in report.runs.values()):
        yield f"the {side} report is incomplete: a run in it was interrupted."
    if sum(map(len, latest.values())) < len(report.results):
        yield f"the {side} report holds some rows several times: the latest of each was compared."
    if above := [row.backend for row in report.results if figures.above_ceiling(row)]:
        names = figures.some(list(dict.fromkeys(above)))
        rows = figures.count(len(above), "row")
        yield f"the {side} report has {rows} above the ceiling: {names}."


def _differences(old: Report, before: Result, new: Report, after: Result) -> Iterator[str]:
    """What, besides the kernel, could have changed this row's time."""
    facts: list[tuple[str, object, object]] = []
    one, other = old.devices.get(before.device or ""), new.devices.get(after.device or "")
    if one and other:
        facts += [
            ("the device", one.name, other.name),
            ("the host", one.host, other.host),
            ("the number of threads", one.threads, other.threads),
        ]
        facts += [
            (f"the software ({name})", one.software.get(name), other.software.get(name))
            for name in one.software | other.software
        ]
    first, second = old.runs.get(before.run), new.runs.get(after.run)
    if first and second:
        facts.append(("the xbench version", first.xbench_version, second.xbench_version))
        facts += [
            (f"--{key}", first.settings.get(key, default), second.settings.get(key, default))
            for key, default in _SETTINGS.items()
        ]
    if before.timing and after.timing:
        facts += [
            (f"the timing method of {after.backend}", before.timing.method, after.timing.method),
            (f"the implementation of {after.backend}", before.implementation, after.implementation),
            ("the cache", before.timing.cache, after.timing.cache),
        ]
    for what, was, now in facts:
        if was != now:
            yield f"{what} differs: it was {was or 'not recorded'}, and is {now or 'not recorded'}."
    if before.timing and after.status == "ok" and not after.timing:
        yield f"{after.backend} is no longer timed, so a slowdown of it would not be seen."
