"""One case: check every backend, time them in rounds, and check what was timed."""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import torch
from safetensors import safe_open

from xbench.backends.base import Context, Job
from xbench.measure import advice
from xbench.measure.check.checker import Checker
from xbench.measure.check.reference import Reference
from xbench.measure.devices.base import LiveDevice
from xbench.measure.session import Session
from xbench.measure.timing.results import Ceilings, Measured, add_speedups, add_timing
from xbench.measure.timing.rounds import Sampler, run_rounds
from xbench.ops.bits import digest
from xbench.ops.bound import CPU_HABITS
from xbench.ops.interface import InputSet, Layout, OpCase, ReferenceCache, Tensors, Unsuitable
from xbench.schema.result import Allclose, Check, LayoutCheck, Result
from xbench.worker.blame import BackendSlot, Blame
from xbench.worker.ceilings import ceilings_for
from xbench.worker.facts import Facts, first_facts, same_alone

_UNCHECKED = "It gives no outputs, so nothing shows that it is right."
# The share of a device's spare memory that the reference's results for one input set may take.
_CACHE_SHARE = 1 / 16
# A row-wise op's results take several times its tensors' memory, and are quick to compute again.
_ROWWISE_CACHE_BYTES = 256 << 20
_LARGE_CASE_BYTES = 1 << 30


def needed_bytes(op_case: OpCase, backends: int, timed: bool) -> int:
    """A lower bound on a case's peak memory. It leaves out what is negligible in a large case."""
    inputs = sum(operand.bytes for operand in op_case.inputs.values())
    outputs = sum(operand.bytes for operand in op_case.outputs.values())
    # Two sets of inputs; for each backend its operands, and its accepted outputs for each set.
    held = 2 * inputs + backends * (inputs + 3 * outputs)
    return held + max(inputs + outputs if timed else 0, op_case.checking_bytes)


@contextmanager
def _ops_code(blame: Blame, op_case: OpCase, device: LiveDevice) -> Iterator[None]:
    try:
        with blame.op(op_case.case):
            yield
    finally:
        # The allocator would keep a reference's large blocks from the rows' processes, and split
        # them for tensors that last, which leaves no room for the next check.
        if op_case.bytes_moved >= _LARGE_CASE_BYTES:
            with suppress(RuntimeError):
                device.release()


@dataclass(frozen=True)
class Further:
    """What `xbench check` adds to a case. Each input set and each layout gets one launch."""

    input_sets: Sequence[InputSet] = ()
    layouts: Sequence[Layout] = ()
    facts: bool = False


@dataclass
class _Row(BackendSlot):
    """A copy of a BackendSlot, with its state in this case."""

    session: Session | None = None
    checker: Checker | None = None
    measured: Measured | None = None
    layouts: dict[str, LayoutCheck] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    implementation: str | None = None
    hints: tuple[str, str] = ("", "")
    """For any wrong result, and for one that is towards zero."""
    allclose: Allclose | None = None
    warnings: list[str] = field(default_factory=list)


