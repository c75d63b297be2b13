"""From what the user typed to a Plan, refusing mistakes before any work starts."""

import glob
import math
import os
import re
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from natsort import natsorted
from pydantic import ValidationError

from xbench.backends.registry import backend_of, find_backend
from xbench.cases.selection import Selection
from xbench.cases.sweep import combinations
from xbench.errors import UsageError, require_utf8, unknown
from xbench.protocol.plan import MAX_ENTRIES, Entry, Fuzzing, Plan, Settings
from xbench.protocol.spec import file_of, is_inside_call, parse_spec
from xbench.runner.solutions import with_problems
from xbench.schema.case import Case, Param
from xbench.schema.config import ProgramConfig
from xbench.user_code import own_module_file

_LABELLED = re.compile(r"([^=/]+)=(.+)", re.DOTALL)


def make_settings(values: Mapping[str, object]) -> Settings:
    """A setting whose value is None keeps its default."""
    require_utf8(dict(values))
    try:
        return Settings.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        what = "use cpu, cuda, cuda:N, npu or npu:N" if name == "device" else problem["msg"].lower()
        raise UsageError(f"--{name.replace('_', '-')} {problem['input']}: {what}.") from None


def split_backends(text: str) -> list[str]:
    """Split at commas, except for those inside a call, or the path of a file that exists."""
    pieces, items = text.split(","), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if _is_file(",".join(pieces[:n]))), 1)
        while count < len(pieces) and is_inside_call(",".join(pieces[:count]).strip()):
            count += 1
        items.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return [item for item in items if item]


def _is_file(item: str) -> bool:
    label, _, labelled = item.partition("=")
    for spec in (item,) if "," in label else (item, labelled):
        with suppress(OSError, ValueError):
            path = file_of(spec.strip())
            # What follows a file's colon is one function's name.
            rest = spec.strip().removeprefix(parse_spec(spec.strip()).file or "")
            if path is not None and path.is_file() and "," not in rest:
                return True
    return False


def parse_entry(item: str, programs: Mapping[str, ProgramConfig]) -> Entry:
    labelled = _LABELLED.fullmatch(item)
    if (
        labelled is None
        or is_inside_call(labelled[1])
        or (_is_file(item) and not _is_file(labelled[2]))
    ):
        return entry_of(item, item, programs)
    return entry_of(labelled[1].strip(), labelled[2].strip(), programs)


def entry_of(label: str, spec: str, programs: Mapping[str, ProgramConfig]) -> Entry:
    """A module that the user can edit becomes its file, which is then watched and sent to hosts."""
    if spec in programs:
        return Entry(label=label, spec=spec, external=programs[spec])
    parts = parse_spec(spec)
    is_operator = parts.module == "torch" and spec.startswith("torch.ops.")
    module = spec.split(".")[2] if is_operator else parts.module
    if module is not None and (file := own_module_file(module)) is not None:
        return Entry(label=label, spec=f"{file}:{parts.attribute}{parts.call or ''}", module=module)
    return Entry(label=label, spec=spec)


def expanded(entry: Entry) -> list[Entry]:
    """A row for each file that a pattern names."""
    pattern = None if entry.external else parse_spec(entry.spec).file
    if pattern is None or glob.escape(pattern) == pattern or os.path.lexists(pattern):
        return [entry]
    if not (files := natsorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207
        raise UsageError(f"no file matches {pattern}.")
    specs = [file + entry.spec.removeprefix(pattern) for file in files]
    if entry.label == entry.spec:
        return [Entry(label=spec, spec=spec) for spec in specs]
    return [Entry(label=f"{entry.label} {f}", spec=s) for f, s in zip(files, specs, strict=True)]


def parse_variants(assignments: Iterable[str]) -> dict[str, list[Param]]:
    """`BLOCK=512,1024` as a name and its values."""
    values: dict[str, list[Param]] = {}
    for assignment in assignments:
        name, _, listed = (part.strip() for part in assignment.partition("="))
        texts = [text.strip() for text in listed.split(",")]
        if not name.isidentifier() or not all(texts):
            raise UsageError(f"--set {assignment}: write a name and its values, as BLOCK=512,1024.")
        values.setdefault(name, []).extend(_literal(text) for text in dict.fromkeys(texts))
    return values


def _literal(text: str) -> Param:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def with_variants(
    entries: Sequence[Entry], tunable: Sequence[bool], values: Mapping[str, Sequence[Param]]
) -> list[Entry]:
    """One row for each combination of values, for each of the user's own kernels."""
    if not values:
        return list(entries)
    if not any(tunable):
        raise UsageError("--set needs a function or a source file among --backends.")
    if (count := math.prod(map(len, values.values()))) > MAX_ENTRIES:
        raise UsageError(f"--set gives {count} variants: the limit is {MAX_ENTRIES}.")
    variants = combinations(values)
    rows = []
    for entry, tune in zip(entries, tunable, strict=True):
        for variant in variants if tune else [{}]:
            suffix = " ".join(f"{name}={value}" for name, value in variant.items())
            label = f"{entry.label}[{suffix}]" if variant else entry.label
            rows.append(entry.model_copy(update={"label": label, "variant": variant}))
    return rows


def make_entries(
    items: Sequence[str],
    values: Mapping[str, Sequence[Param]],
    programs: Mapping[str, ProgramConfig],
) -> list[Entry]:
    entries = [each for item in items for each in expanded(parse_entry(item, programs))]
    return with_variants(entries, [backend_of(e, programs).tunable for e in entries], values)


def make_fuzzing(
    selection: Selection, configs: Sequence[Path], folder: object, layouts: str | None
) -> Fuzzing:
    if layouts not in (None, "all", "dense"):
        raise unknown("layouts", str(layouts), ("all", "dense"))
    repeated: list[tuple[str, object]] = [("--config", path) for path in configs]
    repeated += [("--workloads", path) for path in selection.workloads]
    repeated += [("--layouts", layouts)] * (layouts == "dense")
    return Fuzzing(
        folder=str(folder or "xbench-failures"),
        flags=[str(word) for pair in repeated for word in pair],
        views=layouts != "dense",
        varied=selection.varied,
        own_shapes=selection.names_sizes,
    )


def make_plan(
    cases: Sequence[Case],
    entries: Sequence[Entry],
    settings: Settings,
    op_files: Sequence[str] = (),
    programs: Mapping[str, ProgramConfig] | None = None,
    fuzzing: Fuzzing | None = None,
    selection: Selection | None = None,
) -> Plan:
    programs = {} if entries or programs is None else programs
    labels = [entry.label for entry in entries]
    if len(labels) > MAX_ENTRIES:
        raise UsageError(f"{len(labels)} backends are too many: the limit is {MAX_ENTRIES}.")
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise UsageError(f"two rows are named {twice!r}: label one, as in again={twice}.")
    if settings.baseline is not None:
        if labels and settings.baseline not in labels:
            raise unknown("baseline", settings.baseline, labels)
        if not labels and settings.baseline not in programs:
            find_backend(settings.baseline, programs)
    run = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
    plan = Plan(
        run=run,
        cases=list(cases),
        entries=list(entries),
        configured=[parse_entry(name, programs) for name in programs],
        settings=settings,
        op_files=list(op_files),
        fuzzing=fuzzing,
        counts=selection.counts if selection else {},
    )
    plan = with_problems(plan, selection is not None and selection.folder is not None)
    require_utf8(plan.model_dump(exclude={"cases"}))
    return plan
