"""Checking a backward pass through a backend's own session, with none of a run around it."""

from contextlib import suppress

import torch

from tests.support import jobs
from xbench.errors import Wrong
from xbench.measure.check.reference import Reference
from xbench.ops.interface import InputSet, ReferenceCache, Unsuitable
from xbench.python_request import backend_from

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, 3, 3, bias=False), nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(self.conv(x)).tanh()

def get_inputs():
    return [torch.rand(4, 2, 9)]
"""


def reasons(backends, op, shape, dtype, hard=False, **params):
    """For each backend, why it is wrong, or None."""
    job, backends = jobs.cpu_job(op, shape, dtype, **params), list(map(backend_from, backends))
    sessions, found = [each.prepare(job) for each in backends], [None] * len(backends)
    for input_set in [InputSet(job.op_case, 0), *(job.op_case.hard_input_sets(0) if hard else ())]:
        with suppress(Unsuitable), torch.no_grad():
            inputs, cache = input_set.tensors(torch.device("cpu")), ReferenceCache(1 << 28)
            for at, (backend, session) in enumerate(zip(backends, sessions, strict=True)):
                habits = frozenset(backend.habits_for(job.case))
                reference = Reference(job.op_case, inputs, input_set, habits=habits, cache=cache)
                try:
                    reference.check(session.run(inputs))
                except Wrong as error:
                    found[at] = found[at] or str(error)
    return found
