"""What the parts share: running the real command, and saying whether a target is met."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import xbench
from xbench.protocol.events import CaseFinished, Event
from xbench.protocol.plan import Entry, Settings
from xbench.runner.planning import make_plan
from xbench.runner.run import Runner
from xbench.schema.case import Case
from xbench.schema.report import Report
from xbench.schema.result import Result, Timing

ROOT = Path(__file__).parents[1]
_PLAIN = {
    "quant": "none",
    "quant_dtype": "int8",
    "weight_offset": 0,
    "weight_dtype": "same",
    "row_stride": 0,
}


def command(*args: object) -> list[str]:
    return [sys.executable, "-m", "xbench", *map(str, args)]


def environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path}


def timing(result: Result) -> Timing:
    if result.timing is None:
        raise SystemExit(f"{result.backend} on {result.case} is {result.status}: {result.reason}")
    return result.timing


def by_case(report: Report) -> dict[Case, dict[str, Result]]:
    cases: defaultdict[Case, dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        cases[result.case][result.backend] = result
    return dict(cases)


def name_of(case: Case) -> str:
    forms = (k if v is True else f"{k}={v}" for k, v in case.params.items() if _is_form(k, v))
    return " ".join([str(case), *forms])


def _is_form(name: str, value: object) -> bool:
    return name == "axis" or value is True or value != _PLAIN.get(name, value)


class Bench:
    def __init__(self, save: Path | None, options: Mapping[str, Any] | None = None) -> None:
        self.missed, self.options = 0, options or {}
        self._temporary = tempfile.TemporaryDirectory(prefix="xbench-benchmarks-")
        self.scratch = Path(self._temporary.name)
        self.folder = save or self.scratch
        self.folder.mkdir(parents=True, exist_ok=True)
        self._software: dict[str, dict[str, str]] = {}

    def compare(self, name: str, *args: object) -> Report:
        path = self.folder / f"{name}.json"
        path.unlink(missing_ok=True)
        done = subprocess.run(
            command("compare", *args, "--output", path),
            env=environment(),
            capture_output=True,
            text=True,
        )
        if not path.exists():
            raise SystemExit(done.stderr)
        return self.saw(xbench.load(path))

    def checkout(self, name: str) -> Path | None:
        """Another project's files, which only the user can supply."""
        if (path := self.options.get(name.replace("-", "_"))) is None:
            self.note(f"not run: give --{name} PATH")
        return path

    def saw(self, report: Report) -> Report:
        for device in report.devices.values():
            versions = {k: v for k, v in device.software.items() if len(v) < 24}
            self._software.setdefault(device.name, {}).update(versions)
        return report

    def hardware(self) -> str:
        seen, self._software = self._software, {}
        described = (
            f"{name}: {', '.join(f'{k} {v}' for k, v in versions.items())}"
            for name, versions in seen.items()
        )
        return "; ".join(described) or "this machine"

    def note(self, text: str) -> None:
        print(f"        {text}", flush=True)

    def target(self, met: bool, text: str) -> None:
        self.missed += not met
        print(f"{'met' if met else 'MISSED':7} {text}", flush=True)


def seconds_each(
    bench: Bench,
    cases: Sequence[Case],
    backends: Sequence[str],
    after_case: Callable[[], None] = lambda: None,
) -> list[float]:
    """For each case and backend but the first case, which pays for start-up and compiling."""
    plan = make_plan(cases, [Entry(label=name, spec=name) for name in backends], Settings())
    ends = []

    def listen(event: Event) -> None:
        if isinstance(event, CaseFinished):
            ends.append(time.monotonic())
            after_case()

    report = Runner(plan).run(lambda cases: nullcontext(listen))
    if bad := [row for row in bench.saw(report).results if row.status != "ok"]:
        raise SystemExit(f"{bad[0].backend} on {bad[0].case} is {bad[0].status}: {bad[0].reason}")
    return [(end - start) / len(backends) for start, end in itertools.pairwise(ends)]
