"""`--explain`: each row again, in a new process, as a GPU's profiler slows all later launches."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from xbench.backends.base import Backend, Context, Job
from xbench.measure import advice
from xbench.measure.explain.summary import summary
from xbench.ops.interface import InputSet
from xbench.protocol.plan import Entry
from xbench.schema.result import Result
from xbench.worker.blame import BackendSlot, Blame

Isolate = Callable[[Entry, ExitStack], Backend | None]
"""Gives the backend in a process that ends with the stack, or None if it can have none."""


def explain_rows(
    results: Sequence[Result],
    slots: Sequence[BackendSlot],
    first: InputSet,
    first_calls_s: Mapping[str, float | None],
    context: Context,
    blame: Blame,
    isolate: Isolate,
) -> None:
    for row, slot in zip(results, slots, strict=True):
        if row.timing is None or slot.backend is None or slot.device is None:
            continue
        with blame.op(row.case):
            inputs = first.tensors(slot.device.torch_device)
        # An error here leaves the row as it is.
        entry, own = slot.entry, dataclasses.replace(slot)
        entry = entry.model_copy(update={"spec": slot.backend.in_process_twin or entry.spec})
        job = Job(first.op_case, slot.device, context, entry.label, first.seed, entry.variant)
        with blame.backend(own), ExitStack() as stack:
            session = stack.enter_context((isolate(entry, stack) or slot.backend).prepare(job))
            session.run(inputs)
            row.explanation = session.explain()
        if row.explanation is None:
            cause = own.outcome.reason if own.outcome else "it is a program of its own"
            row.warnings.append(advice.not_explained(cause))
        else:
            row.explanation.first_call_s = first_calls_s.get(row.backend)
            row.explanation.summary = summary(row, row.explanation)
