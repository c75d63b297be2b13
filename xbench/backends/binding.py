"""Binding a case's tensors and parameters to a function's arguments."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable
from inspect import Parameter
from typing import TYPE_CHECKING

from xbench.backends.calls import Call, constants_of, names_on_offer
from xbench.backends.signatures import parameters_of
from xbench.errors import Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Function, Signature, Tensors, gradient_of
from xbench.schema.case import SERVING_FORMS, Case

if TYPE_CHECKING:
    from xbench.backends.base import Job


class DoesNotFit(Unsupported):
    """A function's parameters are not those that the op offers."""


def is_forward(names: Iterable[str], job: Job) -> bool:
    """Whether the job is a backward pass, and a kernel that takes these names no gradient."""
    derivative = job.op_case.signature.derivative
    return derivative is not None and set(derivative.incoming).isdisjoint(names)


def kernel_of(function: Function, job: Job, takes_views: bool = False) -> Kernel:
    if is_forward(names_of(function), job):
        from xbench.backends.autograd import differentiated

        return differentiated(kernel_of(function, job.forward, takes_views), job)
    parameters, signature = parameters_of(function), job.op_case.signature
    if parameters is None and signature.arguments is None:
        raise DoesNotFit("The function has no signature to read.")
    parameters = [Parameter("args", Parameter.VAR_POSITIONAL)] if parameters is None else parameters
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    has_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if unnamed := [name for name in job.variant if name not in named and not has_kwargs]:
        raise Unsupported(f"--set gives {unnamed[0]}, which the function does not name.")
    make = _by_name if signature.arguments is None else _as_the_reference
    kernel = make(function, job, parameters, named)
    # Where the reference only changes its inputs, a function need not return them.
    changed = [name for name, operand in signature.inputs.items() if operand.mutable]
    all_changed = all(signature.overwrites.get(name) in changed for name in signature.outputs)
    in_place = bool(getattr(function, "in_place", False)) or all_changed
    return dataclasses.replace(kernel, in_place=in_place, takes_views=takes_views)


def called_kernel(function: Function, call: Call, job: Job, filled: Collection[str] = ()) -> Kernel:
    """`filled` are the inputs that reach it in another way, as a module's weights do."""
    signature, constants, names = job.op_case.signature, constants_of(job), call.names
    if strange := [name for name in names if name not in names_on_offer(job)]:
        raise Unsupported(
            f"The call names {strange[0]}, but {job.op.name} offers only "
            f"{', '.join(names_on_offer(job))}."
        )
    if missing := [name for name in needed_inputs(signature) if name not in {*names, *filled}]:
        raise Unsupported(f"This case has the input {missing[0]}, which the call does not name.")
    # `rstd` names a flag and an output. It is the output if the call has other outputs too.
    has_outputs = any(name in names and name not in job.case.params for name in signature.outputs)
    buffers = tuple(name for name in signature.outputs if name in names and has_outputs)
    for name in job.op.optional:
        if name in job.case.params and (has_outputs or _is_input(job, name)):
            constants[name] = None
    more = {name: value for name, value in job.variant.items() if name not in names}

    def bind(operands: Tensors) -> Launch:
        args, keywords = call.with_values({**constants, **operands})
        return functools.partial(function, *args, **keywords | more)

    ignored = tuple(name for name in _to_be_read(job) if not takes({*names, *filled}, name))
    return Kernel(bind, buffers, bool(getattr(function, "in_place", False)), ignored=ignored)


