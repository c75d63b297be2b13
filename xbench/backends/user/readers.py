"""Reading one time from a program's output. Raises Unreadable, or Unsupported for a skip."""

import json
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from xbench.backends.native.contract import possible_time
from xbench.errors import Unsupported, explain
from xbench.schema.config import MAX_ITERS, MICROSECONDS
from xbench.schema.result import Cache

Document = TypeVar("Document", bound=BaseModel)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MAX_DOCUMENTS = 100
_NUMBER = re.compile(r"[0-9]+(?:[.^][0-9]+)?")


class Unreadable(Exception):
    """The output holds no time. The message says why."""


@dataclass(frozen=True)
class Reading:
    time_us: float
    method: str
    cache: Cache | None = None
    device: str | None = None
    """The name that the program gave its device."""
    warnings: list[str] = field(default_factory=list)


def _time_us(value: str | float, unit: str) -> float:
    if unit not in MICROSECONDS:
        raise Unreadable(f"it gave the unknown unit {unit[:40]!r}: use ns, us, µs, ms or s")
    try:
        number = float(value)
    except ValueError:
        raise Unreadable(f"it gave the time {str(value)[:40]!r}, which is no number") from None
    try:
        return possible_time(number * MICROSECONDS[unit])
    except ValueError as error:
        raise Unreadable(f"its time of {error}") from None


def read_pattern(streams: Sequence[str], pattern: str, unit: str | None, iters: int) -> Reading:
    """From the first stream that matches."""
    for stream in streams:
        text = _COLOUR.sub("", stream).replace("\r\n", "\n")
        if matches := list(re.finditer(pattern, text, re.MULTILINE)):
            break
    else:
        raise Unreadable(f"it printed no match for the pattern '{pattern}'")
    times_us = [_time_us(_whole_number(found), unit or found["unit"] or "") for found in matches]
    warnings = []
    if len(matches) not in (1, iters):
        warnings.append(
            f"Its pattern matched {len(matches)} times in a run, and the median was taken. "
            "Narrow the pattern if they are not all this kernel's."
        )
    return Reading(statistics.median(times_us), "regex", warnings=warnings)


def _whole_number(found: re.Match[str]) -> str:
    """A pattern such as `[0-9.]+` would read 1.5e-3 as 3, or 1,234 as 1, and −2 as 2."""
    if found["time"] is None:
        return ""
    before, after = found.string[: found.start("time")][-8:], found.string[found.end("time") :][:8]
    lead = re.search(r"(?:[0-9][0-9.,]*(?:[eE][-+]?)?|(?<![\w-])-|\.)\Z", before)
    rest = re.match(r"(?:[0-9]|[.,][0-9]|[eE][-+]?[0-9])[0-9.]*", after)
    # A comma that the pattern itself spells out separates fields.
    if "," in found.re.pattern:
        lead, rest = (None if m is None or "," in m[0] else m for m in (lead, rest))
    if lead is not None and lead[0] == "-":
        return f"-{found['time']}"
    if (lead is not None and not lead[0].endswith(".")) or rest is not None:
        whole = f"{lead[0] if lead else ''}{found['time']}{rest[0] if rest else ''}"
        raise Unreadable(
            f"its pattern matched only {found['time'][:40]!r} of the number {whole[:60]!r}: "
            r"use (?P<time>\S+)"
        )
    return found["time"]


class _Run(BaseModel):
    name: str
    run_name: str | None = None
    run_type: str = "iteration"
    aggregate_name: str | None = None
    real_time: float | None = None
    time_unit: str = "ns"
    threads: int = 1
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


class _Context(BaseModel):
    library_version: str = ""
    """Absent before 1.8.4."""


class _GoogleBenchmark(BaseModel):
    context: _Context = _Context()
    benchmarks: list[_Run]


def read_gbench(text: str, wanted: str | None) -> Reading:
    document = _document(text, _GoogleBenchmark, "Google Benchmark", "--benchmark_out={json}")
    by_name: dict[str, list[_Run]] = {}
    for run in document.benchmarks:
        if run.aggregate_name not in ("BigO", "RMS"):
            by_name.setdefault(run.run_name or run.name, []).append(run)
    runs = by_name[_only(_matching({name: [name] for name in by_name}, wanted))]
    for run in runs:
        if run.error_occurred:
            raise Unreadable(f"{run.name} reported an error: {run.error_message}")
        if run.skipped:
            raise Unsupported(f"It skipped {run.name}: {run.skip_message}")
    choices: list[Callable[[_Run], bool]] = [
        lambda run: run.run_type == "iteration",
        lambda run: run.aggregate_name == "median",
        lambda run: run.aggregate_name == "mean",
    ]
    for choice in choices:
        if chosen := [run for run in runs if choice(run) and run.real_time is not None]:
            times_us = [_time_us(run.real_time or 0.0, run.time_unit) for run in chosen]
            warnings = _thread_warnings(chosen[0].threads, document.context.library_version)
            return Reading(statistics.median(times_us), "gbench", warnings=warnings)
    raise Unreadable(f"{runs[0].name} has no real_time")


