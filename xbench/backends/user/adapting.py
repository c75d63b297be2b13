"""From whatever the user named to a Kernel, and what to say when it does not fit or is wrong."""

import dataclasses
import time
from contextlib import suppress
from inspect import Parameter

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from xbench.backends.base import Job
from xbench.backends.binding import DoesNotFit, called_kernel, kernel_of
from xbench.backends.calls import Call, likely_call, likely_meaning, names_on_offer
from xbench.backends.signatures import autograd_class, parameters_of, schema_of
from xbench.backends.user.model import model_kernel
from xbench.backends.user.module import module_kernel
from xbench.errors import Unsupported
from xbench.measure.session import Kernel
from xbench.ops.interface import Function
from xbench.ops.problems.kernelbench import ModelOp
from xbench.ops.strides import copy_as


def adapted(target: Function, call: Call | None, job: Job, typed: str | None) -> Kernel:
    """`typed` is how the user named it, without any call. It is None for a Python object."""
    if (owner := autograd_class(target)) is not None:
        target = owner.apply
    is_class = isinstance(target, type) and issubclass(target, nn.Module)
    if is_class and isinstance(job.op, ModelOp):
        return model_kernel(job, target)  # type: ignore[arg-type]
    if is_class or (call is not None and isinstance(target, nn.Module)):
        kernel = _probed(module_kernel(target, call, job), job)  # type: ignore[arg-type]
    elif call is not None:
        kernel = _probed(called_kernel(target, call, job), job)
    else:
        kernel = _by_its_signature(target, job, typed)
    hint = kernel.hint + _not_given(target, call, kernel, job)
    return dataclasses.replace(kernel, takes_views=True, hint=hint)


def gradient_in(target: Function, forward: Job) -> str | None:
    """A parameter that the forward cannot fill, and whose name says that it is a gradient."""
    needed = (each.name for each in parameters_of(target) or () if each.default is each.empty)
    unfilled = (name for name in needed if name not in names_on_offer(forward))
    return next((name for name in unfilled if likely_meaning(name, ["grad_y"])), None)


def suggested_call(target: Function, job: Job, typed: str | None) -> tuple[Call, str]:
    """The call that the user probably means, and how to type it."""
    offered = names_on_offer(job)
    parameters = parameters_of(target) or [Parameter("args", Parameter.VAR_POSITIONAL)]
    # `e` or `arg2` may be eps, and `block` is not.
    numbers = [
        name
        for name, value in job.case.stated.items()
        if type(value) is float
        and any(each.name.lower().startswith((name[0], "arg")) for each in parameters)
    ]
    order = job.op_case.signature.arguments or [*job.op_case.inputs, *numbers]
    # PyTorch's functions take this one as a tuple only. Its modules also take a number.
    call = likely_call(parameters, offered, order, tuples=["normalized_shape"])
    names = ", ".join(dict.fromkeys(name for name in call.names if name in offered))
    return call, f"'{typed}{call}'" if typed else f"lambda {names}: function{call}"


def _by_its_signature(target: Function, job: Job, typed: str | None) -> Kernel:
    try:
        kernel = kernel_of(target, job)
    except DoesNotFit as error:
        if isinstance(target, nn.Module):
            return _probed(module_kernel(target, None, job), job)
        if not job.is_backward and (gradient := gradient_in(target, job)):
            raise Unsupported(f"{error} If {gradient} is a gradient, give --backward.") from None
        offered, (call, how) = names_on_offer(job), suggested_call(target, job, typed)
        on_offer = "" if "offers only" in str(error) else f" On offer are {', '.join(offered)}."
        derivative = job.op_case.signature.derivative
        helps = {*(derivative.incoming if derivative else job.op_case.inputs)} <= {*call.names}
        advice = f"{on_offer} Say how to call it, such as {how}" if helps else on_offer
        if helps and (own := [name for name in call.names if name not in offered]):
            flag = f"--set {own[0]}=VALUE" if typed else f"variants={{{own[0]!r}: [VALUE]}}"
            advice += f", with a value in place of {' and '.join(own)}. Or add {flag}."
        raise Unsupported(f"{error}{advice}") from None
    schema = schema_of(target)
    return _probed(kernel, job) if schema is not None and schema.is_mutable else kernel


def _probed(kernel: Kernel, job: Job) -> Kernel:
    """It works in place if one call on dummies returns nothing but its buffers, or an input."""
    inputs, outputs = job.op_case.inputs, job.op_case.outputs
    replaced = job.op_case.overwrites.keys() & outputs.keys() - set(kernel.buffers)
    if kernel.in_place or (kernel.buffers and not replaced) or not job.case.elements:
        return kernel
    began, in_place, on = time.perf_counter(), False, job.device.torch_device
    # The first real call reports any error.
    with suppress(Exception):
        dummies = {
            name: copy_as(
                each, torch.zeros(each.shape, dtype=getattr(torch, each.dtype), device=on)
            )
            for name, each in (inputs | {name: outputs[name] for name in kernel.buffers}).items()
        }
        results = (each for each in tree_leaves(kernel.bind(dummies)()) if each is not None)
        found = {each.data_ptr() for each in results}
        found -= {dummies[name].data_ptr() for name in kernel.buffers}
        in_place = not found or any(dummies[name].data_ptr() in found for name in inputs)
    return dataclasses.replace(kernel, in_place=in_place, first_call_s=time.perf_counter() - began)


def _not_given(target: Function, call: Call | None, kernel: Kernel, job: Job) -> str:
    """The parameters that it did not get, and that differ from the op's default or from its own."""
    params = job.case.params
    # A kernel of another quantisation fails by its outputs' shapes or dtypes, which says more.
    found = {name: "" for name in kernel.ignored if name not in ("quant", "quant_dtype")}
    own = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
    parameters = (parameters_of(own) or [])[isinstance(target, type) :]
    if call is not None:
        left = [p for p in parameters[len(call.args) :] if p.name not in call.keywords]
    elif job.op_case.signature.arguments is None and not isinstance(target, type):
        left = [each for each in parameters if each.name not in params]
    else:
        left = []
    for each in left:
        name = likely_meaning(each.name, list(params))
        if name and type(each.default) in (int, float) and each.default != params[name]:
            found[name] = f", so it used its own {each.name}={each.default}"
    return "".join(f". It was not given {k}={params[k]}{own}" for k, own in found.items())