def _by_name(
    function: Function, job: Job, parameters: list[Parameter], named: dict[str, Parameter]
) -> Kernel:
    op, case = job.op, job.case
    has_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters)
    inputs, outputs = job.op_case.inputs, job.op_case.outputs
    signature = job.op_case.signature
    needed = inputs if signature.derivative is None else needed_inputs(signature)
    if missing := [name for name in needed if name not in named and not has_kwargs]:
        raise DoesNotFit(f"This case has the input {missing[0]}, which the function does not name.")

    # `rstd` names a flag and an output. It is the output if the function takes other outputs too.
    has_outputs = any(name in named and name not in case.params for name in outputs)
    buffers = tuple(name for name in outputs if name in named and has_outputs)
    constants: dict[str, object] = {}
    params = {**case.params, **signature.scalars}
    own = [name for name, parameter in named.items() if _keeps_default(parameter, case)]
    for name in (*named, *((*case.stated, *signature.scalars) if has_kwargs else ())):
        if name in inputs or name in buffers or name in own:
            continue
        if name in op.optional and (has_outputs or name not in case.params or _is_input(job, name)):
            constants[name] = None
        elif name in params:
            constants[name] = params[name]
        elif name not in job.variant and named[name].default is Parameter.empty:
            offered = ", ".join(dict.fromkeys([*inputs, *params, *outputs]))
            raise DoesNotFit(f"The function needs {name!r}, but {op.name} offers only {offered}.")
    constants.update(job.variant)
    leading = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]

    def bind(operands: Tensors) -> Launch:
        keywords = constants | {k: v for k, v in operands.items() if k in named or has_kwargs}
        positional = [keywords.pop(p.name, p.default) for p in leading]
        return functools.partial(function, *positional, **keywords)

    ignored = tuple(name for name in _to_be_read(job) if not takes(named, name) and not has_kwargs)
    return Kernel(bind, buffers, ignored=ignored)


def _as_the_reference(
    function: Function, job: Job, parameters: list[Parameter], named: dict[str, Parameter]
) -> Kernel:
    """It gets the reference's arguments, by name or else in order, and may take more."""
    signature, params = job.op_case.signature, job.case.params
    inputs, outputs, kinds = signature.inputs, signature.outputs, {p.kind for p in parameters}
    free = {name: each for name, each in named.items() if name not in job.variant}
    given, left = _match_arguments(free, signature, kinds)
    given |= {name: name for name in free if name not in given and name in {*outputs, *params}}
    for name, parameter in free.items():
        if name not in given and parameter.default is Parameter.empty:
            unfilled = [each for each in outputs if each not in given.values()]
            size = next((each for each in params if each.lower() == name.lower()), None)
            if size is None and not unfilled:
                offered = ", ".join(dict.fromkeys([*inputs, *signature.scalars, *params, *outputs]))
                raise DoesNotFit(
                    f"The function needs {name!r}, but {job.op.name} offers only {offered}."
                )
            given[name] = size or unfilled[0]
    rest = left if Parameter.VAR_POSITIONAL in kinds else []
    if not rest and Parameter.VAR_KEYWORD in kinds:
        given |= {name: name for name in left if name not in {*given, *job.variant}}
    if missing := [
        name for name in needed_inputs(signature) if name not in {*given.values(), *rest}
    ]:
        raise DoesNotFit(
            f"This case has the input {missing[0]}, which the function does not take. It should "
            f"take ({', '.join(signature.arguments or ())}), by name or in that order."
        )
    in_order = (Parameter.POSITIONAL_ONLY, *[Parameter.POSITIONAL_OR_KEYWORD] * bool(rest))
    leading = [each for each in parameters if each.kind in in_order]

    def bind(operands: Tensors) -> Launch:
        values = {**params, **signature.scalars, **operands}
        keywords = {name: values[source] for name, source in given.items()} | job.variant
        positional = [keywords.pop(each.name, each.default) for each in leading]
        return functools.partial(function, *positional, *(values[k] for k in rest), **keywords)

    passed = {*given.values(), *rest}
    ignored = tuple(name for name in _to_be_read(job) if name not in passed)
    buffers = tuple(name for name in outputs if name in given.values())
    # A function that takes its output first, under a name of its own, gets an input there.
    guessed = ", ".join(f"{name}={source}" for name, source in given.items() if name != source)
    is_unsure = any(given.get(name) != name for name in buffers) and len(given) > len(buffers)
    hint = f". Its arguments were matched in order ({guessed}): if that is wrong, rename them"
    return Kernel(bind, buffers, ignored=ignored, hint=hint * is_unsure)


