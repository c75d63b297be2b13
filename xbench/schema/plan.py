"""What a worker is asked to do."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from xbench.schema.case import Case, Param
from xbench.schema.external import External
from xbench.schema.result import Cache, Status

MAX_CASES = 20_000
MAX_ROUNDS = 10_000
MAX_THREADS = 1024


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Settings(Frozen):
    """How to check and time. Each field is the flag of the same name."""

    baseline: str | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|(cuda|npu)(:[0-9]{1,3})?)$")] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    warmup: Annotated[int, Field(ge=0, le=MAX_ROUNDS)] | None = None
    iters: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    max_time: PositiveFloat = 2.0
    timeout: Annotated[float, Field(gt=0, le=10**6)] = 300.0
    cache: Cache = "cold"
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    tolerance: PositiveFloat = 1.0
    profile: bool = False
    inputs: str | None = None
    arch: str | None = None
    run_mode: Literal["npu", "sim"] = "npu"
    timed: bool = True
    """False to check only."""


class Entry(Frozen):
    """A backend as the user asked for it."""

    label: str
    """The row's name."""
    spec: str
    """A backend's name, `FILE.py:FUNCTION`, a source file, or a demo's path."""
    variant: dict[str, Param] = {}
    """One value for each name of `--set`."""
    external: External | None = None
    """The table of xbench.toml that `spec` names."""


class Outcome(Frozen):
    """Why a backend has no timing."""

    status: Status
    reason: str
    device: str | None = None


class Hunt(Frozen):
    """What `xbench check` adds to each case: hard values, and a small case for a failure."""

    folder: str
    """Where the inputs of a failure are saved."""
    varied: list[str] = []
    """Parameters that the user left open. Only a backend that takes one meets its other values."""
    own_shapes: bool = False
    """The user chose the shapes, so none is spared the hard values for its size."""


class Plan(Frozen):
    run: str
    cases: list[Case]
    """Empty to find out which backends can run, building nothing."""
    entries: list[Entry]
    """Empty for all the backends that can run on the worker's machine."""
    configured: list[Entry] = []
    """With no `entries`, the programs of xbench.toml, which join those backends."""
    hunt: Hunt | None = None
    settings: Settings = Field(default_factory=Settings)
    op_files: list[str] = []
    """Users' files that define ops which the cases name."""
    host: str | None = None
    """What the report calls the worker's machine; by default its own name."""
    lost: dict[str, Outcome] = {}
    """By label, backends that took an earlier worker down while loading: left out of every case."""
    lost_in_first_case: dict[str, Outcome] = {}
    """By label, backends that took an earlier worker down in the first case: left out of it."""
