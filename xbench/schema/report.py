"""The saved form of one or more runs."""

from typing import Literal

from pydantic import JsonValue

from xbench.schema.case import Defaults, Record
from xbench.schema.result import LeftOut, Result

SCHEMA_VERSION = 1


class Device(Record):
    """A chip in a machine."""

    name: str
    vendor: str
    """`nvidia`, `amd`, `ascend` or `cpu`."""
    host: str
    software: dict[str, str] = {}
    """Versions of Python, PyTorch, the driver and the backends' libraries, and their builds."""
    cache_bytes: int | None = None
    """The last-level cache that a cold rotation was sized for."""
    threads: int | None = None
    """On a CPU, the threads that every backend was given."""
    peak_tflop_per_s: dict[str, float] = {}
    """By precision, the best matrix product that was measured on it."""


class Run(Record):
    """One invocation of xbench."""

    xbench_version: str
    created: str
    """ISO 8601, in UTC."""
    settings: dict[str, JsonValue] = {}
    complete: bool
    """False when it was interrupted: its rows are valid, but some are missing."""
    git_commit: str | None = None
    """The commit of the working folder, with `-dirty` if tracked files had changed."""
    defaults: Defaults = {}
    """By op, its parameters' defaults. With them, rows saved before a parameter existed pair up."""
    left_out: list[LeftOut] = []


class Report(Record):
    """Results, with the runs and devices that they refer to."""

    schema_version: Literal[1] = 1
    runs: dict[str, Run] = {}
    devices: dict[str, Device] = {}
    results: list[Result] = []


def defaults_of(*reports: Report) -> Defaults:
    found: Defaults = {}
    for run in (run for report in reports for run in report.runs.values()):
        for op, values in run.defaults.items():
            found.setdefault(op, {}).update(values)
    return found
