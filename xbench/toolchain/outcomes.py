"""Building several targets, and saying what became of each."""

from dataclasses import dataclass
from typing import Literal

from tabulate import tabulate

from xbench.errors import Failed, Unavailable
from xbench.toolchain.build import build
from xbench.toolchain.cache import Progress
from xbench.toolchain.targets import archs_for, find_target, target_names


@dataclass(frozen=True)
class Outcome:
    target: str
    status: Literal["built", "skipped", "failed"]
    reason: str | None = None
    demo: str | None = None
    library: str | None = None


def build_targets(
    names: list[str] | None, arch: str | None, run_mode: str, progress: Progress
) -> list[Outcome]:
    """One outcome a target, all of them by default. A misspelt name stops it before any build."""
    names = list(dict.fromkeys(names or target_names()))
    for name in names:
        archs_for(find_target(name), arch)
    outcomes = []
    for name in names:
        try:
            built = build(name, arch=arch, run_mode=run_mode, progress=progress)
            outcomes.append(Outcome(name, "built", None, str(built.demo), str(built.library)))
        except Unavailable as error:
            outcomes.append(Outcome(name, "skipped", str(error)))
        except Failed as error:
            outcomes.append(Outcome(name, "failed", str(error)))
    return outcomes


def exit_status(outcomes: list[Outcome]) -> int:
    statuses = {outcome.status for outcome in outcomes}
    return 1 if "failed" in statuses else 0 if "built" in statuses else 3


def outcome_table(outcomes: list[Outcome]) -> str:
    rows = [(outcome.target, outcome.status, outcome.demo or "–") for outcome in outcomes]
    reasons = [f"{it.target}: {it.status}. {it.reason}" for it in outcomes if it.reason]
    return "\n".join([tabulate(rows, ["target", "status", "demo"]), "", *reasons]).rstrip()
