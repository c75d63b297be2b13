"""One launch of one backend on the caller's tensors, in the caller's process."""

import atexit
import functools
import secrets
from collections.abc import Mapping
from contextlib import ExitStack

import torch

from xbench.backends.base import Backend, Context, Job
from xbench.cases.tensors import TensorInfo, case_of_tensors
from xbench.dtypes import name_of
from xbench.errors import UsageError
from xbench.ops.interface import Operation, Tensors
from xbench.protocol.plan import Settings
from xbench.worker.plan_run import new_context
from xbench.worker.scratch import scratch_folders


@functools.cache
def _context(device: str) -> Context:
    """Kept, so that a demo is described and started once however often it is called."""
    stack = ExitStack()
    atexit.register(stack.close)
    scratch = stack.enter_context(scratch_folders())
    context = new_context(Settings(device=device, cache="hot"), scratch)
    stack.callback(context.close)
    return context


def run_once(op: Operation, backend: Backend, arguments: Mapping[str, object]) -> Tensors:
    tensors = {k: v.detach() for k, v in arguments.items() if isinstance(v, torch.Tensor)}
    params = {k: v for k, v in arguments.items() if k not in tensors and v is not None}
    infos = {k: TensorInfo(tuple(v.shape), name_of(v.dtype)) for k, v in tensors.items()}
    case = case_of_tensors(op, infos, params)
    devices = {tensor.device for tensor in tensors.values()}
    if len(devices) > 1 or (caller_device := devices.pop()).type not in ("cpu", "cuda", "npu"):
        raise UsageError("the tensors must all be on one device: the CPU, a GPU or an NPU.")

    context = _context(str(caller_device))
    backend.check_op(op.name)
    device = backend.device(context)
    device.select()
    job = Job(op.for_case(case), device, context, backend.name, seed=secrets.randbits(63))
    inputs = {name: tensors[name].to(device.torch_device).contiguous() for name in op.inputs(case)}
    with torch.no_grad(), backend.prepare(job) as session:
        return {
            name: tensor.to(caller_device, copy=True)
            for name, tensor in session.run(inputs).items()
        }