def _match_arguments(
    free: dict[str, Parameter], signature: Signature, kinds: Collection[object]
) -> tuple[dict[str, str], list[str]]:
    """By parameter, the argument that it gets; and the arguments that none gets."""
    inputs, scalars = signature.inputs, signature.scalars
    has_args = Parameter.VAR_POSITIONAL in kinds
    positional = [each for each in free.values() if each.kind is not each.KEYWORD_ONLY]
    needs_others = any(
        p.default is p.empty and p.name not in {*inputs, *scalars} for p in positional
    )
    in_kwargs = Parameter.VAR_KEYWORD in kinds and not (has_args or needs_others)
    by_name = in_kwargs or all(name in free for name in needed_inputs(signature))
    given = {name: name for name in free if name in scalars or (by_name and name in inputs)}
    left = [name for name in signature.arguments or () if name not in given]
    waiting = [each for each in positional if each.name not in given]
    for at, parameter in enumerate(waiting):
        tensors = [name for name in left if name in inputs and not in_kwargs]
        # A function that has room for no more than the tensors does without the scalars.
        only_tensors = len(waiting) - at <= len(tensors) and not has_args
        source = next((k for k in left if k in tensors or (k in scalars and not only_tensors)), "")
        if not source or (
            source in scalars and not _may_take(parameter, scalars[source], signature)
        ):
            continue
        if parameter.name in inputs and parameter.name != source:
            raise DoesNotFit(
                f"The function names {parameter.name}, but in order that is where {source} goes. "
                f"Name every input as the reference does: {', '.join(inputs)}."
            )
        given[parameter.name] = source
        left.remove(source)
    return given, left


def takes(names: Collection[str], parameter: str) -> bool:
    """A backward pass knows of a residual by the gradient of `residual_out`."""
    return parameter in names or gradient_of(f"{parameter}_out") in names


def _to_be_read(job: Job) -> list[str]:
    """The parameters that are not at their defaults, and that the tensors do not show."""
    changed = filter(job.op_case.signature.tells, job.op.changed(job.case))
    return [name for name in changed if name not in ("weight_dtype", "row_stride")]


def needed_inputs(signature: Signature) -> list[str]:
    """A model's buffer, such as a running mean, may have no part in the result.

    A backward pass chooses which of the forward's tensors it reads.
    """
    if signature.derivative is not None:
        return list(signature.derivative.incoming)
    return [name for name, each in signature.inputs.items() if not (each.fixed and each.mutable)]


def _may_take(parameter: Parameter, scalar: object, signature: Signature) -> bool:
    """Not an output's buffer, a size or a tuning constant, as `out`, `N` and `BLOCK=128` are."""
    if parameter.name in (*signature.outputs, "out", "output") or parameter.name.isupper():
        return False
    if (default := parameter.default) is Parameter.empty or default is None:
        return True
    return type(default) is type(scalar) or (type(default), type(scalar)) == (float, int)


def _means_another_thing(parameter: Parameter) -> bool:
    """As `weight_dtype=torch.float32` does, in a function older than the norms' parameter."""
    ours, own = SERVING_FORMS.get(parameter.name), parameter.default
    if ours is None or own is None or own is Parameter.empty:
        return False
    return not isinstance(own, str if isinstance(ours, str) else int | float)


def _keeps_default(parameter: Parameter, case: Case) -> bool:
    """A function that had this name before the op did keeps its default where it is not needed."""
    name = parameter.name
    if name not in case.params or name in case.stated or parameter.default is Parameter.empty:
        return False
    if name == "group":
        return case.params["quant"] != "group"
    return parameter.default is None or _means_another_thing(parameter)


def names_of(function: Function) -> list[str]:
    """`**kwargs` names nothing, as it is how a function ignores what it does not know."""
    return [each.name for each in parameters_of(function) or () if not _means_another_thing(each)]


def _is_input(job: Job, flag: str) -> bool:
    """Whether turning this boolean parameter on would add an input of the same name."""
    enabled = job.case.model_copy(update={"params": {**job.case.params, flag: True}})
    return flag in job.op.inputs(enabled)
