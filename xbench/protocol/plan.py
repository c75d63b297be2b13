"""What the runner asks a worker to do."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from xbench.dtypes import Precision
from xbench.protocol.problem_formats import Workload
from xbench.protocol.spec import parse_spec
from xbench.schema.case import Case, Param
from xbench.schema.config import ProgramConfig
from xbench.schema.result import Cache, Status

MAX_CASES = 20_000
MAX_ENTRIES = 256
MAX_ROUNDS = 10_000
MAX_THREADS = 1024
LOADING_S = 60.0
"""Importing a large library is slow, so a short --timeout applies to it only with --watch."""
MODEL_CLASS = "ModelNew"
"""What a KernelBench solution defines."""
NOT_RUN = "It was not run, after it crashed or hung on an earlier case."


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
    precision: Precision = "float32"
    profile: bool = False
    explain: bool = False
    inputs: str | dict[str, str] | None = None
    """A file's path; or for several, each path by the name that its cases have."""
    arch: str | None = None
    run_mode: Literal["npu", "sim"] = "npu"
    timed: bool = True
    """False to check only."""

    def inputs_of(self, case: Case) -> str | None:
        """The path of the file that holds this case's inputs."""
        return (
            self.inputs.get(str(case.inputs_name)) if isinstance(self.inputs, dict) else self.inputs
        )


class Entry(Frozen):
    """A backend as the user asked for it."""

    label: str
    """The row's name."""
    spec: str
    """A backend's name, `FILE.py:FUNCTION`, a source file, or a demo's path."""
    module: str | None = None
    """The name under which Python imports the file of `spec`, running its packages first."""
    variant: dict[str, Param] = {}
    """One value for each name of `--set`."""
    external: ProgramConfig | None = None
    """The table of xbench.toml that `spec` names."""

    @property
    def typed(self) -> str:
        """What to type for it."""
        file = parse_spec(self.spec).file or ""
        return self.module + self.spec.removeprefix(file) if self.module else self.spec


class Outcome(Frozen):
    """Why a backend has no timing."""

    status: Status
    reason: str
    device: str | None = None


class Fuzzing(Frozen):
    """What `xbench check` adds to each case: hard values, and a small case for a failure."""

    folder: str
    """Where the runner saves the inputs of a failure."""
    flags: list[str] = []
    """The flags that a reproducer's command needs and that are not elsewhere in the Plan."""
    varied: list[str] = []
    """Parameters that the user did not set. Each is varied only for a backend that takes it."""
    own_shapes: bool = False
    """The user chose the shapes, so even the large ones get every hard value."""
    views: bool = True
    """False for `--layouts dense`."""


class Problem(Frozen):
    """An op of a run that has problems of the public sets. Each is loaded in its turn."""

    file: str | None = None
    workloads: dict[str, Workload] = {}
    """By the value of its cases' parameter `workload`."""
    solutions: dict[str, str] = {}
    """By the label of a row that is a folder, the file that solves this problem."""
    error: str | None = None
    """Why it does not load."""

    def spec_of(self, label: str) -> str:
        """The class is named, so that a file which lacks it is one failed row."""
        file = self.solutions[label]
        return f"{file}:{MODEL_CLASS}" if file.endswith(".py") else file


class Plan(Frozen):
    run: str
    cases: list[Case]
    """Empty to find out which backends can run, building nothing."""
    entries: list[Entry]
    """Empty for all the backends that can run on the worker's machine."""
    configured: list[Entry] = []
    """With no `entries`, the programs of xbench.toml, which run with those backends."""
    fuzzing: Fuzzing | None = None
    settings: Settings = Field(default_factory=Settings)
    op_files: list[str] = []
    """Users' files that define ops which the cases name."""
    problems: dict[str, Problem] = {}
    """By name, every op of the cases, in place of `op_files`; or none."""
    problem_set: bool = False
    """The problems came from a folder, so an error in one costs only its own rows."""
    paired: list[str] = []
    """The labels of the rows that run another file for each problem."""
    not_run: dict[str, str] = {}
    """By the key of a case, why its op stopped an earlier worker."""
    counts: dict[str, int] = {}
    """By the key of a case, how often a captured run called it."""
    import_path: list[str] = []
    """The caller's sys.path, where the user's code needs it."""
    objects: dict[str, int] = {}
    """By label, the identity of a kernel that a test gave as an object. If it passes, it keeps its
    process for a later Plan with that object. A file may have to be loaded again, for any cause."""
    host: str | None = None
    """What the report calls the worker's machine; by default its own name."""
    excluded: dict[str, Outcome] = {}
    """By label, backends to leave out of every case, as they crashed an earlier worker."""
    crashed: dict[str, Outcome] = {}
    """By label, backends to leave out of the first case, in which they crashed a worker."""
