"""Pairing a Plan's problems with the files in its folders of solutions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xbench.backends.registry import SolutionFolder, backend_of
from xbench.cases.problems import files_in, is_solution
from xbench.errors import UsageError, listed, warn
from xbench.ops.problems.broken import BrokenProblem
from xbench.ops.problems.definition import DefinitionOp
from xbench.ops.registry import defining_file, find_op, forward_name, name_for
from xbench.protocol.plan import MAX_ENTRIES, Entry, Plan, Problem
from xbench.text_files import parse_json, read_text

# How KernelBench names the files that it generates.
_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel")
_DEFAULT_BACKENDS = ("torch", "torch_compile")


def with_problems(plan: Plan, from_folder: bool) -> Plan:
    """The same Plan, if it has no problem of the public sets and no folder."""
    # A problem's backward pass has the problem's own file and solutions.
    names = {name: forward_name(name) for name in dict.fromkeys(case.op for case in plan.cases)}
    ops = {name: find_op(name) for name in names.values()}
    folders = [
        e for e in plan.entries if e.spec[:1] != "<" and isinstance(backend_of(e), SolutionFolder)
    ]
    if not (from_folder or any(op.is_problem for op in ops.values())):
        if folders:
            raise UsageError(
                f"the backend {folders[0].spec} is a folder, which goes with a problem of "
                "KernelBench or a Definition. Name a file in it."
            )
        return plan
    if from_folder:
        # A Solution says which one of the problems it solves.
        folders += [e for e in plan.entries if e.spec.lower().endswith(".json")]
    entries, solutions = [], defaultdict[str, dict[str, str]](dict)
    paired = []
    for entry in plan.entries or [Entry(label=name, spec=name) for name in _DEFAULT_BACKENDS]:
        if entry not in folders:
            entries.append(entry)
            continue
        found = _pair(Path(entry.spec), list(ops), warns=from_folder)
        # A problem's second solution goes in a second row, and so on.
        for at in range(max(map(len, found.values()))):
            paired.append(label := f"{entry.label}#{at + 1}" if at else entry.label)
            entries.append(Entry(label=label, spec=entry.spec))
            for name in (name for name in found if at < len(found[name])):
                solutions[name][label] = str(found[name][at])
    if len(entries) > MAX_ENTRIES:
        raise UsageError(f"a problem has {len(entries)} solutions: the limit is {MAX_ENTRIES}.")
    problems = {
        own: Problem(
            file=defining_file(name),
            workloads=dict(op.workloads) if isinstance(op := ops[name], DefinitionOp) else {},
            solutions=solutions[name],
            error=op.error if isinstance(op, BrokenProblem) else None,
        )
        for own, name in names.items()
    }
    update = {"entries": entries, "configured": [], "op_files": [], "problems": problems}
    return plan.model_copy(update={**update, "problem_set": from_folder, "paired": paired})


def _pair(folder: Path, names: Sequence[str], warns: bool) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = defaultdict(list)
    own_files = {Path(defining_file(name) or "").resolve() for name in names}
    unpaired = []
    for path in files_in(folder, ".py", ".json") if folder.is_dir() else [folder]:
        if path.resolve() in own_files:
            continue
        text = ""
        with suppress(UsageError):
            text = read_text(path)
        if (name := _problem_of(path, text, names)) is not None:
            found[name].append(path)
        elif is_solution(path, text):
            unpaired.append(path)
    if not found:
        raise UsageError(
            f"no file in {folder} solves {listed(names, 3)}. Give a solution its problem's file "
            "name, or in JSON its `definition`."
        )
    for name, paths in found.items():
        levels = {it[1] for path in paths if (it := _GENERATED.fullmatch(path.stem))}
        if len(levels) > 1:
            warn(
                f"{name} gets the solutions of levels {listed(sorted(levels))}, as its own is not "
                "known. Keep it in a folder named for its level, such as level1."
            )
    if unpaired and warns:
        warn(f"these solutions match no problem, and are left out: {listed(unpaired)}.")
    return found


def _problem_of(path: Path, text: str, names: Sequence[str]) -> str | None:
    name = name_for(path.stem)
    if path.suffix == ".json":
        try:
            document = parse_json(text, path)
            name = name_for(document["definition"]) if "spec" in document else ""
        except (KeyError, TypeError):
            return None
        except UsageError as error:
            # If it still says what it solves, its row has the error.
            if (said := re.search(r'"definition"\s*:\s*"([^"]*)"', text)) is not None:
                name = name_for(said[1])
            elif name not in names:
                warn(f"{error} It is left out.")
    elif name not in names and (generated := _GENERATED.fullmatch(path.stem)):
        level, number = (int(each) for each in generated.groups())
        fitting = (each for each in names if each.startswith(f"{number}_"))
        name = next((each for each in fitting if _level_of(each) in (level, None)), "")
    return name if name in names else None


def _level_of(name: str) -> int | None:
    found = re.fullmatch(r"level_?(\d+)", Path(defining_file(name) or "").absolute().parent.name)
    return int(found[1]) if found else None
