"""A report's results arranged by case and by series: one backend's rows on one device."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from xbench.report.labels import CaseLabels, backend_labels, device_labels, run_labels
from xbench.schema.case import Case
from xbench.schema.report import Report, defaults_of
from xbench.schema.result import Result


@dataclass(eq=False)
class Series:
    backend: str
    device: str | None
    """Its label."""
    run: str | None
    """Its label, where several runs gave this backend the same case on this device."""
    results: dict[str, Result] = field(default_factory=dict)
    """By the key of their case."""
    name: str = ""
    """The backend, with whatever else it takes to tell this series from the others."""
    short_backend: str = ""
    """Without the part that similar backends share."""

    def shortened(self, name: str) -> str:
        """`name` begins with the backend."""
        return self.short_backend + name.removeprefix(self.backend)

    @property
    def backend_and_run(self) -> str:
        return f"{self.backend} ({self.run})" if self.run else self.backend


class Grid:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.devices = device_labels(report)
        self.runs = run_labels(report)
        defaults = defaults_of(report)
        keyed = [(result.case.key_with(defaults), result) for result in report.results]
        self.cases: dict[str, Case] = {key: result.case for key, result in keyed}
        self.ops = list(dict.fromkeys(case.op for case in self.cases.values()))
        problems = {r.case.op for r in report.results if r.allclose or self.is_problem_set}
        implied = {op: values for op, values in defaults.items() if op in problems}
        self.labels = CaseLabels(list(self.cases.values()), implied)
        self.series = self._arrange(keyed)
        backends = Counter(backend for backend, _ in {(s.backend, s.device) for s in self.series})
        short, self.shared_parts = backend_labels(series.backend for series in self.series)
        for series in self.series:
            series.short_backend = short[series.backend]
            where = f" on {series.device}" if series.device and backends[series.backend] > 1 else ""
            series.name = series.backend_and_run + where

    @functools.cached_property
    def is_problem_set(self) -> bool:
        return any(run.settings.get("problem_set") for run in self.report.runs.values())

    @property
    def checks_only(self) -> bool:
        """Whether nothing was timed, though something was checked or no timing was asked for."""
        results, runs = self.report.results, self.report.runs.values()
        return not any(result.timing for result in results) and (
            any(result.status == "ok" for result in results)
            or any(run.settings.get("timed") is False for run in runs)
        )

    def _arrange(self, keyed: list[tuple[str, Result]]) -> list[Series]:
        devices_used: dict[tuple[str, str], set[str]] = defaultdict(set)
        taken = {(key, r.run, r.backend) for key, r in keyed if r.device}
        for _, result in keyed:
            if result.device:
                devices_used[result.run, result.backend].add(result.device)
        labels = self.devices | self._pooled(keyed)
        groups: dict[tuple[str, str | None], list[tuple[str, Result]]] = defaultdict(list)
        for key, result in keyed:
            device, used = result.device, devices_used[result.run, result.backend]
            # A case that was refused before any device was chosen is a gap in its backend's column.
            if device is None and len(used) == 1 and (key, result.run, result.backend) not in taken:
                (device,) = used
            label = None if device is None else labels[device]
            groups[result.backend, label].append((key, result))
        order = _backend_order(self.report, (backend for backend, _ in groups))
        found = [s for group, rows in groups.items() for s in self._by_run(*group, rows)]
        return sorted(found, key=lambda series: order[series.backend])

    def _pooled(self, keyed: list[tuple[str, Result]]) -> dict[str, str]:
        """One label for devices of the same model that each ran part of a run, as under Ray."""
        pools: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for key, result in keyed:
            if result.device in self.report.devices:
                pools[result.run, self.report.devices[result.device].name][key].add(result.device)
        labels = {}
        for (_, model), by_case in pools.items():
            pool = set().union(*by_case.values())
            if len(pool) > 1 and all(len(devices) == 1 for devices in by_case.values()):
                labels.update(dict.fromkeys(pool, f"{model} ({len(pool)} devices)"))
        return labels

    def _by_run(
        self, backend: str, label: str | None, rows: list[tuple[str, Result]]
    ) -> list[Series]:
        if len(by_case := dict(rows)) == len(rows):
            return [Series(backend, label, None, by_case)]
        found: dict[str, Series] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for key, result in rows:
            seen[key, result.run] += 1
            repeat = seen[key, result.run]
            run = self.runs[result.run] + (f", repeat {repeat}" if repeat > 1 else "")
            found.setdefault(run, Series(backend, label, run)).results[key] = result
        return list(found.values())


def _backend_order(report: Report, backends: Iterable[str]) -> dict[str, int]:
    """The position of each backend, in the order that the user gave them."""
    lists = (run.settings.get("backends") for run in report.runs.values())
    typed = [str(name) for names in lists if isinstance(names, list) for name in names]
    present = dict.fromkeys(backends)
    if not present.keys() <= set(typed):  # With labels or variants, use the rows' order.
        typed = list(present)
    return {name: index for index, name in enumerate(dict.fromkeys(typed))}


def baselines(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(result.speedup.baseline for result in results if result.speedup))
