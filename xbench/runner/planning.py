"""From what the user typed to a Plan, refusing mistakes before any work starts."""

import math
import re
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from xbench.backends.registry import backend_of, find_backend
from xbench.cases.sweep import combinations
from xbench.errors import UsageError, require_utf8, unknown
from xbench.protocol.plan import MAX_ENTRIES, Entry, Fuzzing, Plan, Settings, file_of
from xbench.runner.solutions import with_problems
from xbench.schema.case import Case, Param
from xbench.schema.config import ProgramConfig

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
    """Split at commas, except for those inside the path of a file that exists."""
    pieces, items = text.split(","), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if _is_file(",".join(pieces[:n]))), 1)
        items.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return [item for item in items if item]


def _is_file(item: str) -> bool:
    label, _, labelled = item.partition("=")
    for spec in (item,) if "," in label else (item, labelled):
        with suppress(OSError, ValueError):
            path = file_of(spec.strip())
            # What follows a file's colon is one function's name.
            if path is not None and path.is_file() and "," not in spec.removeprefix(str(path)):
                return True
    return False


def parse_entry(item: str, programs: Mapping[str, ProgramConfig]) -> Entry:
    labelled = _LABELLED.fullmatch(item)
    if labelled is None or (_is_file(item) and not _is_file(labelled[2])):
        return Entry(label=item, spec=item, external=programs.get(item))
    spec = labelled[2].strip()
    return Entry(label=labelled[1].strip(), spec=spec, external=programs.get(spec))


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
    expanded = []
    for entry, tune in zip(entries, tunable, strict=True):
        for variant in variants if tune else [{}]:
            suffix = " ".join(f"{name}={value}" for name, value in variant.items())
            label = f"{entry.label}[{suffix}]" if variant else entry.label
            expanded.append(entry.model_copy(update={"label": label, "variant": variant}))
    return expanded


def make_entries(
    items: Sequence[str],
    values: Mapping[str, Sequence[Param]],
    programs: Mapping[str, ProgramConfig],
) -> list[Entry]:
    entries = [parse_entry(item, programs) for item in items]
    return with_variants(entries, [backend_of(e, programs).tunable for e in entries], values)


def make_plan(
    cases: Sequence[Case],
    entries: Sequence[Entry],
    settings: Settings,
    op_files: Sequence[str] = (),
    programs: Mapping[str, ProgramConfig] | None = None,
    fuzzing: Fuzzing | None = None,
    from_folder: bool = False,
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
    )
    plan = with_problems(plan, from_folder)
    require_utf8(plan.model_dump(exclude={"cases"}))
    return plan