def _thread_warnings(threads: int, version: str) -> list[str]:
    if threads <= 1 or [int(part) for part in re.findall(r"[0-9]{1,9}", version)[:2]] >= [1, 9]:
        return []
    return [
        f"It ran {threads} threads, and Google Benchmark before 1.9 divides the time by their "
        f"number: one iteration took {threads} times as long as this. Remove ->Threads(), or "
        "upgrade the library."
    ]


class _Value(BaseModel):
    name: str
    value: str | float


class _Summary(BaseModel):
    tag: str
    data: list[_Value] | None = None


class _State(BaseModel):
    name: str
    device: int | None = None
    axis_values: list[_Value] | None = None
    summaries: list[_Summary] | None = None
    is_skipped: bool = False
    skip_reason: str = ""

    @property
    def name_with_values(self) -> str:
        """Its own name writes a power of two as 2^6, and rounds a float."""
        device = [] if self.device is None else [f"Device={self.device}"]
        return " ".join([*device, *(f"{a.name}={a.value}" for a in self.axis_values or [])])


class _Benchmark(BaseModel):
    name: str
    states: list[_State] | None = None


class _Device(BaseModel):
    id: int
    name: str


class _Nvbench(BaseModel):
    devices: list[_Device] | None = None
    benchmarks: list[_Benchmark]


# Seconds, in order of preference. Its cold runs flush the cache, and its batches do not.
_NVBENCH_TAGS: Mapping[str, Cache | None] = {
    "nv/cold/time/gpu/mean": "cold",
    "nv/batch/time/gpu/mean": "hot",
    "nv/cpu_only/time/cpu/mean": None,
}


def read_nvbench(text: str, wanted: str | None, cache: Cache, device_index: int) -> Reading:
    document = _document(text, _Nvbench, "nvbench", '"--json", "{json}"')
    states, spellings = {}, {}
    for benchmark in document.benchmarks:
        for state in benchmark.states or []:
            name = f"{benchmark.name} {state.name}".strip()
            states[name] = state
            spellings[name] = [name, f"{benchmark.name} {state.name_with_values}".strip()]
    names = _matching(spellings, wanted)
    # By default it runs each state on every GPU.
    name = _only([name for name in names if states[name].device in (None, device_index)] or names)
    state = states[name]
    if state.is_skipped and state.skip_reason.startswith("Unexpected error"):
        raise Unreadable(f"{name} failed: {state.skip_reason}")
    if state.is_skipped:
        raise Unsupported(f"It skipped {name}: {state.skip_reason}")
    seconds = {
        summary.tag: value.value
        for summary in state.summaries or []
        for value in summary.data or []
        if value.name == "value"
    }
    device = next((each.name for each in document.devices or [] if each.id == state.device), None)
    warnings = []
    if len(document.devices or []) > 1 and state.device not in (None, device_index):
        warnings.append(
            f"It ran on GPU {state.device}, and this row is for GPU {device_index}. "
            'Add "--devices", "{device}" to its command.'
        )
    for tag in sorted(_NVBENCH_TAGS, key=lambda tag: _NVBENCH_TAGS[tag] != cache):
        if tag in seconds:
            time_us = _time_us(seconds[tag], "s")
            return Reading(time_us, "nvbench", _NVBENCH_TAGS[tag], device, warnings)
    raise Unreadable(f"{name} has none of the summaries {', '.join(_NVBENCH_TAGS)}")


def _document(text: str, kind: type[Document], tool: str, flags: str) -> Document:
    """The JSON may be surrounded by other output."""
    starts = re.finditer(r"^\ufeff?(\{)", text, re.MULTILINE)
    for _, start in zip(range(_MAX_DOCUMENTS), starts, strict=False):
        try:
            found: dict[str, Any] = json.JSONDecoder().raw_decode(text, start.start(1))[0]
        except (ValueError, RecursionError):
            continue
        if "benchmarks" in found:
            try:
                return kind.model_validate(found)
            except ValidationError as error:
                raise Unreadable(f"its JSON is not {tool}'s: {explain(error)}") from None
    raise Unreadable(f"it gave no whole JSON document of {tool}'s: add {flags} to its command")


