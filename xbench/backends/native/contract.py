"""A demo's flags, and the JSON lines that it answers with."""

import json
import math
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from xbench.backends.base import Job
from xbench.errors import Failed, Unsupported, Wrong, explain
from xbench.ops.rowwise.op import Fold, Op, reduced_axis
from xbench.processes import ProgramRun, describe_exit, with_output
from xbench.schema.case import as_flags

# No real launch is outside these limits, and far outside them a bandwidth is not finite.
_SHORTEST_US, _LONGEST_US = 1e-9, 1e12


def possible_time(time_us: float) -> float:
    if not _SHORTEST_US <= time_us <= _LONGEST_US:
        raise ValueError(f"{time_us:g} µs is not a time: it must be finite and above zero")
    return time_us


TimeUs = Annotated[float, AfterValidator(possible_time)]


class Line(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, strict=True)


class Description(Line):
    ops: list[str]
    dtypes: list[str]
    device: str | None
    reason: str | None = None
    vendor: str | None = None
    build: dict[str, Any] | str = {}
    flags: list[str] = []
    features: list[str] = []
    emulated: bool = False


class Answer(Line):
    samples_us: list[TimeUs]
    method: str
    device: str
    wall_us: TimeUs | None = None
    overlapped_us: TimeUs | None = None
    launches: int | None = None
    warnings: list[str] = []


Parsed = TypeVar("Parsed", bound=Line)


def json_object(line: str) -> dict[str, Any] | None:
    if not line.lstrip().startswith("{"):
        return None
    try:
        found: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return found


def parse(found: dict[str, Any], kind: type[Parsed]) -> Parsed:
    """Raises what the line itself reports, or Failed where it violates the contract."""
    if "error" in found:
        raise (Unsupported if found.get("unsupported") else Failed)(str(found["error"]))
    if found.get("wrong"):
        raise Wrong(str(found["wrong"]))
    try:
        return kind.model_validate(found)
    except ValidationError as error:
        line = "--describe" if kind is Description else "JSON line"
        reason = f"its {line} violates the demo contract: {explain(error, most=5)}"
        raise Failed(with_output(reason, json.dumps(found))) from None


def last_object(output: str) -> dict[str, Any] | None:
    lines = map(json_object, reversed(output.split("\n")))
    return next((found for found in lines if found is not None), None)


def read_line(run: ProgramRun, kind: type[Parsed]) -> Parsed:
    """Parse the JSON line of a demo that was run without --serve."""
    found = last_object(run.output)
    asked = " for --describe" if kind is Description else ""
    if run.status != 0 and not {"error", "wrong"} & set(found or {}):
        raise run.failure(f"the demo {describe_exit(run.status)}{asked}")
    if found is None:
        problem = "printed no JSON line"
        if last_object(run.errors) is not None:
            problem = "printed its JSON line on standard error, not standard output"
        elif json_object(run.output) is not None:
            problem = "spread its JSON over several lines, not one"
        elif run.output.lstrip().startswith("{"):
            problem = "printed a line that is not valid JSON"
        raise run.failure(f"it violates the demo contract: it {problem}{asked}")
    return parse(found, kind)


def fold_of(job: Job) -> Fold:
    """An op that does not work on rows has those of its first input."""
    shape = job.case.shape
    return job.fold if isinstance(job.op, Op) else Fold(math.prod(shape[:-1]), shape[-1], 1)


def folded(job: Job) -> dict[str, int | str]:
    """Any shape as batch × seq × hidden, and which of the last two is reduced."""
    shape, (outer, width, inner) = job.case.shape, fold_of(job)
    if not isinstance(job.op, Op) or reduced_axis(job.case) == len(shape) - 1:
        *batch, seq, hidden = (1, *shape)
        return {"batch": math.prod(batch), "seq": seq, "hidden": hidden, "reduce": "hidden"}
    return {"batch": outer, "seq": width, "hidden": inner, "reduce": "seq"}


def case_flags(job: Job) -> list[str]:
    case = job.case
    if not isinstance(job.op, Op):
        return as_flags({"op": case.op, "dtype": case.dtype, **case.params})
    values = {"op": case.op, **folded(job), "dtype": case.dtype, **job.op.changed(case)}
    values.pop("axis", None)
    if values["reduce"] == "hidden":
        del values["reduce"]
    return as_flags(values)
