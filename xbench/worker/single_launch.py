"""One launch of one backend on the caller's tensors, in the caller's process."""

import atexit
import functools
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext

import torch

from xbench.backends.base import Backend, Context, Job
from xbench.backends.registry import named_backends
from xbench.cases.tensors import case_of_tensors
from xbench.dtypes import name_of
from xbench.errors import UsageError
from xbench.ops.interface import Operand, Operation, Tensors
from xbench.protocol.plan import Settings
from xbench.worker.process_state import new_context
from xbench.worker.scratch import scratch_folders


@contextmanager
def _new_context(device: str) -> Iterator[Context]:
    settings = Settings(device=device, cache="hot")
    with scratch_folders() as scratch, closing(new_context(settings, scratch)) as context:
        yield context


@functools.cache
def _kept_context(device: str) -> Context:
    """So that one of our demos is started once, however often it is called."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(_new_context(device))


def run_once(op: Operation, backend: Backend, arguments: Mapping[str, object]) -> Tensors:
    tensors = {k: v.detach() for k, v in arguments.items() if isinstance(v, torch.Tensor)}
    params = {k: v for k, v in arguments.items() if k not in tensors and v is not None}
    infos = {k: Operand(tuple(v.shape), name_of(v.dtype)) for k, v in tensors.items()}
    case = case_of_tensors(op, infos, params)
    devices = {tensor.device for tensor in tensors.values()}
    if len(devices) > 1 or (caller_device := devices.pop()).type not in ("cpu", "cuda", "npu"):
        raise UsageError("the tensors must all be on one device: the CPU, a GPU or an NPU.")

    # A user's file may have changed since the last call, so nothing made from it is kept.
    ours, place = named_backends().get(backend.name) is backend, str(caller_device)
    with nullcontext(_kept_context(place)) if ours else _new_context(place) as context:
        backend.check_op(op.name)
        device = backend.device(context)
        device.select()
        op_case = op.for_case(case).with_fp8(device.fp8)
        job = Job(op_case, device, context, backend.name, seed=secrets.randbits(63))
        inputs = {
            name: tensors[name].to(device.torch_device).contiguous()
            for name in op.inputs(case)
            if name in tensors
        }
        if len(inputs) < len(job.op_case.inputs):
            # What a forward saves.
            inputs = job.op_case.adopted(inputs) | inputs
        with torch.no_grad(), backend.prepare(job) as session:
            return {
                name: tensor.to(caller_device, copy=True)
                for name, tensor in session.run(inputs).items()
            }
