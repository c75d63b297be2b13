"""One row of a Report: what one backend did on one case."""

import re
from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat

from xbench.schema.case import Case, Record

Status = Literal["ok", "wrong", "unchecked", "unsupported", "unavailable", "failed", "timeout"]
FAILING: tuple[Status, ...] = ("wrong", "failed", "timeout")
Cache = Literal["cold", "hot"]
Verdict = Literal["faster", "slower", "same", "noisy"]
# How some warnings begin. Saved reports are searched for these words, so they cannot change.
CPUS_IN_USE = "Other processes were using the CPUs."
DEVICE_IN_USE = "Another process was using the device."
ONLY_PYTORCH = "It launched only PyTorch's own kernels."
ABOVE_CEILING = "It is above the ceiling"
ABOVE_ROOFLINE = "It is above the roofline"
CEILING_MARGIN = 1.1
"""How many times as fast as the copy a row may be before it is above the ceiling."""


class Timing(Record):
    """The time of one launch."""

    median_us: PositiveFloat
    ci_low_us: float
    ci_high_us: float
    """With `ci_low_us`, an interval for the median from the order statistics of the rounds."""
    confidence: float | None = None
    """How often such an interval covers the truth: 0.95 or more, given six rounds."""
    wall_us: float | None = None
    """What a caller's loop sees per call, launch overhead included."""
    samples_us: list[float]
    """One figure a round."""
    copy_us: float | None = None
    """The median of a tuned copy of as many bytes, in the same rounds."""
    empty_us: float | None = None
    """The median of an empty launch, in the same rounds."""
    method: str
    """`graph`, `gate`, `events` or `clock`; anything else is a program's own method."""
    cache: Cache | None
    """Null for a program whose handling of the cache is not known."""
    launches: int | None = None
    """Launches in one sample."""
    overlapped_us: float | None = None
    """For a kernel that uses programmatic dependent launch, the median when each launch may start
    before the previous one ends. In `median_us`, and so in every comparison, none may."""


class Speedup(Record):
    """The baseline's time over this row's, from the ratios of paired rounds."""

    baseline: str
    ratio: float
    ci_low: float
    ci_high: float
    verdict: Verdict | None = None
    """`faster` or `slower` when the interval excludes 1 and the rows are over 1% apart."""


class OutputError(Record):
    """How far one output is from the float64 reference."""

    worst_share: float | None = None
    """The largest error as a share of that element's bound; null when it is not finite."""
    bias_share: float | None = None
    """The net error away from zero as a share of what is allowed; negative is towards zero."""
    over_torch: float | None = None
    """For an op from a PyTorch reference: the root-mean-square error, each element's relative to
    its bound, as a multiple of the reference's own. Null where only the reference's is zero."""
    widened: float | None = None
    """The factor on the bound, where the reference as PyTorch runs it is outside it too."""


class LayoutCheck(Record):
    """How a kernel did on the layouts of one kind."""

    status: Status
    """`unsupported` if it refused any, and `unavailable` if xbench could not make one. Neither is
    a failure."""
    reason: str | None = None


class Check(Record):
    """What the outputs were checked on, and how close they came."""

    inputs_digest: str | None = None
    """Equal for equal input bytes, on any device and host."""
    outputs: dict[str, OutputError] = {}
    habits: list[str] = []
    """Known habits of the backend's library that it was checked against."""
    layouts: dict[str, LayoutCheck] = {}
    """From `xbench check`, by kind: `offset`, `unmapped`, `row_stride` or `transposed`."""
    repeatable: bool | None = None
    """From `xbench check`: whether every call gave the same bits, random outputs aside."""
    batch_invariant: bool | None = None
    """From `xbench check`: whether rows that were run alone gave the same bits as in the batch."""


class Step(Record):
    """What one call launches on a GPU, or on a CPU one of its operators."""

    name: str
    kind: Literal["kernel", "copy", "memset", "operator"]
    count: int
    """In one call."""
    time_us: float
    """Of all `count` together."""
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    """For each thread."""
    shared_bytes: int | None = None
    local_bytes: int | None = None
    """For each thread: spilled registers, and arrays that do not fit in registers."""


