"""What `xbench check` adds to a case: hard values, and a small reproducer for each failure."""

import base64
import dataclasses
import re
import time
from collections import defaultdict

import torch
from safetensors.torch import save

from xbench.backends.base import Context
from xbench.measure.check.bits import digest
from xbench.ops.interface import INDEX_LIMIT, InputSet, OpCase
from xbench.protocol.events import CaseFinished
from xbench.protocol.plan import Fuzzing
from xbench.schema.result import Reproducer, Result, symptom
from xbench.worker.blame import BackendSlot, Blame
from xbench.worker.case_run import CaseRun, needed_bytes

_HARD_ELEMENTS = 1 << 20
_SHRINKING_S = 10.0
_MAX_REPRODUCERS = 3
_MAX_SAVED_BYTES = 1 << 30


class Fuzzer:
    def __init__(self, fuzzing: Fuzzing, run: str, context: Context, blame: Blame) -> None:
        self._fuzzing, self._run, self._context, self._blame = fuzzing, run, context, blame
        self._settings = context.settings
        self._symptoms: defaultdict[str, set[str]] = defaultdict(set)
        self._contract_tested: set[str] = set()

    def run(self, op_case: OpCase, slots: list[BackendSlot]) -> CaseFinished:
        """A backend gets no row for a case that xbench chose and that does not apply to it."""
        varied = [name for name in op_case.op.changed(op_case.case) if name in self._fuzzing.varied]
        slots = [slot for slot in slots if self._applies(slot, op_case, varied, len(slots))]
        case_run = CaseRun(InputSet(op_case, self._settings.seed), self._context, self._blame)
        results = case_run.run(self._run, slots, self._hard_input_sets(op_case))
        last_inputs = case_run.last_inputs
        del case_run
        files: dict[str, str] = {}
        for result, slot in zip(results, slots, strict=True):
            if slot.outcome is not None or slot.backend is None or result.status == "timeout":
                continue
            if result.status in ("wrong", "failed") and result.backend in last_inputs:
                files |= self._add_reproducer(result, slot, last_inputs[result.backend])
            if result.backend not in self._contract_tested:
                self._contract_tested.add(result.backend)
                with self._blame.backend(dataclasses.replace(slot)):
                    result.warnings += slot.backend.contract_violations(self._context)
        results = [result for result in results if not (varied and result.status == "unsupported")]
        return CaseFinished(results=results, inputs=files)

    def _applies(self, slot: BackendSlot, op_case: OpCase, varied: list[str], slots: int) -> bool:
        if self._fuzzing.own_shapes:
            return True
        huge = op_case.case.elements >= INDEX_LIMIT
        if slot.backend is None or slot.device is None:
            return not varied and not huge
        if huge:
            fits = 1.25 * needed_bytes(op_case, slots, False) < slot.device.free_bytes()
            return fits and slot.device.torch_device.type != "cpu"
        return all(map(slot.backend.takes, varied))

    def _hard_input_sets(self, op_case: OpCase) -> list[InputSet]:
        if self._settings.inputs is not None or not (elements := op_case.case.elements):
            return []
        most = None if self._fuzzing.own_shapes else max(_HARD_ELEMENTS // elements, 1)
        return op_case.hard_input_sets(self._settings.seed)[:most]

    def _add_reproducer(
        self, result: Result, slot: BackendSlot, inputs: InputSet
    ) -> dict[str, str]:
        """Returns the reproducer's input file, as {name: base64}."""
        seen, reason = self._symptoms[result.backend], result.reason or ""
        if self._settings.inputs or symptom(reason) in seen or len(seen) >= _MAX_REPRODUCERS:
            return {}
        seen.add(symptom(reason))
        # A fault that needs two input sets shows only when they come in their usual order.
        for first in dict.fromkeys([inputs, InputSet(inputs.op_case, inputs.seed)]):
            if (again := self._fails(result, slot, first)) is not None:
                inputs, reason = self._shrink(result, slot, first, again)
                break
        case = inputs.op_case.case
        if sum(operand.bytes for operand in inputs.op_case.inputs.values()) > _MAX_SAVED_BYTES:
            Reproducer(case=case, reason=reason).attach(result)
            return {}
        tensors = inputs.tensors(torch.device("cpu"))
        stem = re.sub(r"\W+", "-", str(case).replace("×", "x"))
        name = f"{stem}-{digest(tensors)[:8]}.safetensors"
        Reproducer(case=case, reason=reason, inputs=name).attach(result)
        return {name: base64.b64encode(save(tensors)).decode()}

    def _shrink(
        self, result: Result, slot: BackendSlot, inputs: InputSet, reason: str
    ) -> tuple[InputSet, str]:
        deadline = time.monotonic() + min(_SHRINKING_S, self._settings.timeout / 4)
        for step in range(inputs.op_case.shrink_steps):
            for smaller in inputs.op_case.smaller(inputs, step):
                if time.monotonic() > deadline:
                    break
                if (again := self._fails(result, slot, smaller)) is not None:
                    inputs, reason = smaller, again
                    break
        return inputs, reason

    def _fails(self, result: Result, slot: BackendSlot, first: InputSet) -> str | None:
        """The reason, if the backend fails on these inputs with the status of `result`."""
        case_run = CaseRun(first, self._context, self._blame)
        (row,) = case_run.run(self._run, [slot])
        # Only the first input set is saved, so the failure must not depend on the second alone.
        on_first = case_run.last_inputs.get(result.backend) is first or first.number == 0
        return row.reason if row.status == result.status and on_first else None