class CaseRun:
    def __init__(self, first: InputSet, context: Context, blame: Blame) -> None:
        """`first` is the input set to time. `--inputs` takes its place."""
        self._first, self._context, self._blame = first, context, blame
        self._op_case, self._case = first.op_case, first.op_case.case
        self._settings = context.settings
        self._references: dict[tuple[torch.device, str, InputSet], Reference] = {}
        self._digest: str | None = None
        self._rows: list[_Row] = []
        self.last_inputs: dict[str, InputSet] = {}
        """By label, the inputs that a backend ran last: those that it failed on, if it did."""
        self.failed_layouts: dict[str, Layout] = {}
        self.first_calls_s: dict[str, float | None] = {}

    def run(
        self, run: str, slots: Sequence[BackendSlot], further: Further | None = None
    ) -> list[Result]:
        self._rows = [_Row(**vars(slot)) for slot in slots]
        try:
            return self._run_rows(run, further)
        finally:
            # A reference refers back to its row, so the tensors would stay until a collection.
            self._references.clear()
            for row in self._rows:
                row.session = row.checker = None

    def _run_rows(self, run: str, further: Further | None) -> list[Result]:
        with ExitStack() as sessions:
            for row in self._rows:
                if row.outcome is None:
                    self._check_first(row, sessions)
            if self._settings.timed and self._case.elements:
                self._time()
            self._check_second()
            if further is not None:
                self._check_further(further)
        for row in self._rows:
            self._run_alone(row)
        results = [self._result(run, row) for row in self._rows]
        if results:
            add_speedups(results, self._settings.baseline or results[0].backend)
        return results

    def _running(self) -> Iterator[tuple[_Row, Session, Checker]]:
        for row in self._rows:
            if row.outcome is not None:
                row.session = row.checker = None
            elif row.session is not None and row.checker is not None:
                yield row, row.session, row.checker

    def _reference(self, row: _Row, input_set: InputSet) -> Reference:
        assert row.device is not None and row.backend is not None
        self.last_inputs[row.entry.label] = input_set
        if (key := (row.device.torch_device, row.device.fp8, input_set)) not in self._references:
            self._references[key] = self._new_reference(row.device, input_set)
        habits = frozenset(self._habits(row))
        own_poison = row.session is not None and row.session.own_poison
        reference = dataclasses.replace(self._references[key], habits=habits, own_poison=own_poison)
        if self._op_case.op.is_problem and not input_set.hard:
            return dataclasses.replace(reference, observe=self._allclose_once(row))
        return reference

    def _habits(self, row: _Row) -> list[str]:
        assert row.device is not None and row.backend is not None
        on_cpu = row.device.torch_device.type == "cpu"
        return [e for e in row.backend.habits_for(self._case) if on_cpu or e not in CPU_HABITS]

    def _allclose_once(self, row: _Row) -> Callable[[Tensors, Tensors], None]:
        """A problem set's own harness sees one launch for each set of inputs."""
        done = False

        def observe(outputs: Tensors, inputs: Tensors) -> None:
            nonlocal done
            if not done and (row.allclose is None or row.allclose.passed):
                with self._blame.op(self._case):
                    row.allclose = self._op_case.allclose(outputs, inputs)
            done = True

        return observe

    def _new_reference(self, device: LiveDevice, input_set: InputSet) -> Reference:
        op_case, settings, place = self._op_case, self._settings, device.torch_device
        blame_op = functools.partial(_ops_code, self._blame, op_case, device)
        # What a forward saves follows from these, and its last bits may depend on the device.
        given = [name for name, operand in op_case.inputs.items() if not operand.saved]
        if (path := settings.inputs_of(self._case)) is not None and input_set is self._first:
            with safe_open(path, framework="pt") as file:
                inputs = {k: file.get_tensor(k).to(place, copy=True) for k in given}
            with blame_op():
                source, inputs = None, op_case.adopted(inputs)
        else:
            with blame_op():
                source, inputs = input_set, input_set.tensors(place)
        self._digest = self._digest or digest({name: inputs[name] for name in given})
        cache = ReferenceCache()
        backends = sum(row.outcome is None for row in self._rows)
        if backends > 1 or op_case.checking_bytes:
            spare_bytes = device.free_bytes() - needed_bytes(op_case, backends, settings.timed)
            room_bytes = int(spare_bytes * _CACHE_SHARE)
            cache = ReferenceCache(
                room_bytes if op_case.checking_bytes else min(room_bytes, _ROWWISE_CACHE_BYTES)
            )
        return Reference(
            op_case.with_fp8(device.fp8),
            inputs,
            source,
            settings.tolerance,
            settings.precision,
            cache=cache,
            blame_op=blame_op,
        )

    def _job(self, row: _Row, op_case: OpCase) -> Job:
        assert row.device is not None
        label, variant = row.entry.label, row.entry.variant
        op_case = op_case.with_fp8(row.device.fp8)
        return Job(op_case, row.device, self._context, label, self._settings.seed, variant)

    def _check_first(self, row: _Row, sessions: ExitStack) -> None:
        assert row.backend is not None
        job = self._job(row, self._op_case)
        with self._blame.backend(row):
            row.backend.check_op(self._case.op)
            row.session = sessions.enter_context(row.backend.prepare(job))
        if row.session is None:
            return
        row.implementation = row.session.implementation
        row.hints = row.session.hint, row.session.hint_on_truncating
        row.checker = Checker(self._reference(row, self._first))
        with self._blame.backend(row):
            row.session.check(row.checker)

    def _time(self) -> None:
        for row, session, checker in self._running():
            if session.timed:
                with self._blame.backend(row):
                    session.start_timing(checker)
        timed = [running for running in self._running() if running[1].timed]
        ceilings: dict[str | None, Ceilings] = {}
        conditions = {}
        samplers = {id(row): self._sampler(row, s, c) for row, s, c in timed if s.interleaved}
        with ExitStack() as watches:
            for row, _, _ in timed:
                if row.device is not None and (place := row.device_id) not in ceilings:
                    ceilings[place] = ceilings_for(row, self._op_case, self._context)
                    conditions[place] = watches.enter_context(row.device.watch())
            extra = [s for each in ceilings.values() for s in each.samplers]
            for sampler in extra:
                # With no backend in the rounds, the ceilings decide how many there are.
                sampler.is_ceiling = bool(samplers)
            shuffler = random.Random(f"{self._settings.seed} {self._case.key}")
            rounds = run_rounds([*samplers.values(), *extra], self._settings, shuffler)
        for sampler in extra:
            sampler.close()

        for row, session, _ in timed:
            if row.outcome is None:
                with self._blame.backend(row):
                    own = samplers.get(id(row))
                    row.measured = Measured(
                        own.samples_us if own else session.samples(rounds),
                        session.method(),
                        session.interleaved,
                        ceilings[row.device_id],
                        conditions[row.device_id],
                    )

    def _sampler(self, row: _Row, session: Session, checker: Checker) -> Sampler:
        def take() -> float | None:
            with self._blame.backend(row):
                (time_us,) = session.samples(1)
                session.check_sample(checker)
            return time_us if row.outcome is None else None

        return Sampler(take)

    def _check_second(self) -> None:
        input_set = InputSet(self._op_case, self._settings.seed, 1)
        for row, session, first in self._running():
            if session.checked:
                second = Checker(self._reference(row, input_set), earlier=first)
                with self._blame.backend(row):
                    session.recheck(second)
        for row, session, _ in self._running():
            if self._op_case.op.is_problem:
                with self._blame.backend(row):
                    row.warnings = session.warnings()
            if self._settings.explain:
                with self._blame.backend(row):
                    self.first_calls_s[row.entry.label] = session.first_call_s()
            if self._settings.profile and row.measured is not None:
                with self._blame.backend(row):
                    session.profile(f"xbench {row.entry.label} {self._case.op}")

    def _check_further(self, further: Further) -> None:
        for input_set in further.input_sets:
            self._references.clear()
            with suppress(Unsuitable):
                for row, session, _ in self._running():
                    is_unfair = input_set.weights_apart and advice.WEIGHTS_GUESSED in row.warnings
                    if session.checked and not is_unfair:
                        checker = Checker(self._reference(row, input_set))
                        with self._blame.backend(row):
                            checker.accept(session.run(checker.reference.inputs))
        self._references.clear()
        for row, session, checker in self._running():
            if session.checked:
                self.last_inputs[row.entry.label] = self._first
                if further.facts:
                    with self._blame.backend(row):
                        row.facts = first_facts(session, checker)
                for layout in further.layouts:
                    if row.outcome is None:
                        self._check_layout(row, session, checker, layout)

    def _check_layout(self, row: _Row, session: Session, checker: Checker, layout: Layout) -> None:
        with self._blame.backend(row, where=f"{layout.where}: "):
            found, known = session.check_layout(checker, layout), row.layouts.get(layout.kind)
            if found is not None and (known is None or known.status == "ok"):
                row.layouts[layout.kind] = found
        if row.outcome is not None:
            self.failed_layouts[row.entry.label] = layout

    def _run_alone(self, row: _Row) -> None:
        """After the case's own sessions, since a backend has one at a time."""
        if row.outcome is None and row.backend is not None and row.facts.alone is not None:
            op_case, samples = row.facts.alone
            # The smaller case is not the row's, so an error in it leaves the fact unknown.
            with (
                self._blame.backend(dataclasses.replace(row), where="on one row alone: "),
                row.backend.prepare(self._job(row, op_case)) as session,
            ):
                row.facts.batch_invariant = same_alone(session, samples)

    def _result(self, run: str, row: _Row) -> Result:
        result = Result(
            run=run,
            case=self._case,
            backend=row.entry.label,
            device=row.device_id,
            status="ok",
            implementation=row.implementation,
            bytes=self._op_case.bytes_moved,
            flops=self._op_case.signature.flops,
            allclose=row.allclose or self._op_case.allclose(None, {}),
        )
        if row.outcome is not None:
            result.status, result.reason = row.outcome.status, row.outcome.reason
            if result.status == "wrong":
                result.check = Check(inputs_digest=self._digest)
                reason, (hint, on_truncating) = row.outcome.reason, row.hints
                result.reason = reason + (on_truncating * ("truncating" in reason) or hint)
            return result
        assert row.session is not None and row.checker is not None and row.backend is not None
        if row.session.checked:
            errors, habits = row.checker.errors, self._habits(row)
            result.check = Check(
                inputs_digest=self._digest,
                outputs=errors,
                habits=habits,
                layouts=row.layouts,
                repeatable=row.facts.repeatable,
                batch_invariant=row.facts.batch_invariant,
            )
            result.warnings += [*row.warnings, *self._op_case.warnings]
            result.warnings += [
                advice.widened(k, v.widened) for k, v in errors.items() if v.widened
            ]
        else:
            result.status, result.reason = "unchecked", _UNCHECKED
        if row.measured is not None:
            add_timing(result, row.measured, self._settings)
        elif self._settings.timed:
            result.warnings.append(advice.NO_ELEMENTS if row.session.timed else advice.EMULATED)
        return result
