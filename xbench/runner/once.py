"""One launch of one backend on the caller's tensors, in the caller's process."""

import atexit
import functools
import secrets
from collections.abc import Mapping
from contextlib import ExitStack

import torch

from xbench.backends.base import Backend
from xbench.backends.context import Context, Job
from xbench.ops.base import Op, Tensors
from xbench.runner.loop import new_context
from xbench.runner.scratch import scratch_folders
from xbench.schema.errors import UsageError
from xbench.schema.plan import Settings
from xbench.suites.matching import TensorInfo, case_of_tensors


@functools.cache
def _context(device: str) -> Context:
    """Kept, so that a demo is described and started once however often it is called."""
    stack = ExitStack()
    atexit.register(stack.close)
    context = new_context(
        Settings(device=device, cache="hot"), stack.enter_context(scratch_folders())
    )
    stack.callback(context.close)
    return context


def run_once(op: Op, backend: Backend, arguments: Mapping[str, object]) -> Tensors:
    tensors = {k: v.detach() for k, v in arguments.items() if isinstance(v, torch.Tensor)}
    params = {k: v for k, v in arguments.items() if k not in tensors and v is not None}
    infos = {
        k: TensorInfo(tuple(v.shape), str(v.dtype).removeprefix("torch."))
        for k, v in tensors.items()
    }
    case = case_of_tensors(op, infos, params)
    homes = {tensor.device for tensor in tensors.values()}
    if len(homes) > 1 or (home := homes.pop()).type not in ("cpu", "cuda", "npu"):
        raise UsageError("the tensors must all be on one device: the CPU, a GPU or an NPU.")

    context = _context(str(home))
    backend.check_op(op.name)
    device = backend.device(context)
    device.select()
    job = Job(op, case, device, context, backend.name, seed=secrets.randbits(63))
    inputs = {name: tensors[name].to(device.torch_device).contiguous() for name in op.inputs(case)}
    with torch.no_grad(), backend.prepare(job) as session:
        return {name: tensor.to(home, copy=True) for name, tensor in session.run(inputs).items()}
