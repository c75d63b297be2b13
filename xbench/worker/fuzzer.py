"""What `xbench check` adds to a case: hard values, layouts, and a reproducer for each failure."""

import base64
import dataclasses
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from safetensors.torch import save

from xbench.backends.base import Context
from xbench.errors import OpError
from xbench.measure.check.layouts import dense_layouts
from xbench.measure.check.returned import HAS_SHAPE
from xbench.ops.bits import digest
from xbench.ops.interface import INDEX_LIMIT, InputSet, Layout, OpCase, Unsuitable
from xbench.protocol.events import CaseFinished
from xbench.protocol.plan import Fuzzing
from xbench.schema.result import LeftOut, Reproducer, Result, symptom
from xbench.worker.blame import BackendSlot, Blame
from xbench.worker.case_run import CaseRun, Further, needed_bytes

_HARD_ELEMENTS = 1_200_000
_SHRINKING_S = 10.0
_MAX_REPRODUCERS = 3
_MAX_SHRUNK = 6
_MAX_SAVED_BYTES = 1 << 30
# Older releases of safetensors lack these.
_NOT_SAVED = ("complex64", "float8_e4m3fnuz", "float8_e5m2fnuz", "uint16", "uint32", "uint64")
_FAULTS = ("wrong", "failed")


@dataclass
class _History:
    """What the fuzzer knows of one backend."""

    cases: list[OpCase] = field(default_factory=list)
    """Those that it has run since it was last restarted."""
    shrunk: set[str] = field(default_factory=set)
    """The symptoms of its rows that were shrunk."""
    reported: set[str] = field(default_factory=set)
    """The symptoms of its reproducers. Several failures may shrink to one."""
    contract_tested: bool = False


