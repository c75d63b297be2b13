"""Google Benchmark's JSON, for its compare.py and the dashboards that read it."""

import json
import math
import statistics
from collections.abc import Iterator
from typing import Any

from xbench.report import figures, labels
from xbench.report.grid import Grid
from xbench.schema.report import Report
from xbench.schema.result import Result, Timing


def render(report: Report) -> str:
    """A round is a repetition. Rows with no time to compare are listed in the context instead."""
    grid = Grid(report)
    benchmarks: list[dict[str, Any]] = []
    left_out = []
    for family, series in enumerate(grid.series):
        for instance, result in enumerate(series.results.values()):
            name = _name(series.name, result)
            if timing := figures.ranked_timing(result):
                place = {"family_index": family, "per_family_instance_index": instance}
                benchmarks += (entry | place for entry in _entries(name, result, timing))
            else:
                left_out.append({"name": name, "status": result.status, "reason": result.reason})
    context = {
        "date": max((run.created for run in report.runs.values()), default=""),
        "host_name": ", ".join(dict.fromkeys(device.host for device in report.devices.values())),
        "executable": "xbench",
        "json_schema_version": 1,
        "xbench_devices": ", ".join(grid.devices.values()),
        "xbench_not_timed": left_out,
    }
    # One entry a line: an indent would take Python's slow encoder.
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in benchmarks)
    return f'{{"context": {json.dumps(context)},\n "benchmarks": [\n{lines}\n]}}\n'


def _name(backend: str, result: Result) -> str:
    """With every stated parameter, so that a case has the same name in any file."""
    case = result.case
    params = [f"{name}:{value}" for name, value in sorted(case.stated.items())]
    params += [f"inputs:{case.inputs_name}"] if case.inputs_name else []
    return "/".join([backend, case.op, labels.shape(case).replace("×", "x"), case.dtype, *params])


def _entries(name: str, result: Result, timing: Timing) -> Iterator[dict[str, Any]]:
    samples = timing.samples_us or [timing.median_us]
    doubts = {
        "unchecked": result.status != "ok",
        "above the ceiling": figures.above_ceiling(result),
    }
    label = ", ".join(doubt for doubt, holds in doubts.items() if holds)

    def entry(time_us: float, has_rate: bool = True, **fields: object) -> dict[str, Any]:
        rate = has_rate and result.bytes is not None and time_us > 0
        return {
            "name": name,
            "run_name": name,
            "repetitions": len(samples),
            "threads": 1,
            **fields,
            "real_time": time_us,
            "cpu_time": time_us,  # compare.py needs both.
            "time_unit": "us",
            **({"bytes_per_second": (result.bytes or 0) / time_us * 1e6} if rate else {}),
            **({"FLOPS": result.flops / time_us * 1e6} if rate and result.flops else {}),
            **({"label": label} if label else {}),
        }

    for index, sample in enumerate(samples):
        yield entry(
            sample, run_type="iteration", repetition_index=index, iterations=timing.launches or 1
        )
    if len(samples) < 2:
        return
    mean = statistics.fmean(samples)
    deviation = math.dist(samples, [mean] * len(samples)) / math.sqrt(len(samples) - 1)
    for kind, time_us in (("mean", mean), ("median", timing.median_us), ("stddev", deviation)):
        yield entry(
            time_us,
            has_rate=kind != "stddev",
            name=f"{name}_{kind}",
            run_type="aggregate",
            aggregate_name=kind,
            aggregate_unit="time",
            iterations=len(samples),
        )