def _matching(spellings: Mapping[str, Sequence[str]], wanted: str | None) -> list[str]:
    """The benchmarks' names of which a spelling matches. A match of a whole spelling wins."""
    if not spellings:
        raise Unreadable("it ran no benchmark")
    if not wanted:
        return list(spellings)
    pattern = re.compile(wanted)

    def matches_part(text: str) -> bool:
        # A match may not start or end inside a number, or 1024 would pick 10240, and 2 pick 2^6.
        inside = {at for n in _NUMBER.finditer(text) for at in range(n.start() + 1, n.end())}
        return any(inside.isdisjoint(found.span()) for found in pattern.finditer(text))

    for matches in (pattern.fullmatch, matches_part):
        if names := [name for name, texts in spellings.items() if any(map(matches, texts))]:
            return names
    listed = "; ".join(list(spellings)[:8])
    raise Unsupported(f"None of its benchmarks matches '{wanted}'. It ran: {listed}.")


def _only(names: list[str]) -> str:
    if len(names) > 1:
        raise Unreadable(
            f"it ran {len(names)} benchmarks ({'; '.join(names[:8])}): pick one with the key "
            "`benchmark`"
        )
    return names[0]


_MIN_SPAN_S = 0.25
_GROWTH = 16
# The short run has iterations of its own, so that their warm-up cancels too.
_LONG_TO_SHORT = 8
_ATTEMPTS = 3
_MAX_NONLINEARITY = 0.2
# A case takes about this many spans, and they must fit in --timeout.
_SPANS = 40

NOT_LINEAR = (
    "Its wall time is not a straight line in {iters}, so the slope may not be one iteration's. "
    "Quiet the machine, or have it print its own time."
)


class Slope:
    """The time of one iteration, as the slope of wall time over iterations: start-up cancels."""

    def __init__(self, run: Callable[[int], float], timeout_s: float, max_iters: int | None):
        """`run` gives the seconds that a process took for that many iterations."""
        self._run, self._timeout_s, self._limit = run, timeout_s, max_iters or MAX_ITERS
        self._counts: tuple[int, int] | None = None
        self._short_first = True
        self._warnings: list[str] = []

    def calibrate(self) -> None:
        """Find counts whose runs differ by about a start-up, as its jitter grows with it."""
        # The first run may read the program from a disk.
        start_s = min(self._run(1), self._run(1))
        span_s = max(min(start_s, self._timeout_s / _SPANS), _MIN_SPAN_S)
        iters, extra_s = 1, 0.0
        while extra_s < span_s and iters < self._limit:
            growth = 1.3 * span_s / extra_s if extra_s > span_s / _GROWTH else _GROWTH
            iters = min(max(round(iters * min(growth, _GROWTH)), iters + 1), self._limit)
            extra_s = self._run(iters) - start_s
            if extra_s >= span_s:
                # Run again, so that one slow start-up is not mistaken for work.
                extra_s = min(extra_s, self._run(iters) - start_s)
        if iters == 1 or extra_s < span_s / (_GROWTH if self._limit < MAX_ITERS else 2):
            raise Unreadable(
                f"its wall time does not grow with {{iters}}: 1 took {start_s:.3g} s, and "
                f"{iters:,} took {start_s + extra_s:.3g} s"
            )
        self._counts = max(iters // _LONG_TO_SHORT, 1), iters
        middle = (1 + iters) // 2
        expected_s = start_s + extra_s * (middle - 1) / (iters - 1)
        if all(abs(self._run(middle) - expected_s) > _MAX_NONLINEARITY * extra_s for _ in range(2)):
            self._warnings.append(NOT_LINEAR)

    def sample(self) -> Reading:
        assert self._counts is not None
        short, long = self._counts
        for _ in range(_ATTEMPTS):
            order = (short, long) if self._short_first else (long, short)
            self._short_first = not self._short_first
            seconds = {iters: self._run(iters) for iters in order}
            if (slope_s := (seconds[long] - seconds[short]) / (long - short)) > 0:
                return Reading(slope_s * 1e6, "wall", warnings=self._warnings)
        raise Unreadable(
            f"its wall time does not grow with {{iters}}: {short:,} took {seconds[short]:.3g} s, "
            f"and {long:,} took {seconds[long]:.3g} s"
        )
