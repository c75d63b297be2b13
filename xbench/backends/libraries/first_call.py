"""For a library that compiles its kernels when they are first called."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

from xbench.backends.base import Job
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors

Result = TypeVar("Result")


def building_in_first_call(kernel: Kernel, job: Job, library: str) -> Kernel:
    """The same kernel, whose first call in this case does not count against --timeout.

    The call only queues work on the device, so a kernel that hangs there still times out.
    """
    done: set[str] = set()

    def first_as_build(step: str, run: Callable[[], Result]) -> Result:
        if step in done:
            return run()
        done.add(step)
        with job.context.building() as progress:
            progress(f"Calling {library}, which first builds any kernel that it lacks")
            return run()

    def bind(operands: Tensors) -> Launch:
        if kernel.bind_runs_forward:
            launch = first_as_build("forward", lambda: kernel.bind(operands))
        else:
            launch = kernel.bind(operands)
        return functools.partial(first_as_build, "launch", launch)

    return dataclasses.replace(kernel, bind=bind)
