"""A Report as flat dicts, for a data frame or a spreadsheet."""

import csv
import io
import math
from typing import Any

from xbench.report.blocks import printable
from xbench.report.figures import above_ceiling, over_torch
from xbench.report.grid import Grid
from xbench.report.ranking import Ranks
from xbench.schema.report import Report
from xbench.schema.result import Result

_TIMING = ("median_us", "ci_low_us", "ci_high_us", "wall_us", "copy_us", "empty_us")
_SPEEDUP = {
    "baseline": "baseline",
    "speedup": "ratio",
    "speedup_ci_low": "ci_low",
    "speedup_ci_high": "ci_high",
    "verdict": "verdict",
}
_ROOFLINE = ("flops", "tflop_per_s", "roofline_share", "roofline_limit")
_SIZES = ("elements", "num_tokens", "hidden")
_CASE = ("op", "shape", "dtype")
_OUTCOME = (
    *("backend", "device", "vendor", "host", "status"),
    *_TIMING,
    *("rounds", "method", "cache", "bytes", "gb_per_s", "ceiling_share"),
    *_SPEEDUP,
    *("reason", "warnings", "habits", "run", "device_id", "overlapped_us"),
    *_ROOFLINE,
    "error_over_torch",
)
# A parameter keeps its key if it has one of these names, which are newer.
_ADDED = ("error_share", "count", *_SIZES, "best", "above_ceiling")


def columns(report: Report) -> list[str]:
    """The keys of every row: the case, a key for each parameter of any op, then the outcome."""
    names = sorted({name for result in report.results for name in result.case.params})
    inputs = ["inputs"] if any(result.case.inputs_name for result in report.results) else []
    return list(dict.fromkeys([*_CASE, *map(_parameter_key, names), *inputs, *_OUTCOME, *_ADDED]))


def rows(report: Report) -> list[dict[str, Any]]:
    """One dict per result, all with the same keys and scalar values. None means not measured."""
    blank = dict.fromkeys(columns(report))
    ranks = Ranks(Grid(report))
    places = ((series, key) for series in ranks.grid.series for key in series.results)
    best = {id(series.results[key]) for series, key in places if ranks.is_best(series, key)}
    return [blank | _flatten(report, result, id(result) in best) for result in report.results]


def _parameter_key(name: str) -> str:
    return f"params.{name}" if name in _CASE or name in _OUTCOME else name


def _flatten(report: Report, result: Result, best: bool) -> dict[str, Any]:
    case, errors = result.case, result.check.outputs.values() if result.check else ()
    row: dict[str, Any] = {
        "op": case.op,
        "shape": "x".join(map(str, case.shape)),
        "dtype": case.dtype,
        **{_parameter_key(name): value for name, value in case.params.items()},
        "backend": result.backend,
        "status": result.status,
        "bytes": result.bytes,
        "gb_per_s": result.gb_per_s,
        "ceiling_share": result.ceiling_share,
        "reason": result.reason,
        "warnings": "\n".join(result.warnings) or None,
        "habits": "\n".join(result.check.habits if result.check else ()) or None,
        "run": result.run,
        "device_id": result.device,
        **{name: getattr(result, name) for name in _ROOFLINE},
        "error_over_torch": over_torch(result),
    }
    error_share = max((e.worst_share for e in errors if e.worst_share is not None), default=None)
    sizes = case.elements, math.prod(case.shape[:-1]), case.shape[-1] if case.shape else None
    added = error_share, result.count, *sizes, best, above_ceiling(result)
    row = dict(zip(_ADDED, added, strict=True)) | row
    if case.inputs_name:
        row["inputs"] = case.inputs_name
    if device := report.devices.get(result.device or ""):
        row |= {"device": device.name, "vendor": device.vendor, "host": device.host}
    if timing := result.timing:
        row |= {name: getattr(timing, name) for name in (*_TIMING, "method", "cache")}
        row["overlapped_us"] = timing.overlapped_us
        row["rounds"] = len(timing.samples_us)
    if result.speedup:
        row |= {key: getattr(result.speedup, field) for key, field in _SPEEDUP.items()}
    return row


def render(report: Report) -> str:
    """CSV, with one line a result."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns(report)))
    writer.writerows(map(_cell, row.values()) for row in rows(report))
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = "\n".join(map(printable, value.split("\n")))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
