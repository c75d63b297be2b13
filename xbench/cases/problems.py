"""The cases of a Definition's Workloads, and of a folder of problems."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from natsort import natsorted

from xbench.cases.sweep import distinct, sweep
from xbench.dtypes import parse_dtype
from xbench.errors import UsageError, listed, unknown, warn
from xbench.ops.interface import Operation
from xbench.ops.problems.broken import BrokenProblem
from xbench.ops.problems.definition import WORKLOAD, DefinitionOp
from xbench.ops.registry import find_op, name_for, register
from xbench.ops.traced.op import TracedOp
from xbench.protocol.problem_formats import SavedInput, Workload
from xbench.schema.case import Case
from xbench.text_files import parse_json, read_text, validated

Choices = Mapping[str, Sequence[object]]
MOST_FILES = 100_000
_NAME_LETTERS = 8
# By pattern, so that a file with a syntax error is still a problem, and gets its row.
_PYTHON_PROBLEM = re.compile(r"^(class Model\b|def make_inputs\b)", re.M)


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """At any depth, with 2 before 10."""
    found: list[Path] = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        found += [
            Path(root, n) for n in names if n.endswith(suffixes) and not n.startswith((".", "__"))
        ]
        if len(found) > MOST_FILES:
            raise UsageError(f"{folder} has over {MOST_FILES:,} files: name a folder inside it.")
    return natsorted(found, key=str)


def is_solution(path: Path, text: str) -> bool:
    return ('"entry_point"' if path.suffix == ".json" else "class ModelNew") in text


def definition_cases(
    op: DefinitionOp, given: Sequence[Path], dtypes: Sequence[object], params: Choices
) -> list[Case]:
    """A size or a parameter that is given replaces that of each Workload."""
    op.workloads = read_workloads(op, given)
    dtypes = dtypes or op.default_dtypes(hard=False)
    if not op.workloads:
        if assumed := [
            f"{k}={v}" for k, v in op.defaults().items() if k not in {*params, WORKLOAD}
        ]:
            warn(
                f"{op.source} has no workloads, so {listed(assumed)} is assumed. Give --workloads."
            )
        return sweep(op, [()], dtypes, params)
    found: dict[str, Case] = {}
    for name in map(str, params.get(WORKLOAD, op.workloads)):
        inputs = op.workload_of({WORKLOAD: name}).inputs.values()
        own = {key: [value] for key, value in op.params_of(name).items()}
        for case in sweep(op, [()], dtypes, {**own, **params, WORKLOAD: [name]}):
            merges = params and not any(isinstance(each, SavedInput) for each in inputs)
            found.setdefault(repr({**case.params, WORKLOAD: ""}) if merges else case.key, case)
    return list(found.values())


def _workload_files(op: DefinitionOp, given: Sequence[Path]) -> Iterator[Path]:
    """By default, where each of the two projects keeps them."""
    own = Path(op.source).absolute()
    names = (f"{op.definition.name}.jsonl", f"{own.stem}.jsonl")
    folders = [path for path in given if path.is_dir()]
    yield from (path for path in given if path not in folders)
    if not given:
        beside = (own.with_name("workload.jsonl"), own.with_suffix(".jsonl"))
        yield from filter(Path.is_file, beside[own.name != "definition.json" :])
        folders = [each.parent / "workloads" for each in own.parents if each.name == "definitions"]
    for folder in folders:
        yield from (path for path in files_in(folder, ".jsonl") if path.name in names)


def has_workloads(op: DefinitionOp, given: Sequence[Path]) -> bool:
    return bool(given) or any(_workload_files(op, given))


def read_workloads(op: DefinitionOp, given: Sequence[Path]) -> dict[str, Workload]:
    """Each is named by the start of its uuid, or if it has none by its number."""
    found: dict[str, Workload] = {}
    for path in _workload_files(op, given):
        others = 0
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if not line.strip():
                continue
            data = parse_json(line, where := f"{path}, line {number},")
            if isinstance(data, dict) and isinstance(data.get(WORKLOAD), dict):
                if data.get("definition", op.definition.name) != op.definition.name:
                    others += 1
                    continue
                data = {**data[WORKLOAD], "from_trace": True}
            workload = _checked(op, validated(data, Workload, where), path, where)
            name = workload.uuid or str(len(found) + 1)
            found[name if found.get(name, workload) == workload else f"{name}-{number}"] = workload
        if others:
            warn(f"{path}: {others} of its lines are for other definitions than {op.name}.")
    if given and not found:
        raise UsageError(f"{listed(given)} has no workload for {op.definition.name}.")
    short = {name[:_NAME_LETTERS]: workload for name, workload in found.items()}
    return short if len(short) == len(found) else found


def _checked(op: DefinitionOp, workload: Workload, path: Path, where: str) -> Workload:
    """With the full path of each file that it reads."""
    definition = op.definition
    for name in workload.inputs.keys() - definition.inputs.keys():
        raise UsageError(f"{where} {unknown('input', name, definition.inputs)}")
    if lacking := [k for k in op.sizes if k in definition.axes and k not in workload.axes]:
        raise UsageError(f"{where} gives no value for the axis {lacking[0]} of {op.name}.")
    roots = [*path.absolute().parents, Path.cwd(), Path(os.environ.get("FLASHINFER_TRACE_DIR", ""))]
    inputs = dict(workload.inputs)
    for name, each in inputs.items():
        if isinstance(each, SavedInput):
            files = (os.path.normpath(root.absolute() / each.path) for root in roots)
            file = next(filter(os.path.isfile, files), each.path)
            inputs[name] = each.model_copy(update={"path": file})
    return workload.model_copy(update={"inputs": inputs})


def folder_cases(
    folder: Path, workloads: Sequence[Path], dtypes: Sequence[object], params: Choices
) -> list[Case]:
    """Each problem takes those of the sizes that it has. One that does not load is one case."""
    dtypes, cases, used = [parse_dtype(each) for each in dtypes], [], set[str]()
    kept: dict[str, tuple[Operation, str]] = {}
    for path in _problem_files(folder):
        try:
            if not isinstance(op := find_op(str(path)), TracedOp):
                raise UsageError(f"{path} defines an xbench.Op, which has no sizes of its own.")
            used.update(own := {k: v for k, v in params.items() if k in op.defaults()})
            found = _cases_of(op, workloads, dtypes, own)
        except UsageError as error:
            stem = path.parent.absolute().name if path.stem == "definition" else path.stem
            op = register(BrokenProblem(name_for(stem), str(error)), str(path))
            found = [op.case((), dtype, {}) for dtype in dtypes or ["float32"]]
        if (first := kept.setdefault(op.name, (op, str(path))))[1] != str(path):
            warn(f"{path} is left out, as {first[1]} is named {op.name} too. Run it by itself.")
            register(*first)
        else:
            cases += found
    for name in params.keys() - used:
        text = f"no problem in {folder} has a size or parameter {name}."
        if not any(isinstance(op, BrokenProblem) for op, _ in kept.values()):
            raise UsageError(text)
        warn(f"{text} Some do not load, and their rows say why.")
    if not cases:
        raise UsageError(f"none of the problems in {folder} has the dtype {listed(dtypes)}.")
    return distinct(cases)


def _cases_of(
    op: TracedOp, workloads: Sequence[Path], dtypes: Sequence[object], params: Choices
) -> list[Case]:
    if not isinstance(op, DefinitionOp):
        return sweep(op, [()], dtypes or op.default_dtypes(hard=False), params)
    if dtypes and (own := op.default_dtypes(hard=False)[0]) not in dtypes:
        warn(f"{op.source} is left out, as it states its dtypes, and is {own}.")
        return []
    return definition_cases(op, workloads, (), params)


def _problem_files(folder: Path) -> list[Path]:
    found, passed_over = [], []
    for path in files_in(folder, ".py", ".json"):
        try:
            text = read_text(path)
        except UsageError:
            text = ""
        if is_solution(path, text):
            continue
        if '"axes"' in text if path.suffix == ".json" else _PYTHON_PROBLEM.search(text):
            found.append(path)
        # SOL-ExecBench keeps copies of the sources beside each Definition.
        elif not path.with_name("definition.json").exists():
            passed_over.append(path)
    if not found:
        raise UsageError(
            f"{folder} has no problem: no Python file with a class Model, and no Definition."
        )
    if passed_over:
        warn(f"these files are not problems, and are left out: {listed(passed_over)}.")
    return found
