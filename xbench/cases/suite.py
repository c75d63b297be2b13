"""Suites: named sweeps as TOML data, ours and users' in one format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from xbench.cases.sweep import (
    Shape,
    default_dtypes,
    distinct,
    parse_shapes,
    parse_sizes,
    product,
    sizes_of,
    sweep,
)
from xbench.errors import UsageError, explain, unknown
from xbench.ops.backward.op import forward_of
from xbench.ops.interface import Operation
from xbench.ops.registry import all_ops, builtin_ops, find_op, is_op_file
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case, as_list
from xbench.text_files import read_toml

FORMAT_VERSION = 1
_FOLDER = Path(__file__).with_name("suites")


_OneOrMore = Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]


class _Sweep(BaseModel):
    model_config = ConfigDict(extra="forbid")

    op: str
    shapes: _OneOrMore = []
    sizes: Annotated[list[dict[str, Any]], BeforeValidator(as_list), Field(min_length=1)] = []
    dtypes: _OneOrMore = []
    params: dict[str, _OneOrMore] = {}
    count: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    inputs: str | None = None


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = FORMAT_VERSION
    description: str = ""
    sweeps: Annotated[list[_Sweep], BeforeValidator(as_list), Field(min_length=1)]


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    cases: list[Case]
    op_files: list[str]
    users_file: Path | None
    """None for a standard suite."""
    counts: Counter[str]
    """By the key of a case, how often a model calls it."""
    input_files: dict[str, str]
    """By the name that their cases have."""


def _standard_names() -> dict[str, bool]:
    """Whether `all` has each. It has not those named for an op, or `*-norms`, which came later."""
    names = sorted(path.stem for path in _FOLDER.glob("*.toml"))
    ours = builtin_ops()
    # A user's op of the same name has other sizes.
    names = [n for n in names if n not in ours or all_ops().get(n) is ours[n]]
    return {n: n not in ours and not n.endswith("-norms") for n in names}


def standard_suites() -> list[Suite]:
    return [load_suite(_FOLDER / f"{name}.toml") for name in _standard_names()]


def find_suites(text: str) -> list[Suite]:
    """A comma list of names and files, or `all`."""
    standard = _standard_names()
    suites = []
    for name in [text] if Path(text).is_file() else [part.strip() for part in text.split(",")]:
        if name == "all" or name in standard:
            names = [each for each in standard if standard[each]] if name == "all" else [name]
            suites += [load_suite(_FOLDER / f"{each}.toml") for each in names]
        elif name.endswith(".toml") or "/" in name or Path(name).is_file():
            suites.append(load_suite(Path(name)))
        else:
            raise unknown("suite", name, [*standard, "all"])
    return suites


def load_suite(path: Path) -> Suite:
    document = read_toml(path)
    if isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
        raise UsageError(f"{path} has version {version}, from a newer xbench. Upgrade to read it.")
    try:
        file = _File.model_validate(document)
    except ValidationError as error:
        raise UsageError(
            f"{path}: {explain(error)}. A suite has a description and [[sweeps]], "
            "each with op, shapes or sizes, dtypes and params."
        ) from None
    cases: list[Case] = []
    op_files, counts, input_files = [], Counter[str](), {}
    for number, part in enumerate(file.sweeps, 1):
        try:
            name = str(path.parent / part.op) if is_op_file(part.op) else part.op
            op_files += [name] if is_op_file(name) else []
            own = list(_cases(op := find_op(name), part))
            if part.inputs is not None:
                input_files[part.inputs] = str(path.parent / part.inputs)
                own = [_with_inputs(op, case, path.parent, part.inputs) for case in own]
            counts.update({case.key: part.count for case in own if part.count is not None})
            cases = distinct([*cases, *own])
        except UsageError as error:
            raise UsageError(f"{path}, sweep {number}: {error}") from None
    users_file = None if path.parent == _FOLDER else path
    return Suite(path.stem, file.description, cases, op_files, users_file, counts, input_files)


def _with_inputs(op: Operation, case: Case, folder: Path, name: str) -> Case:
    from xbench.cases.tensors import captured_cases

    (saved,) = captured_cases(op, folder / name, {k: [v] for k, v in case.params.items()})
    if saved != case:
        raise UsageError(f"{name} holds the inputs of {saved}, and not of {case}.")
    return case.model_copy(update={"inputs": name})


def _cases(op: Operation, part: _Sweep) -> Iterator[Case]:
    shapes = [shape for written in part.shapes for shape in _shapes(written)]
    if not isinstance(forward_of(op), TracedOp) and (part.sizes or not shapes):
        raise UsageError(f'{op.name} takes shapes and no sizes: write shapes = ["2x64x256"].')
    for written in part.sizes or [{}]:
        sizes = {name: sizes_of(values) for name, values in written.items()}
        yield from sweep(op, shapes or [()], part.dtypes or default_dtypes(op), part.params | sizes)


def _shapes(written: object) -> list[Shape]:
    """Text as for --shape, or a list with each axis's size or sizes."""
    if isinstance(written, str):
        return parse_shapes(written)
    if not isinstance(written, list):
        raise UsageError(
            f'{written!r} is not a shape: write "2x64x256" or [2, 64, 256] in the list.'
        )
    axes = (axis if isinstance(axis, list) else [axis] for axis in written)
    return product([[size for each in axis for size in parse_sizes(str(each))] for axis in axes])
