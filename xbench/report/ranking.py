"""Which backend is fastest: in each case, and over the cases that backends have in common.

assets/ranking.js does the same for the rows that the page's filters leave.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from xbench.report import figures
from xbench.report.grid import Grid, Series
from xbench.schema.result import FAILING, Result, Status
from xbench.stats.changes import DRIFT_SHARE
from xbench.stats.intervals import Interval
from xbench.stats.verdicts import geometric_mean, is_tie, paired_ratio


@dataclass(frozen=True)
class Ranking:
    cases: list[str]
    """The keys of the cases in which every one of them has a trusted time."""
    weights: list[float]
    behind: dict[Series, Interval]
    """Each one's time over the first one's, fastest first."""

    @cached_property
    def places(self) -> dict[Series, int]:
        """Ties are with the first holder of a place, or small steps would add up to any gap."""
        places: dict[Series, int] = {}
        holder = None
        for place, series in enumerate(self.behind, 1):
            if holder is None or not is_tie(self.time_over(series, holder)):
                holder, places[series] = series, place
            places[series] = places[holder]
        return places

    @property
    def tied(self) -> list[Series]:
        """The first, and those after it that are as fast."""
        return [series for series, place in self.places.items() if place == 1]

    def time_over(self, series: Series, other: Series) -> Interval:
        ratios = [time_ratio(series.results[key], other.results[key]) for key in self.cases]
        return geometric_mean(ratios, self.weights)


class Group:
    """The series that are compared with each other: as a rule, those of one device."""

    def __init__(self, device: str | None, series: list[Series]) -> None:
        self.device, self.series = device, series
        self.cases = list(dict.fromkeys(key for each in series for key in each.results))
        self.times_us = {each: trusted_times_us(each.results) for each in series}
        self.behind: dict[Series, dict[str, Interval]] = {each: {} for each in series}
        """By case, its time over the fastest one's, where it has a rival."""
        for key in self.cases:
            rivals = [each for each in series if key in self.times_us[each]]
            if len(rivals) > 1:
                _, first = min((self.times_us[each][key], n) for n, each in enumerate(rivals))
                for each in rivals:
                    self.behind[each][key] = time_ratio(
                        each.results[key], rivals[first].results[key]
                    )
        self.rankings = self._rankings()
        ranked = {each for ranking in self.rankings for each in ranking.behind}
        self.unranked = [
            each
            for each in series
            if each not in ranked
            and (failure(each) or any(map(figures.ranked_timing, each.results.values())))
        ]
        """Those with no rank, though they were timed or failed."""

    def is_best(self, series: Series, key: str) -> bool:
        """Whether it is the fastest of that case, or tied with it."""
        return key in self.behind[series] and is_tie(self.behind[series][key])

    def _rankings(self) -> list[Ranking]:
        """A further ranking, over the cases that are left, for those that the first leaves out."""
        sound = [series for series in self.series if _can_be_ranked(series)]
        found: list[Ranking] = []
        left, unranked = set(self.cases), set(sound)
        while True:
            ran = {each: left & self.times_us[each].keys() for each in sound}
            for first in sorted(sound, key=lambda each: -len(ran[each])):
                members, common = _with_most_cases(first, ran)
                if len(members) > 1 and not unranked.isdisjoint(members):
                    break
            else:
                return found
            found.append(self._rank(members, [key for key in self.cases if key in common]))
            left -= common
            unranked.difference_update(members)

    def _rank(self, members: list[Series], cases: list[str]) -> Ranking:
        weights = [self._weight(members, key) for key in cases]

        def cost(series: Series) -> float:
            times_us = self.times_us[series]
            return sum(w * math.log(times_us[key]) for key, w in zip(cases, weights, strict=True))

        members = [each for each in self.series if each in members]
        first, unordered = min(members, key=cost), Ranking(cases, weights, {})
        behind = {each: unordered.time_over(each, first) for each in members}
        order = sorted(members, key=lambda each: (each is not first, behind[each].median))
        return Ranking(cases, weights, {each: behind[each] for each in order})

    def head_to_head(self, one: Series, other: Series) -> Ranking:
        """Over all the cases that those two ran."""
        cases = [key for key in self.times_us[one] if key in self.times_us[other]]
        return self._rank([one, other], cases)

    def _weight(self, members: list[Series], key: str) -> float:
        """A case of a captured suite counts by the time that the model spends in it."""
        calls = members[0].results[key].count
        return calls * min(self.times_us[each][key] for each in members) if calls else 1.0


def _with_most_cases(first: Series, ran: dict[Series, set[str]]) -> tuple[list[Series], set[str]]:
    """A backend that ran few cases is left out, or those few would decide everyone's rank."""
    shared = {each: ran[each] & ran[first] for each in ran if each is not first}
    enough = max(map(len, shared.values()), default=0) // 2 + 1
    members, common = [first], ran[first]
    for each in sorted(shared, key=lambda each: -len(shared[each])):
        if len(common & shared[each]) >= enough:
            members, common = [*members, each], common & shared[each]
    return members, common


def trusted_times_us(results: dict[str, Result]) -> dict[str, float]:
    """By case. A kernel that fails in one case of an op has none in that op."""
    failing = {row.case.op for row in results.values() if row.status in FAILING}
    return {
        key: timing.median_us
        for key, row in results.items()
        if row.case.op not in failing and (timing := figures.trusted_timing(row))
    }


def _can_be_ranked(series: Series) -> bool:
    """Otherwise it could rise by failing in its slowest cases, or by the few times that count."""
    timed = [row for row in series.results.values() if figures.ranked_timing(row)]
    return not failure(series) and 2 * sum(map(figures.above_ceiling, timed)) < len(timed)


def failure(series: Series) -> Status | None:
    """The gravest status of its rows, if that is a failing one."""
    statuses = {row.status for row in series.results.values()}
    return next((status for status in FAILING if status in statuses), None)


def time_ratio(row: Result, other: Result) -> Interval:
    """Rows of two runs differ by the device's drift too."""
    if row is other:
        return Interval(1.0, 1.0, 1.0, 1.0)
    ratio = paired_ratio(samples_us(row), samples_us(other))
    drift = 1 + DRIFT_SHARE * (row.run != other.run)
    return ratio._replace(low=ratio.low / drift, high=ratio.high * drift)


def samples_us(row: Result) -> list[float]:
    assert row.timing
    return [us for us in row.timing.samples_us if us > 0] or [row.timing.median_us]


class Ranks:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        by_device: dict[str | None, list[Series]] = defaultdict(list)
        for series in grid.series:
            by_device[series.device].append(series)
        devices = [device for device in by_device if device]
        # With one backend on each device, the question is which device is fastest.
        if len(devices) < 2 or all(len(by_device[device]) == 1 for device in devices):
            by_device = {None: grid.series}
        self.groups = [Group(device, series) for device, series in by_device.items()]
        self._group_of = {series: group for group in self.groups for series in group.series}

    def is_best(self, series: Series, key: str) -> bool:
        return self._group_of[series].is_best(series, key)
