"""One case: check every backend, time them in rounds, and check what was timed."""

import dataclasses
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from xbench.backends.context import Context, Job
from xbench.measure import advice
from xbench.measure.captured import captured_inputs
from xbench.measure.checking import Reference
from xbench.measure.counter import digest
from xbench.measure.inputs import Draw
from xbench.measure.judge import Judge
from xbench.measure.session import Session
from xbench.ops.base import Op
from xbench.runner.results import Measured, add_speedups, add_timing
from xbench.runner.rounds import Taker, play
from xbench.runner.turns import Player, Turns
from xbench.runner.yardsticks import Yardsticks, yardsticks_for
from xbench.schema.case import Case
from xbench.schema.result import Check, Result

_UNCHECKED = "It gives no outputs, so nothing shows that it is right."


@dataclass
class _Row:
    player: Player
    session: Session | None = None
    judge: Judge | None = None
    measured: Measured | None = None


class Trial:
    def __init__(
        self, op: Op, case: Case, context: Context, turns: Turns, first: Draw | None = None
    ) -> None:
        """`first` takes the place of draw 0, as `--inputs` does."""
        self._op, self._case, self._context, self._turns = op, case, context, turns
        self._settings = context.settings
        self._first = first or Draw(op, case, self._settings.seed)
        self._references: dict[tuple[torch.device, Draw], Reference] = {}
        self.last_draws: dict[str, Draw] = {}
        """By label, the inputs that a backend met last: those that it failed on, if it did."""
        self._digest: str | None = None
        self._rows: list[_Row] = []

    def run(self, run: str, players: list[Player], further: Sequence[Draw] = ()) -> list[Result]:
        """The players are this case's own copies, as their outcomes are filled in.

        Each backend is also checked once on each of the `further` draws.
        """
        self._rows = [_Row(player) for player in players]
        with ExitStack() as sessions:
            for row in self._rows:
                if row.player.outcome is None:
                    self._check_first(row, sessions)
            if self._settings.timed and self._case.elements:
                self._time()
            self._check_second()
            for draw in further:
                self._check_further(draw)
        results = [self._result(run, row) for row in self._rows]
        if results:
            add_speedups(results, self._settings.baseline or results[0].backend)
        return results

    def _playing(self) -> Iterator[tuple[_Row, Session, Judge]]:
        for row in self._rows:
            if row.player.outcome is not None:
                row.session = row.judge = None
            elif row.session is not None and row.judge is not None:
                yield row, row.session, row.judge

    def _reference(self, player: Player, draw: Draw) -> Reference:
        """Inputs are made outside any backend's turn, once for each device."""
        assert player.device is not None and player.backend is not None
        op, case, settings = self._op, self._case, self._settings
        key = player.device.torch_device, draw
        self.last_draws[player.entry.label] = draw
        if key not in self._references:
            if settings.inputs is not None and draw is self._first:
                source, inputs = None, captured_inputs(settings.inputs, op.inputs(case), key[0])
            else:
                source, inputs = draw, draw.tensors(key[0])
            self._references[key] = Reference(op, case, inputs, source, settings.tolerance)
            self._digest = self._digest or digest(inputs)
        habits = frozenset(player.backend.habits_for(case))
        return dataclasses.replace(self._references[key], habits=habits)

    def _check_first(self, row: _Row, sessions: ExitStack) -> None:
        player, entry = row.player, row.player.entry
        assert player.device is not None and player.backend is not None
        seed = self._settings.seed
        job = Job(
            self._op, self._case, player.device, self._context, entry.label, seed, entry.variant
        )
        with self._turns.of(player):
            player.backend.check_op(self._op.name)
            row.session = sessions.enter_context(player.backend.prepare(job))
        if row.session is None:
            return
        row.judge = Judge(self._reference(player, self._first))
        with self._turns.of(player):
            row.session.check(row.judge)

    def _time(self) -> None:
        for row, session, judge in self._playing():
            if session.timed:
                with self._turns.of(row.player):
                    session.arm(judge)
        timed = [playing for playing in self._playing() if playing[1].timed]
        yardsticks: dict[str | None, Yardsticks] = {}
        conditions = {}
        takers = {id(row): self._taker(row, s, judge) for row, s, judge in timed if s.interleaved}
        with ExitStack() as watches:
            for row, _, _ in timed:
                if (device := row.player.device) is not None and device.id not in yardsticks:
                    moved_bytes = self._op.bytes_moved(self._case)
                    yardsticks[device.id] = yardsticks_for(row.player, moved_bytes, self._context)
                    conditions[row.player.device_id] = watches.enter_context(device.watch())
            extra = [taker for each in yardsticks.values() for taker in each.takers()]
            for taker in extra:
                # With nobody to share the rounds with, the yardsticks must drive them.
                taker.yardstick = bool(takers)
            shuffler = random.Random(f"{self._settings.seed} {self._case.key}")
            rounds = play([*takers.values(), *extra], self._settings, shuffler)

        for row, session, _ in timed:
            if row.player.outcome is None:
                with self._turns.of(row.player):
                    taker_of_row, place = takers.get(id(row)), row.player.device_id
                    row.measured = Measured(
                        taker_of_row.samples_us if taker_of_row else session.samples(rounds),
                        session.method(),
                        session.interleaved,
                        yardsticks[place],
                        conditions[place],
                    )

    def _taker(self, row: _Row, session: Session, judge: Judge) -> Taker:
        def take() -> float | None:
            with self._turns.of(row.player):
                (figure,) = session.samples(1)
                session.audit(judge)
            return figure if row.player.outcome is None else None

        return Taker(take)

    def _check_further(self, draw: Draw) -> None:
        self._references.clear()
        for row, session, _ in self._playing():
            if session.checked:
                judge = Judge(self._reference(row.player, draw))
                with self._turns.of(row.player):
                    judge.accept(session.run(judge.reference.inputs))

    def _check_second(self) -> None:
        draw = Draw(self._op, self._case, self._settings.seed, 1)
        for row, session, first in self._playing():
            if session.checked:
                second = Judge(self._reference(row.player, draw), earlier=first)
                with self._turns.of(row.player):
                    session.recheck(second)
        for row, session, _ in self._playing():
            if self._settings.profile and row.measured is not None:
                with self._turns.of(row.player):
                    session.profile(f"xbench {row.player.entry.label} {self._op.name}")

    def _result(self, run: str, row: _Row) -> Result:
        player, session = row.player, row.session
        result = Result(
            run=run,
            case=self._case,
            backend=player.entry.label,
            device=player.device_id,
            status="ok",
            bytes=self._op.bytes_moved(self._case),
        )
        if player.outcome is not None:
            result.status, result.reason = player.outcome.status, player.outcome.reason
            if result.status == "wrong":
                result.check = Check(inputs_digest=self._digest)
            return result
        assert session is not None and row.judge is not None and player.backend is not None
        if session.checked:
            habits = list(player.backend.habits_for(self._case))
            result.check = Check(
                inputs_digest=self._digest, outputs=row.judge.errors, habits=habits
            )
        else:
            result.status, result.reason = "unchecked", _UNCHECKED
        if row.measured is not None:
            add_timing(result, row.measured, self._settings)
        elif self._settings.timed:
            result.warnings.append(advice.NO_ELEMENTS if session.timed else advice.EMULATED)
        return result