class Explanation(Record):
    """From `--explain`: one call under torch.profiler, outside the timed rounds."""

    steps: list[Step] = []
    host_waits: int = 0
    """How often the host waits for the device inside a call."""
    peak_extra_bytes: int = 0
    """The most that it takes from PyTorch's allocator at once, beside its outputs."""
    first_call_s: float | None = None
    """With any compiling that it does."""
    summary: str | None = None


class Allclose(Record):
    """The test that a problem set's own harness would apply. It decides no status."""

    harness: str
    atol: float
    rtol: float
    matched_share: float = 1.0
    """Of the elements, those that must be close."""
    passed: bool | None = None
    """On the problem's own inputs. Null if the backend gave no outputs of the right shapes."""


class Result(Record):
    """Identified by its run, case, backend and device. What was not measured is null."""

    run: str
    case: Case
    backend: str
    device: str | None = None
    status: Status
    reason: str | None = None
    """Why the status is not `ok`."""
    warnings: list[str] = []
    implementation: str | None = None
    """Which of its kernels ran, for a library that chooses between several."""
    timing: Timing | None = None
    bytes: NonNegativeInt | None = None
    """Each input read once and each output written once."""
    gb_per_s: float | None = None
    ceiling_share: float | None = None
    """The copy's time over this row's: 1.0 is the copy."""
    flops: NonNegativeInt | None = None
    """Those of the op's matrix products and convolutions, unless it states its own count."""
    tflop_per_s: float | None = None
    roofline_share: float | None = None
    """The least time that the device's memory and its matrix units allow, over this row's."""
    roofline_limit: Literal["memory", "compute"] | None = None
    """Which of the two gives that time."""
    speedup: Speedup | None = None
    check: Check | None = None
    count: NonNegativeInt | None = None
    """How often the model of a captured suite called this case."""
    allclose: Allclose | None = None
    explanation: Explanation | None = None
    sensors: dict[str, float] = {}
    """Clocks, temperature and power just after the rounds, where the device gives them."""

    @property
    def key(self) -> tuple[str, str, str, str | None]:
        return self.run, self.case.key, self.backend, self.device

    @property
    def fools_allclose(self) -> bool:
        return self.status == "wrong" and self.allclose is not None and bool(self.allclose.passed)

    @property
    def saw_other_work(self) -> bool:
        return any(text.startswith((CPUS_IN_USE, DEVICE_IN_USE)) for text in self.warnings)


class Reproducer(Record):
    """A small case that fails too. `xbench check` adds it to a failing row, as `repeat`."""

    case: Case
    reason: str
    inputs: str | None = None
    """A safetensors file for `--inputs`."""
    command: str | None = None
    after: list[Case] = []
    """It fails only in a process that has run these cases first."""
    suite: str | None = None
    """A file for `--suite` with those cases and this one, where `--shape` cannot list them."""
    fails_again: bool = True
    """False if it passed when it was run again. It then has no command."""

    @classmethod
    def of(cls, result: Result) -> "Reproducer | None":
        found = (result.model_extra or {}).get("repeat")
        return None if found is None else cls.model_validate(found)

    def attach(self, result: Result) -> None:
        assert result.model_extra is not None
        result.model_extra["repeat"] = self.model_dump(mode="json")


class LeftOut(Record):
    """A case that `xbench check` chose, and that a backend has no row for."""

    case: Case
    backend: str
    device: str | None = None
    reason: str

    @staticmethod
    def not_taken(flag: str) -> str:
        return f"Nothing says that it reads {flag}. Give {flag} to check it."


def symptom(reason: str) -> str:
    """A reason without its figures, so that one fault reads alike in every case."""
    # A kernel that ignores strides fails on every kind of row.
    reason = reason.partition(" (")[0] if reason.startswith("on a view") else reason
    return re.sub(
        r"\[[^]]*\]|b?float\d+|[-+]?\b(?:\d[\d.]*(?:e[-+]?\d+)?|nan|inf)\b", "#", reason[:400]
    )
