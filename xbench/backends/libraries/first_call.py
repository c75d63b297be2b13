"""For a library that compiles its kernels when they are first called."""

import dataclasses

from xbench.backends.base import Job
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors


def building_in_first_call(kernel: Kernel, job: Job, library: str) -> Kernel:
    """The same kernel, whose first call in this case does not count against --timeout.

    The call only queues work on the device, so a kernel that hangs there still times out.
    """
    called = False

    def bind(operands: Tensors) -> Launch:
        launch = kernel.bind(operands)

        def call() -> object:
            nonlocal called
            if called:
                return launch()
            called = True
            with job.context.building() as progress:
                progress(f"Calling {library}, which first builds any kernel that it lacks")
                return launch()

        return call

    return dataclasses.replace(kernel, bind=bind)