class Fuzzer:
    def __init__(self, fuzzing: Fuzzing, run: str, context: Context, blame: Blame) -> None:
        self._fuzzing, self._run, self._context, self._blame = fuzzing, run, context, blame
        self._settings = context.settings
        self._histories: defaultdict[str, _History] = defaultdict(_History)

    def run(self, op_case: OpCase, slots: list[BackendSlot], finished: CaseFinished) -> None:
        """Adds a row to `finished` for each backend, or why it is left out of this case."""
        # Each backend holds its own copy of the operands, and several huge ones do not fit.
        huge = op_case.case.elements >= INDEX_LIMIT and not self._fuzzing.own_shapes
        for group in [[slot] for slot in slots] if huge else [slots]:
            self._run_group(op_case, group, finished)

    def _run_group(self, op_case: OpCase, slots: list[BackendSlot], finished: CaseFinished) -> None:
        case = op_case.case
        changed = filter(op_case.signature.tells, op_case.op.changed(case))
        varied = [name for name in changed if name in self._fuzzing.varied]

        def leave_out(slot: BackendSlot, reason: str) -> None:
            label, device = slot.entry.label, slot.device_id
            finished.left_out.append(
                LeftOut(case=case, backend=label, device=device, reason=reason)
            )

        running = []
        for slot in slots:
            if (reason := self._why_not(slot, op_case, varied)) is None:
                running.append(slot)
            else:
                leave_out(slot, reason)
        case_run = CaseRun(InputSet(op_case, self._settings.seed), self._context, self._blame)
        results = case_run.run(self._run, running, self._further(op_case, self._fuzzing.own_shapes))
        last_inputs, failed_layouts = case_run.last_inputs, case_run.failed_layouts
        del case_run
        for result, slot in zip(results, running, strict=True):
            if varied and result.status == "unsupported":
                leave_out(slot, result.reason or "")
                continue
            finished.results.append(result)
            if slot.outcome is not None or slot.backend is None or result.status == "timeout":
                continue
            history = self._histories[result.backend]
            history.cases.append(op_case)
            if result.status in _FAULTS and (inputs := last_inputs.get(result.backend)):
                layout = failed_layouts.get(result.backend)
                finished.inputs.update(self._add_reproducer(result, slot, inputs, layout))
            if not history.contract_tested:
                history.contract_tested = True
                with self._blame.backend(dataclasses.replace(slot)):
                    result.warnings += slot.backend.contract_violations(self._context)

    def _why_not(self, slot: BackendSlot, op_case: OpCase, varied: list[str]) -> str | None:
        huge = op_case.case.elements >= INDEX_LIMIT
        if self._fuzzing.own_shapes or not (varied or huge):
            return None
        if slot.backend is None or slot.device is None:
            return slot.outcome.reason if slot.outcome else None
        if not huge:
            untaken = [name for name in varied if not slot.backend.takes(name)]
            return LeftOut.not_taken(op_case.op.flag_of(untaken[0])) if untaken else None
        if slot.device.torch_device.type == "cpu":
            return "A case past 2³¹ elements takes minutes on a CPU. To run it, give it as --shape."
        slot.device.release()
        needed, free = 1.25 * needed_bytes(op_case, 1, False), slot.device.free_bytes()
        if needed < free:
            return None
        return (
            f"This case past 2³¹ elements needs about {needed / 1e9:.0f} GB, and {free / 1e9:.0f} "
            "GB are free. So a 32-bit offset would go unnoticed."
        )

    def _further(self, op_case: OpCase, own_shapes: bool) -> Further:
        """With `own_shapes` it holds all that it would without, so that a command fails again."""
        if not (elements := op_case.case.elements):
            return Further()
        most = None if own_shapes else max(_HARD_ELEMENTS // elements, 1)
        hard = [] if self._settings.inputs else op_case.hard_input_sets(self._settings.seed)[:most]
        if elements >= INDEX_LIMIT:
            return Further(hard)
        views = op_case.views() if self._fuzzing.views else []
        # Views come first: a wrong result says more than a crash, which ends the backend's run.
        return Further(hard, [*views, *dense_layouts(op_case)], facts=True)

    def _add_reproducer(
        self, result: Result, slot: BackendSlot, inputs: InputSet, layout: Layout | None
    ) -> dict[str, str]:
        """Returns the reproducer's input file, as {name: base64}."""
        history, seen = self._histories[result.backend], symptom(result.reason or "")
        enough = len(history.reported) >= _MAX_REPRODUCERS or len(history.shrunk) >= _MAX_SHRUNK
        if self._settings.inputs or enough or seen in history.shrunk:
            return {}
        history.shrunk.add(seen)
        small = self._shrink(result, slot, inputs, layout)
        reproducer = None if small is None else self._from_inputs(slot, small)
        if reproducer is None:
            small, reproducer = None, self._from_cases(result, slot, history.cases)
        # So that the cases which follow are all that the next failure can depend on.
        _restart(slot)
        history.cases = []
        # What a kernel keeps from one case shows in many ways in the next.
        cause = "earlier cases" if reproducer.after else symptom(reproducer.reason)
        if cause in history.reported:
            return {}
        history.reported.add(cause)
        files = {}
        if small is not None:
            tensors = small.tensors(torch.device("cpu"))
            stem = re.sub(r"\W+", "-", str(reproducer.case).replace("×", "x"))
            reproducer.inputs = f"{stem}-{digest(tensors)[:8]}.safetensors"
            files[reproducer.inputs] = base64.b64encode(save(tensors)).decode()
        reproducer.attach(result)
        return files

    def _shrink(
        self, result: Result, slot: BackendSlot, inputs: InputSet, layout: Layout | None
    ) -> InputSet | None:
        """Inputs that fail in the same way, if any do that are small enough to save."""

        def fails(first: InputSet) -> bool:
            layouts = self._further(first.op_case, False).layouts if layout else []
            further = Further(layouts=[e for e in layouts if layout and e.kind == layout.kind])
            case_run = CaseRun(first, self._context, self._blame)
            try:
                (row,) = case_run.run(self._run, [slot], further)
            except (Unsuitable, OpError):
                # The op need not accept a smaller case's values.
                return False
            # Only the first input set is saved, so the failure must not depend on the second alone.
            on_first = case_run.last_inputs.get(result.backend) is first or first.number == 0
            # A kernel with a size written into it gives another shape on any smaller case.
            is_alike = (HAS_SHAPE in (row.reason or "")) == (HAS_SHAPE in (result.reason or ""))
            return row.status == result.status and on_first and is_alike

        # A fault that needs two input sets shows only when they come in their usual order.
        usual = InputSet(inputs.op_case, inputs.seed)
        if (small := next(filter(fails, dict.fromkeys([inputs, usual])), None)) is None:
            return None
        deadline = self._deadline()
        for step in range(small.op_case.shrink_steps):
            for smaller in small.op_case.smaller(small, step):
                if time.monotonic() > deadline:
                    break
                if fails(smaller):
                    small = smaller
                    break
        operands = small.op_case.inputs.values()
        size_bytes = sum(operand.bytes for operand in operands)
        saved = all(operand.dtype not in _NOT_SAVED for operand in operands)
        return small if saved and size_bytes <= _MAX_SAVED_BYTES else None

    def _from_inputs(self, slot: BackendSlot, inputs: InputSet) -> Reproducer | None:
        """Does what a command with `--inputs` would, in a new process."""
        _restart(slot)
        further = dataclasses.replace(self._further(inputs.op_case, True), input_sets=())
        (row,) = CaseRun(inputs, self._context, self._blame).run(self._run, [slot], further)
        return Reproducer(case=row.case, reason=row.reason or "") if row.status in _FAULTS else None

    def _from_cases(self, result: Result, slot: BackendSlot, cases: list[OpCase]) -> Reproducer:
        """The last case alone if that fails, or else after as few of the others as it needs."""

        def after(earlier: Sequence[OpCase]) -> Reproducer | None:
            _restart(slot)
            for op_case in (*earlier, cases[-1]):
                case_run = CaseRun(
                    InputSet(op_case, self._settings.seed), self._context, self._blame
                )
                (row,) = case_run.run(self._run, [slot], self._further(op_case, True))
            if row.status not in _FAULTS:
                return None
            return Reproducer(
                case=row.case, reason=row.reason or "", after=[e.case for e in earlier]
            )

        if (found := after([])) is not None:
            return found
        if not (earlier := cases[:-1]) or (found := after(earlier)) is None:
            return Reproducer(case=result.case, reason=result.reason or "", fails_again=False)
        deadline = self._deadline()
        while (middle := len(earlier) // 2) and time.monotonic() < deadline:
            for half in (earlier[:middle], earlier[middle:]):
                if (shorter := after(half)) is not None:
                    earlier, found = half, shorter
                    break
            else:
                break
        return found

    def _deadline(self) -> float:
        return time.monotonic() + min(_SHRINKING_S, self._settings.timeout / 4)


def _restart(slot: BackendSlot) -> None:
    assert slot.backend is not None
    slot.backend.restart()
