"""The worker's side of `xbench check`."""

import dataclasses
import re
from collections import defaultdict
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
from safetensors.torch import save

from xbench.backends.context import Context
from xbench.backends.user_program import UserDemo
from xbench.measure.counter import digest
from xbench.measure.hard_values import HardDraw
from xbench.measure.inputs import Draw
from xbench.ops.base import Op
from xbench.runner.hunt.cases import INDEX_LIMIT
from xbench.runner.hunt.shrinking import Failure, shrink
from xbench.runner.memory import needed_bytes
from xbench.runner.trial import Trial
from xbench.runner.turns import Player, Turns
from xbench.schema.case import Case
from xbench.schema.plan import Hunt
from xbench.schema.repeat import Repeat, symptom
from xbench.schema.result import Result

_HARD_ELEMENTS = 1 << 20
_SHRINKING_S = 10.0
_MOST_REPEATS = 3
_MOST_SAVED_BYTES = 1 << 30


@runtime_checkable
class _Partial(Protocol):
    """A user's kernel, which ignores a parameter that it does not know rather than refuse it."""

    def takes(self, parameter: str) -> bool: ...


class Hunter:
    def __init__(self, hunt: Hunt, run: str, context: Context, turns: Turns) -> None:
        self._hunt, self._run, self._context, self._turns = hunt, run, context, turns
        self._settings = context.settings
        self._symptoms: defaultdict[str, set[str]] = defaultdict(set)
        self._probed: set[str] = set()

    def run(self, op: Op, case: Case, players: list[Player]) -> list[Result]:
        """A backend has no row for a case which nobody asked for and which is not for it."""
        varied = [name for name in op.changed(case) if name in self._hunt.varied]
        players = [player for player in players if self._plays(player, case, varied, len(players))]
        fresh = {p.entry.label: dataclasses.replace(p) for p in players if p.outcome is None}
        trial = Trial(op, case, self._context, self._turns)
        results = trial.run(self._run, players, self._hard_draws(op, case))
        draws = trial.last_draws
        del trial
        for result in results:
            if (player := fresh.get(result.backend)) is None:
                continue
            if result.status in ("wrong", "failed") and result.backend in draws:
                self._add_repeat(result, player, draws[result.backend])
            if result.status != "timeout":
                self._probe(result, player)
        return [result for result in results if not (varied and result.status == "unsupported")]

    def _plays(self, player: Player, case: Case, varied: list[str], players: int) -> bool:
        backend, device = player.backend, player.device
        if self._hunt.own_shapes:
            return True
        if backend is None or device is None:
            return not varied and case.elements < INDEX_LIMIT
        if case.elements >= INDEX_LIMIT:
            on_accelerator = device.torch_device.type != "cpu"
            return (
                on_accelerator and 1.25 * needed_bytes(case, players, False) < device.free_bytes()
            )
        return not isinstance(backend, _Partial) or all(map(backend.takes, varied))

    def _hard_draws(self, op: Op, case: Case) -> list[Draw]:
        """Enough for every kind to have a row, as far as the case's size allows."""
        if self._settings.inputs is not None or not case.elements:
            return []
        draw = HardDraw(op, case, self._settings.seed)
        numbers = range(0, len(draw.abouts()), case.elements // op.fold(case).width)
        most = None if self._hunt.own_shapes else max(_HARD_ELEMENTS // case.elements, 1)
        return [dataclasses.replace(draw, number=number) for number in numbers[:most]]

    def _probe(self, result: Result, player: Player) -> None:
        """Once, the parts of the demo contract that no case exercises."""
        if isinstance(player.backend, UserDemo) and result.backend not in self._probed:
            self._probed.add(result.backend)
            with self._turns.of(dataclasses.replace(player)):
                result.warnings += player.backend.departures(self._context)

    def _add_repeat(self, result: Result, player: Player, draw: Draw) -> None:
        seen, reason = self._symptoms[result.backend], result.reason or ""
        if self._settings.inputs or symptom(reason) in seen or len(seen) >= _MOST_REPEATS:
            return
        seen.add(symptom(reason))

        def fails(first: Draw) -> str | None:
            trial = Trial(first.op, first.case, self._context, self._turns, first)
            (row,) = trial.run(self._run, [dataclasses.replace(player)])
            # Trial's second inputs are the same whatever is saved, so they must not be to blame.
            blamed = trial.last_draws.get(result.backend) is first or first.number == 0
            return row.reason if row.status == result.status and blamed else None

        failure = Failure(draw, reason)
        # A fault that needs two sets of inputs shows only when the first comes first.
        for first in dict.fromkeys([draw, Draw(draw.op, draw.case, draw.seed)]):
            if (again := fails(first)) is not None:
                budget_s = min(_SHRINKING_S, self._settings.timeout / 4)
                failure = shrink(Failure(first, again), fails, budget_s)
                break
        small = failure.draw.case
        try:
            repeat = Repeat(case=small, reason=failure.reason, inputs=self._save(failure.draw))
        except OSError as error:
            repeat = Repeat(case=result.case, reason=reason)
            result.warnings.append(
                f"Its inputs could not be saved in {self._hunt.folder}: {error.strerror}. "
                "Choose another folder with --save-inputs."
            )
        repeat.attach(result)

    def _save(self, draw: Draw) -> str | None:
        case = draw.case
        if sum(operand.bytes for operand in draw.op.inputs(case).values()) > _MOST_SAVED_BYTES:
            return None
        inputs = draw.tensors(torch.device("cpu"))
        name = re.sub(r"\W+", "-", str(case).replace("×", "x"))
        path = Path(self._hunt.folder) / f"{name}-{digest(inputs)[:8]}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(save(inputs))
        return str(path)
