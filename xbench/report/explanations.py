"""What `--explain` found: a table of steps for each row, and a sentence."""

from xbench.report import figures
from xbench.report.blocks import GAP, Block, Notes, Table, Title
from xbench.report.grid import Grid
from xbench.schema.result import Explanation, Step

_MOST_STEPS = 12
_LONGEST_NAME = 60


def blocks(grid: Grid) -> list[Block]:
    found: list[Block] = []
    for key, case in grid.cases.items():
        for series in grid.series:
            if (row := series.results.get(key)) is None or (own := row.explanation) is None:
                continue
            where = f"{grid.labels.full(case)}, " * (len(grid.cases) > 1)
            found.append(Title(series.name, f"{where}one call under the profiler"))
            found += [table(own.steps)] if own.steps else []
            found.append(Notes(sentences(own)))
    return found


def sentences(found: Explanation) -> list[str]:
    return [*_facts(found), *filter(None, [found.summary])]


def table(steps: list[Step]) -> Table:
    longest = sorted(steps, key=lambda step: -step.time_us)[:_MOST_STEPS]
    shown = [step for step in steps if step in longest]

    def sizes(axes: list[int] | None) -> str | None:
        return "×".join(map(str, axes)).removesuffix("×1").removesuffix("×1") if axes else None

    columns: dict[str, list[object]] = {
        "operator" if shown[0].kind == "operator" else "kernel": [_short(s.name) for s in shown],
        "calls": [step.count for step in shown],
        "time (µs)": [figures.number(step.time_us) for step in shown],
        "grid": [sizes(step.grid) for step in shown],
        "block": [sizes(step.block) for step in shown],
        "registers": [step.registers for step in shown],
        "shared (B)": [step.shared_bytes for step in shown],
        "local (B)": [step.local_bytes or None for step in shown],
    }
    used = {k: v for k, v in columns.items() if any(cell is not None for cell in v)}
    rows = [[GAP if c is None else str(c) for c in row] for row in zip(*used.values(), strict=True)]
    return Table([(header,) for header in used], rows, labels=1)


def _short(name: str) -> str:
    name = (
        name.removeprefix("void ")
        .replace("at::native::", "")
        .replace("(anonymous namespace)::", "")
    )
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _facts(found: Explanation) -> list[str]:
    facts = [] if found.steps else ["It runs nothing that PyTorch's profiler sees."]
    if (more := len(found.steps) - _MOST_STEPS) > 0:
        facts.append(f"{more} shorter steps are in --format json.")
    facts.append(f"Peak extra memory: {figures.number(found.peak_extra_bytes / 1e6)} MB.")
    if found.host_waits:
        facts.append(f"Waits for the device: {found.host_waits}.")
    if found.first_call_s is not None:
        facts.append(f"First call: {figures.number(found.first_call_s * 1e3, 2)} ms.")
    return [" ".join(facts)]
