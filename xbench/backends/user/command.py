"""Building a program's command for a case, and rejecting cases that it would not really run."""

import math
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from xbench import snapshot
from xbench.backends.base import Job
from xbench.backends.native import features
from xbench.backends.native.contract import fold_of, folded
from xbench.errors import Unavailable, Unsupported
from xbench.ops.backward.op import forward_of
from xbench.ops.interface import Operation
from xbench.ops.rowwise.op import Op
from xbench.ops.traced.op import TracedOp
from xbench.processes import Program
from xbench.protocol.plan import Settings
from xbench.schema.case import Param
from xbench.schema.config import PLACEHOLDER, ProgramConfig

SIZES = ("shape", "batch", "seq", "hidden", "rows", "cols", "num_tokens", "elements")
WORKER_PLACEHOLDERS = ("device", "threads", "seed", "cache")
PLACEHOLDERS = (
    *("op", "dtype", *SIZES, "reduce", "warmup", "iters", "inputs", "outputs", "json"),
    *WORKER_PLACEHOLDERS,
)
# Each set is enough to tell a program how much work a case is.
_WHOLE_SHAPES = (
    {"shape"},
    {"elements"},
    {"batch", "seq", "hidden"},
    *({count, width} for count in ("rows", "num_tokens") for width in ("cols", "hidden")),
)
# The defaults of the demo contract.
_WARMUP, _ITERS = 5, 20


def fill(text: str, values: Mapping[str, object], quote: Callable[[str], str] = str) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        value = values[found[2]]
        return quote(str(int(value) if isinstance(value, bool) else value))

    return PLACEHOLDER.sub(replace, text)


def program_of(table: ProgramConfig, values: Mapping[str, object]) -> Program:
    environment = {name: fill(value, values) for name, value in table.env.items()}
    if table.reads == "gbench":
        # The library takes its flags' defaults from the environment.
        environment.setdefault("BENCHMARK_FORMAT", "json")
    command = tuple(fill(word, values) for word in table.command)
    return Program(command, Path(table.folder), {**os.environ, **environment})


def require_program(table: ProgramConfig) -> None:
    folder, name = Path(table.folder), table.command[0]
    if not folder.is_dir():
        raise Unavailable(f"Its working folder {folder} does not exist: make it, or fix `folder`.")
    for word in table.command:
        # From here on, the run keeps these files as they are now.
        snapshot.command_word(word, folder)
    if PLACEHOLDER.search(name):
        return
    if "/" in name and not (folder / name).is_file():
        raise Unavailable(f"There is no program {folder / name}: build it, or fix `command`.")
    if "/" not in name and shutil.which(name, path=table.env.get("PATH")) is None:
        fix = f"write ./{name}" if (folder / name).is_file() else "install it, or give its path"
        raise Unavailable(f"There is no program {name} on PATH: {fix}.")


def case_values(table: ProgramConfig, job: Job) -> dict[str, object]:
    """The value of each placeholder except file paths. Unsupported if the op lacks one."""
    case, settings, sizes = job.case, job.context.settings, folded(job)
    outer, width, inner = fold_of(job)
    warmups = (table.warmup, settings.warmup, _WARMUP)
    values: dict[str, object] = {
        **case.params,
        **sizes,
        **worker_values(job.context.devices.index(job.device.record.vendor), settings),
        "op": case.op,
        "dtype": case.dtype,
        "shape": "x".join(map(str, case.shape)),
        "rows": outer * inner,
        "cols": width,
        "num_tokens": math.prod(case.shape[:-1]),
        "elements": case.elements,
        "warmup": next(count for count in warmups if count is not None),
        "iters": table.iters or settings.iters or _ITERS,
    }
    if isinstance(op := job.forward.op, TracedOp):
        values |= {name: case.params[name] for name in op.sizes if name in SIZES}
    for name in table.placeholders:
        if name not in values and name not in PLACEHOLDERS:
            raise Unsupported(f"Its command takes {{{name}}}, which {case.op} does not have.")
    return values


def worker_values(device_index: int, settings: Settings) -> dict[str, object]:
    """The placeholders that are the same for every case."""
    return {"device": device_index, **settings.model_dump(include={"threads", "seed", "cache"})}


def refuse_undeclared(table: ProgramConfig, job: Job) -> None:
    """Raise Unsupported for a case that the program's xbench.toml table rules out."""
    op, case = job.op, job.case
    if table.dtypes is not None and case.dtype not in table.dtypes:
        raise Unsupported(f"It has no dtype {case.dtype}, only {', '.join(table.dtypes)}.")
    if table.shapes is not None and "x".join(map(str, case.shape)) not in table.shapes:
        raise Unsupported(f"Its `shapes` lists only {', '.join(table.shapes[:8])}.")
    for name, declared in table.params.items():
        if name in case.params and not any(op.has_value(case, name, value) for value in declared):
            listed = ", ".join(map(_as_toml, declared))
            raise Unsupported(f"It runs only {name} = {listed}, not {_as_toml(case.params[name])}.")


def refuse_unpassed(table: ProgramConfig, job: Job) -> None:
    """Raise Unsupported if a setting is not passed, as it would then time another case."""
    op, case, passed = job.op, job.case, table.placeholders
    if job.is_backward and table.ops is None and "op" not in passed:
        raise Unsupported(
            f'Nothing says that it runs a backward: pass {{op}}, or declare ops = ["{op.name}"].'
        )
    if table.dtypes is None and "dtype" not in passed:
        raise Unsupported(
            'Nothing says which dtype it runs: pass {dtype}, or declare dtypes = ["float32"].'
        )
    for name, value in op.changed(case).items():
        if name not in (*passed, *table.params) and not (name == "axis" and "reduce" in passed):
            raise Unsupported(
                f"Its command does not pass {name} = {_as_toml(value)}: pass {{{name}}}, or "
                f"declare params = {{ {name} = {_as_toml(value)} }}."
            )
    # An older program may take an op or a quant that it does not know for its default.
    if job.is_backward and op.name not in (table.ops or ()):
        raise Unsupported(
            f'Nothing says that it runs a backward pass: declare ops = ["{op.name}"].'
        )
    if {"quant_static", "quant_group"} & set(features.needed(job)) and "quant" not in table.params:
        quant = f"quant = {_as_toml(case.params['quant'])}"
        raise Unsupported(f"Nothing says that it knows {quant}: declare params = {{ {quant} }}.")
    # {axis} counts the case's own axes, but the folded sizes put the reduced one second.
    misleads = isinstance(op, Op) and "axis" in op.changed(case) and job.fold != case.shape
    if misleads and {"axis", "seq"} <= passed.keys():
        raise Unsupported("This shape is folded, so {axis} would mislead it: pass {reduce}.")


def unpassed_warnings(table: ProgramConfig, op: Operation) -> list[str]:
    passed = table.placeholders.keys()
    warnings = []
    if table.ops is None and "op" not in passed:
        warnings.append("Nothing says that it runs this op. Pass {op}, or declare `ops`.")
    if isinstance(op := forward_of(op), TracedOp):
        if sizes := [f"{{{name}}}" for name in op.sizes if name not in (*passed, *table.params)]:
            warnings.append(
                f"Its command does not pass {', '.join(sizes)}, so it may have run other sizes. "
                "Pass them, or declare them in `params`."
            )
    elif table.shapes is None and not any(names <= passed for names in _WHOLE_SHAPES):
        warnings.append(
            "Its command does not pass the whole shape, so it may have run another. Pass {batch}, "
            "{seq} and {hidden}, or declare `shapes`."
        )
    return warnings


def _as_toml(value: Param) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value).lower()
