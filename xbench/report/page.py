"""One HTML page that needs no network: its data, script, style and Plotly are all inside it."""

from collections import Counter, defaultdict
from importlib import resources
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from xbench.report import (
    environment,
    explanations,
    figures,
    labels,
    notes,
    problem_set,
    savings,
    summary,
)
from xbench.report.grid import Grid, baselines
from xbench.report.ranking import Ranks, samples_us
from xbench.schema.report import Report
from xbench.schema.result import FAILING, Explanation, Result
from xbench.stats import verdicts
from xbench.stats.changes import DRIFT_SHARE
from xbench.stats.intervals import CONFIDENCE

_ASSETS = resources.files("xbench.report") / "assets"
_SCRIPTS = (
    "elements.js",
    "ranking.js",
    "summary.js",
    "filters.js",
    "charts.js",
    "tables.js",
    "page.js",
)


def render(report: Report) -> str:
    grid = Grid(report)
    ranks = Ranks(grid)
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters["count"] = figures.count
    page = templates.from_string(_asset("page.html")).render(
        grid=grid,
        subject=", ".join(grid.ops) if len(grid.ops) < 6 else figures.count(len(grid.ops), "op"),
        how_timed=notes.how_timed(report.results),
        statuses=Counter(result.status for result in report.results),
        lead=summary.lead(ranks),
        more=[*problem_set.blocks(grid), *savings.blocks(grid)],
        legend=notes.marks(ranks),
        warnings=notes.warnings(grid),
        environment=environment.cards(grid),
        data=_data(grid),
        style=_asset("page.css"),
        scripts=[get_plotlyjs(), *map(_asset, _SCRIPTS)],
    )
    return page + "\n"


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _data(grid: Grid) -> dict[str, Any]:
    """Figures come with their text, so that the page rounds as the terminal does."""
    indices = {key: index for index, key in enumerate(grid.cases)}
    runs = {key: index for index, key in enumerate(grid.runs)}
    peaks: dict[str, dict[str, float]] = defaultdict(dict)
    for key, device in grid.report.devices.items():
        peaks[grid.devices[key]].update(device.peak_tflop_per_s)
    return {
        "rules": {
            "confidence": CONFIDENCE,
            "leastRatio": verdicts.LEAST_RATIO,
            "sameRatio": verdicts.SAME_RATIO,
            "widestTie": verdicts.WIDEST_TIE,
            "drift": DRIFT_SHARE,
            "failing": FAILING,
        },
        "isProblemSet": grid.is_problem_set,
        "baseline": next(iter(baselines(grid.report.results)), None),
        "peaks": list(peaks.items()),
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
            {
                "name": series.name,
                "backend": series.backend_and_run,
                "plain": series.backend,
                "short": series.shortened(series.backend_and_run),
                "shortName": series.shortened(series.name),
                "device": series.device or "",
            }
            for series in grid.series
        ],
        "rows": [
            {"case": index, "series": column, "run": runs[row.run], **_row(row)}
            for key, index in indices.items()
            for column, series in enumerate(grid.series)
            if (row := series.results.get(key))
        ],
    }


def _row(result: Result) -> dict[str, Any]:
    habits = result.check.habits if result.check else []
    remarks = [result.reason, *result.warnings, *(f"habit: {habit}" for habit in habits)]
    if result.implementation:
        remarks.append(f"implementation: {result.implementation}")
    errors = [each.worst_share for each in result.check.outputs.values()] if result.check else []
    over_torch = figures.over_torch(result)
    row: dict[str, Any] = {
        "status": result.status,
        "reason": result.reason,
        "error": max((1e300 if each is None else each for each in errors), default=None),
        "overTorch": over_torch,
        "explanation": result.explanation and _explanation(result.explanation),
    }
    text = {
        "error": figures.worst_error([result]) if errors else None,
        "overTorch": None if over_torch is None else f"{over_torch:.2f}×",
    }
    if timing := figures.ranked_timing(result):
        if wall_us := figures.slow_caller_us(result):
            remarks.append(f"wall time {figures.number(wall_us)} µs")
        if overlap := figures.overlap(result):
            remarks.append(f"uses dependent launch. {overlap}")
        if figures.limit_name([result]) != "copy" and result.roofline_limit:
            remarks.append(f"bound by {result.roofline_limit}")
        row |= {
            "us": timing.median_us,
            "samples": samples_us(result),
            "cache": timing.cache,
            "copyUs": timing.copy_us,
            "bytes": result.bytes,
            "flops": result.flops,
            "count": result.count,
            "gbPerS": result.gb_per_s,
            "tflopPerS": result.tflop_per_s,
            "share": figures.limit_share(result),
            "aboveCeiling": figures.above_ceiling(result) or None,
        }
        text |= {
            "us": figures.time_marks(result)
            + " ± ".join(filter(None, figures.time_and_error(timing))),
            "gbPerS": figures.number(result.gb_per_s),
            "tflopPerS": figures.number(result.tflop_per_s) if result.tflop_per_s else None,
            "share": figures.share(figures.limit_share(result)),
        }
    elif result.status == "ok":
        remarks.insert(0, "checked, not timed")
    return _known(row) | {"text": _known(text), "notes": "\n".join(filter(None, remarks))}


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _explanation(found: Explanation) -> dict[str, Any]:
    table = explanations.table(found.steps) if found.steps else None
    return {
        "steps": [[step.name, step.time_us] for step in found.steps],
        "headers": [header for (header,) in table.headers] if table else [],
        "cells": table.rows if table else [],
        "sentences": explanations.sentences(found),
    }
