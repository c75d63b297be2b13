"""Running an in-process backend on CPU tensors through the harness's own session and checker."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from tests.support.library_cases import small
from xbench.backends.base import Context, Job
from xbench.backends.registry import find_backend
from xbench.errors import Unsupported
from xbench.measure.check.checker import Checker
from xbench.measure.check.reference import Reference
from xbench.measure.devices.pool import DevicePool
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op
from xbench.protocol.plan import Settings

_DEVICES = DevicePool("test", None, 1)


def context(cache="hot"):
    return Context(Settings(cache=cache), _DEVICES, [])


def cpu_job(op, shape, dtype, **params):
    op = find_op(op)
    return Job(
        op.for_case(op.case(shape, dtype, params)), _DEVICES.of("cpu"), context(), "test", seed=0
    )


def check(name, op, shape, dtype, **params):
    """Raises unless two launches, on different inputs, are right. Gives the session's `timed`."""
    backend, job = find_backend(name), cpu_job(op, shape, dtype, **params)
    backend.check_op(op)
    habits = backend.habits_for(job.case)
    with backend.prepare(job) as session:
        for number in (0, 1):
            input_set = InputSet(job.op_case, job.seed, number)
            inputs = input_set.tensors(torch.device("cpu"))
            reference = Reference(job.op_case, inputs, input_set, habits=frozenset(habits))
            Checker(reference).accept(session.run(inputs))
        return session.timed


def run(name, op, inputs, launches=1, **params):
    """The outputs of each of some launches on the given tensors."""
    x = inputs["x"]
    with find_backend(name).prepare(cpu_job(op, x.shape, x.dtype, **params)) as session:
        return [{k: v.clone() for k, v in session.run(inputs).items()} for _ in range(launches)]


def _start(environment, paths):
    os.environ.update(environment)
    sys.path[:0] = paths


def own_process(paths=(), **environment):
    """Triton chooses between compiling and interpreting once, when it is imported."""
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, _start, (environment, [str(path) for path in paths]))


def refusal(name, op, shape, dtype, **params):
    """Why the backend says that this case is unsupported."""
    with pytest.raises(Unsupported) as raised:
        find_backend(name).kernel(cpu_job(op, shape, dtype, **params))
    return str(raised.value)


def check_small(name, op, **options):
    case, params = small(op, **options)
    return check(name, *case, **params)


def refusal_of_small(name, op, **options):
    case, params = small(op, **options)
    return refusal(name, *case, **params)


def small_kernel(name, op, **options):
    case, params = small(op, **options)
    return find_backend(name).kernel(cpu_job(*case, **params))
