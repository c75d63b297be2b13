"""One HTML page that needs no network: its data, script, style and Plotly are all inside it."""

from collections import Counter, defaultdict
from importlib import resources
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from xbench.report import figures, labels, notes, problem_set, savings, summary
from xbench.report.grid import Grid, baselines
from xbench.schema.report import Report
from xbench.schema.result import FAILING, Result

_ASSETS = resources.files("xbench.report") / "assets"


def render(report: Report) -> str:
    grid = Grid(report)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["count"] = figures.count
    page = environment.from_string(_asset("page.html")).render(
        report=report,
        grid=grid,
        ops=list(dict.fromkeys(case.op for case in grid.cases.values())),
        how_timed=notes.how_timed(report.results),
        statuses=Counter(result.status for result in report.results),
        baselines=baselines(filter(figures.verdict, report.results)),
        summary=summary.speedups(grid),
        more=[*problem_set.blocks(grid), *savings.blocks(grid)],
        legend=notes.marks(grid),
        warnings=notes.warnings(grid),
        gaps=_gaps(grid),
        sensors=_sensors(report),
        data=_data(grid),
        style=_asset("page.css"),
        scripts=[get_plotlyjs(), *map(_asset, ("charts.js", "table.js", "page.js"))],
    )
    return page + "\n"


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _data(grid: Grid) -> dict[str, Any]:
    """Figures come with their text, so that the page rounds as the terminal does."""
    indices = {key: index for index, key in enumerate(grid.cases)}
    return {
        "cases": [
            {
                "label": grid.labels.full(case),
                "op": case.op,
                "shape": labels.shape(case),
                "dtype": case.dtype,
                "parameters": " ".join(grid.labels.shared(case) + grid.labels.own(case)),
            }
            for case in grid.cases.values()
        ],
        "series": [
            {"name": series.name, "backend": series.backend_and_run, "device": series.device or ""}
            for series in grid.series
        ],
        "rows": [
            {"case": index, "series": column, **_row(series.results[key])}
            for key, index in indices.items()
            for column, series in enumerate(grid.series)
            if key in series.results
        ],
    }


def _row(result: Result) -> dict[str, Any]:
    habits = result.check.habits if result.check else []
    remarks = [result.reason, *result.warnings, *(f"habit: {habit}" for habit in habits)]
    if result.implementation:
        remarks.append(f"implementation: {result.implementation}")
    row: dict[str, Any] = {"status": result.status}
    if timing := figures.ranked_timing(result):
        if wall_us := figures.slow_caller_us(result):
            remarks.append(f"wall time {figures.number(wall_us)} µs")
        if overlap := figures.overlap(result):
            remarks.append(f"uses dependent launch. {overlap}")
        if result.tflop_per_s:
            remarks.append(f"{figures.number(result.tflop_per_s)} TFLOP/s")
        if figures.limit_name([result]) != "copy" and result.roofline_limit:
            share = figures.share(result.roofline_share)
            remarks.append(f"{share} of the roofline, bound by {result.roofline_limit}")
        if (error := figures.over_torch(result)) is not None:
            remarks.append(f"{error:.2f}× the error of PyTorch's reference")
        row |= {
            "us": timing.median_us,
            "samples": timing.samples_us,
            "copyUs": timing.copy_us,
            "bytes": result.bytes,
            "gbPerS": result.gb_per_s,
            "share": result.ceiling_share,
            "ratio": result.speedup and result.speedup.ratio,
            "baseline": result.speedup and result.speedup.baseline,
            "verdict": figures.verdict(result),
            "text": {
                "us": figures.OWN_METHOD_MARK * (timing.method not in figures.METHODS)
                + " ± ".join(filter(None, figures.time_and_error(timing))),
                "gbPerS": figures.number(result.gb_per_s),
                "share": figures.share(result.ceiling_share),
                "ratio": figures.speedup(result),
            },
        }
    elif result.status == "ok":
        remarks.insert(0, "checked, not timed")
    return row | {"notes": "\n".join(filter(None, remarks))}


def _gaps(grid: Grid) -> list[tuple[tuple[str, str, str], list[str]]]:
    """The cases of each status, backend and reason, failures first."""
    found: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for series in grid.series:
        for result in series.results.values():
            if result.status != "ok":
                gap = result.status, series.name, result.reason or ""
                found[gap].append(grid.labels.full(result.case))
    return sorted(found.items(), key=lambda item: item[0][0] not in FAILING)


def _sensors(report: Report) -> dict[str | None, dict[str, str]]:
    """By device, the range of each sensor."""
    seen: dict[str | None, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in report.results:
        for name, value in result.sensors.items():
            seen[result.device][name].append(value)
    return {
        device: {name: figures.span(values) for name, values in readings.items()}
        for device, readings in seen.items()
    }
