"""A torch.nn.Module as a kernel: made for each case, with the op's inputs as its weights."""

import copy
import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor, nn

from xbench.backends.base import Job
from xbench.backends.binding import called_kernel, needed_inputs
from xbench.backends.calls import Call, constants_of, likely_call, likely_meaning
from xbench.backends.signatures import parameters_of
from xbench.errors import Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors

_FIRST_VALUES = {"weight": 1, "bias": 0}


def module_kernel(given: type[nn.Module] | nn.Module, call: Call | None, job: Job) -> Kernel:
    """`call` is that of a class's constructor, or else of an instance."""
    named: list[str] = []
    if isinstance(given, nn.Module):
        module, forward = copy.deepcopy(given), call
    else:
        module, named, forward = *_construct(given, call, job), None
        job = dataclasses.replace(job, variant={})
    module.to(job.device.torch_device, getattr(torch, job.case.dtype)).eval()
    weights = _weights(module, job, forward.names if forward else [])
    rest = [name for name in job.op_case.inputs if name not in weights]
    offered = [*rest, *job.case.params, *job.op_case.signature.scalars]
    if forward is None:
        forward = likely_call(parameters_of(module) or [], offered, rest)
        left = [name for name in needed_inputs(job.op_case.signature) if name in rest]
        if missing := [name for name in left if name not in {*forward.names, *named}]:
            raise Unsupported(
                f"This case has the input {missing[0]}, and the module has no parameter for it. "
                f"Name it {missing[0]}, or call the module from a function."
            )
    kernel = called_kernel(module, forward, job, [*weights, *named])

    def launch(pairs: list[tuple[Tensor, Tensor]], call_forward: Launch) -> object:
        for weight, operand in pairs:
            weight.data = operand
        return call_forward()

    places = {name: places_of(module, weight) for name, weight in weights.items()}

    def bind(operands: Tensors) -> Launch:
        pairs = [(weight, operands[name].view_as(weight)) for name, weight in weights.items()]
        if not any(operand.requires_grad for _, operand in pairs):
            return functools.partial(launch, pairs, kernel.bind(operands))
        # Autograd must see the operands themselves. It calls each launch before it binds the next.
        for name, (_, operand) in zip(weights, pairs, strict=True):
            for holder, key in places[name]:
                holder[key] = operand
        return kernel.bind(operands)

    return dataclasses.replace(kernel, bind=bind)


def places_of(module: nn.Module, weight: Tensor) -> list[tuple[dict[str, Any], str]]:
    """Where the module and its parts hold a parameter or a buffer, which may be tied."""
    holders = (each for part in module.modules() for each in (part._parameters, part._buffers))
    return [(each, key) for each in holders for key, value in each.items() if value is weight]


def _construct(kind: type[nn.Module], call: Call | None, job: Job) -> tuple[nn.Module, list[str]]:
    """The module, and the names that it was given."""
    constants = constants_of(job)
    offered = [name for name in constants if name not in job.op.optional]
    call = call or likely_call(parameters_of(kind.__init__)[1:], offered, ())  # type: ignore[index]
    if strange := [name for name in call.names if name not in constants]:
        raise Unsupported(
            f"{kind.__name__} is made before there are tensors, and {strange[0]} is none of "
            f"{', '.join(offered)}. Say how to make it, as in {kind.__name__}(hidden, eps)."
        )
    args, keywords = call.with_values(constants)
    more = {name: value for name, value in job.variant.items() if name not in call.names}
    return kind(*args, **keywords | more), call.names


def _weights(module: nn.Module, job: Job, taken: list[str]) -> dict[str, Tensor]:
    """By input: the parameter that has its name or a usual one for it, or else its shape."""
    inputs, forward = job.op_case.inputs, [each.name for each in parameters_of(module) or []]
    free = [name for name in list(inputs)[1:] if name not in {*taken, *forward}]
    own: dict[str, Tensor] = dict([*module.named_parameters(), *module.named_buffers()])
    found = {}
    for path in list(own):
        name = likely_meaning(path.replace(".", "_"), free)
        if name := name or likely_meaning(path.rpartition(".")[2], free):
            found[name] = own.pop(path)
            free.remove(name)
    found |= _by_shape(own, {name: inputs[name].shape for name in free if inputs[name].shared})
    for name, weight in found.items():
        if weight.squeeze().shape != tuple(size for size in inputs[name].shape if size != 1):
            raise Unsupported(
                f"Its {name} has shape {list(weight.shape)}, and this case's has "
                f"{list(inputs[name].shape)}. Give its class, so that it is made for each case."
            )
    return found


def _by_shape(own: dict[str, Tensor], shapes: dict[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """Their order is no evidence, and a bad guess would call a correct module wrong."""
    found = {}

    def fitting(name: str) -> list[str]:
        return [
            k for k, v in own.items() if isinstance(v, nn.Parameter) and v.shape == shapes[name]
        ]

    for name in (name for name in shapes if name in _FIRST_VALUES):
        if len(paths := [k for k in fitting(name) if (own[k] == _FIRST_VALUES[name]).all()]) == 1:
            found[name] = own.pop(paths[0])
    for name in [name for name in shapes if name not in found]:
        if len(paths := fitting(name)) > 1:
            raise Unsupported(
                f"Any of its parameters {', '.join(paths)} could be the input {name}. "
                f"Name that one {name}."
            )
        if paths:
            found[name] = own.pop(paths[0])
    return found
