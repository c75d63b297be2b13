"""A Plan that has problems of the public sets, as one small Plan after another.

Each problem has its own solutions, in processes of their own, and its errors are its own rows.
"""

import itertools
from collections import deque
from collections.abc import Callable

import torch

from xbench.backends.base import Context
from xbench.errors import OpError, TooLarge, UsageError
from xbench.ops.precision import products_in
from xbench.ops.registry import find_op, with_workloads
from xbench.protocol.events import CaseFinished, Event, Listener, Ready, Turn
from xbench.protocol.plan import NOT_RUN, Entry, Outcome, Plan, Problem
from xbench.schema.case import Case
from xbench.schema.result import Result
from xbench.worker.blame import Blame
from xbench.worker.build_ahead import BuildAhead

_MISSING = Outcome(status="unavailable", reason="It has no solution for this problem.")


def run_problems(
    plan: Plan, emit: Listener, context: Context, run: Callable[[Plan, Listener], None]
) -> None:
    """`run` takes a Plan of one op."""
    waiting, not_run, crashed = deque(plan.cases), dict(plan.not_run), dict(plan.crashed)
    builds = BuildAhead(plan, context)

    def forward(event: Event) -> None:
        if isinstance(event, CaseFinished):
            case = waiting.popleft()
            if not waiting or waiting[0].op != case.op:
                crashed.clear()
            for label, outcome in crashed.items():
                crashed[label] = outcome.model_copy(update={"reason": NOT_RUN})
            # A solution that hangs says nothing about the next problem's.
            event = event.model_copy(update={"excluded": {}})
        emit(Ready(entries=plan.entries) if isinstance(event, Ready) else event)

    forward(Ready(entries=plan.entries))
    while waiting:
        emit(Turn())
        first, problem = waiting[0], plan.problems[waiting[0].op]
        if (reason := problem.error or not_run.get(first.key)) is not None:
            forward(_not_run(plan, first, reason))
            continue
        builds.reach(first.op, emit)
        cases = _next_cases(waiting, not_run)
        try:
            with Blame(emit).op(first), products_in(plan.settings.precision):
                with_workloads(find_op(problem.file or first.op), problem.workloads)
            run(_part(plan, problem, cases, crashed), forward)
        except TooLarge as error:
            not_run[error.case.key] = str(error)
        except OpError as error:
            if not plan.problem_set:
                raise
            # `check` may have been trying a smaller case.
            not_run[(error.case if error.case in waiting else waiting[0]).key] = error.cause
        except (MemoryError, torch.OutOfMemoryError):
            not_run[waiting[0].key] = "It is too large for memory. Shrink it with --size."
        except UsageError as error:
            if not plan.problem_set:
                raise
            not_run[waiting[0].key] = str(error)


def _next_cases(waiting: deque[Case], not_run: dict[str, str]) -> list[Case]:
    def runs_with_first(case: Case) -> bool:
        return case.op == waiting[0].op and case.key not in not_run

    return list(itertools.takewhile(runs_with_first, waiting))


def _part(plan: Plan, problem: Problem, cases: list[Case], crashed: dict[str, Outcome]) -> Plan:
    entries = [
        Entry(label=each.label, spec=problem.spec_of(each.label))
        if each.label in problem.solutions
        else each
        for each in plan.entries
    ]
    missing = {label: _MISSING for label in plan.paired if label not in problem.solutions}
    update = {
        "cases": cases,
        "entries": entries,
        "op_files": [problem.file] if problem.file else [],
        "problems": {},
        "excluded": missing | crashed,
        "crashed": {},
    }
    return plan.model_copy(update=update)


def _not_run(plan: Plan, case: Case, reason: str) -> CaseFinished:
    return CaseFinished(
        results=[
            Result(run=plan.run, case=case, backend=each.label, status="unavailable", reason=reason)
            for each in plan.entries
        ]
    )
