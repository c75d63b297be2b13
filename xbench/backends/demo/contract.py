"""A demo's flags, and the JSON lines that it answers with."""

import json
import math
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from xbench.ops.base import Op
from xbench.schema.case import Case
from xbench.schema.errors import Failed, Unsupported, Wrong, explain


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
    emulated: bool = False


class Answer(Line):
    samples_us: list[PositiveFloat]
    method: str
    device: str
    wall_us: PositiveFloat | None = None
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
    """Raises what the line itself reports, or Failed where it departs from the contract."""
    if "error" in found:
        raise (Unsupported if found.get("unsupported") else Failed)(str(found["error"]))
    if found.get("wrong"):
        raise Wrong(str(found["wrong"]))
    try:
        return kind.model_validate(found)
    except ValidationError as error:
        raise Failed(f"its JSON line departs from the demo contract: {explain(error)}") from None


def folded(op: Op, case: Case) -> dict[str, int | str]:
    """Any shape as batch × seq × hidden, and which of the last two is reduced."""
    if int(case.params.get("axis", -1)) % len(case.shape) == len(case.shape) - 1:
        *batch, seq, hidden = (1, *case.shape)
        return {"batch": math.prod(batch), "seq": seq, "hidden": hidden, "reduce": "hidden"}
    outer, width, inner = op.fold(case)
    return {"batch": outer, "seq": width, "hidden": inner, "reduce": "seq"}


def case_flags(op: Op, case: Case) -> list[str]:
    values = {"op": op.name, **folded(op, case), "dtype": case.dtype, **op.changed(case)}
    values.pop("axis", None)
    if values["reduce"] == "hidden":
        del values["reduce"]
    flags = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", str(value)]
    return flags
