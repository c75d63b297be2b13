"""From a case's operands to a launch of the rmsnorm kernel."""

import math
from collections.abc import Callable

import torch

from xbench.backends.base import Job
from xbench.backends.own.pyasc_kernels.rmsnorm import STRIP, rmsnorm
from xbench.dtypes import FACTS
from xbench.measure import advice
from xbench.measure.kernel_session import KernelSession
from xbench.measure.session import Launch, Method
from xbench.ops.interface import Tensors

_UNIFIED_BYTES = 188160


def piece_elements(cols: int, element_bytes: int) -> int:
    """The whole row if it fits the unified buffer, and otherwise an equal part of it."""
    # Two buffers in, two out and three of floats, beside two strips of floats.
    strips = (_UNIFIED_BYTES - 2 * STRIP * 4) // (STRIP * (4 * element_bytes + 3 * 4))
    pieces = math.ceil(cols / (strips * STRIP))
    return math.ceil(cols / (pieces * STRIP)) * STRIP


def rmsnorm_binder(job: Job, cores: int) -> Callable[[Tensors], Launch]:
    if job.case.elements == 0:
        return lambda operands: lambda: None
    params, cols = job.case.params, job.case.shape[-1]
    rows = job.case.elements // cols
    piece = piece_elements(cols, FACTS[job.case.dtype].size_bytes)
    flags = int(params["residual"]), int(params["rstd"])
    scalars = (rows, cols, piece, *flags, float(cols), float(params["eps"]))

    def bind(operands: Tensors) -> Launch:
        x = operands["x"]
        # Each absent tensor gets its own dummy, as a simulator copies every argument back.
        tensors = [
            operands[name] if name in operands else x.new_empty(1)
            for name in ("x", "weight", "residual", "y", "residual_out")
        ]
        rstd = operands["rstd"] if "rstd" in operands else x.new_empty(1, dtype=torch.float32)

        def launch() -> None:
            # pyasc launches on a stream of its own, and waits for no other before it unloads the
            # kernel. So it cannot be given PyTorch's, whose work must end first.
            job.device.synchronize()
            rmsnorm[min(cores, rows)](*tensors, rstd, *scalars)

        return launch

    return bind


HOST_TIME = (
    "Its time includes the host's: on every call pyasc registers the binary, waits for the device "
    "and unregisters it. Use --profile under msprof for the kernel's own time."
)


class HostTimedSession(KernelSession):
    """Adds a warning that the time includes pyasc's launch overhead."""

    def method(self) -> Method:
        method = super().method()
        # The usual advice is to remove the wait, but this wait is inside pyasc.
        method.warnings = [HOST_TIME, *(it for it in method.warnings if it != advice.EVENTS)]
        return method
