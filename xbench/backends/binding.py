"""Binding a case's tensors and parameters to a function's arguments, by name."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING

from xbench.errors import Unsupported
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Function, Tensors

if TYPE_CHECKING:
    from xbench.backends.base import Job


def kernel_of(function: Function, job: Job, takes_views: bool = False) -> Kernel:
    op, case = job.op, job.case
    parameters = _parameters(function)
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    has_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters)
    inputs, outputs = job.op_case.inputs, job.op_case.outputs

    if missing := [name for name in inputs if name not in named and not has_kwargs]:
        raise Unsupported(
            f"This case has the input {missing[0]}, which the function does not name."
        )
    if unnamed := [name for name in job.variant if name not in named and not has_kwargs]:
        raise Unsupported(f"--set gives {unnamed[0]}, which the function does not name.")

    # `rstd` names a flag and an output. It is the output if the function takes other outputs too.
    has_outputs = any(name in named and name not in case.params for name in outputs)
    buffers = tuple(name for name in outputs if name in named and has_outputs)
    constants: dict[str, object] = {}
    for name in (*named, *(case.params if has_kwargs else ())):
        if name in inputs or name in buffers:
            continue
        if name in op.optional and (has_outputs or name not in case.params or _is_input(job, name)):
            constants[name] = None
        elif name in case.params:
            constants[name] = case.params[name]
        elif name not in job.variant and named[name].default is inspect.Parameter.empty:
            offered = ", ".join(dict.fromkeys([*inputs, *case.params, *outputs]))
            raise Unsupported(f"The function needs {name!r}, but {op.name} offers only {offered}.")
    constants.update(job.variant)
    leading = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]

    def bind(operands: Tensors) -> Launch:
        keywords = {**constants, **operands}
        positional = [keywords.pop(p.name, p.default) for p in leading]
        return functools.partial(function, *positional, **keywords)

    ignored = tuple(name for name in op.changed(case) if name not in named and not has_kwargs)
    in_place = bool(getattr(function, "in_place", False))
    return Kernel(bind, buffers, in_place=in_place, ignored=ignored, takes_views=takes_views)


def has_parameter(function: Function, name: str) -> bool:
    """`**kwargs` does not count, as it is how a function ignores what it does not know."""
    return any(parameter.name == name for parameter in _parameters(function))


def _is_input(job: Job, flag: str) -> bool:
    """Whether turning this boolean parameter on would add an input of the same name."""
    enabled = job.case.model_copy(update={"params": {**job.case.params, flag: True}})
    return flag in job.op.inputs(enabled)


def _parameters(function: Function) -> list[inspect.Parameter]:
    try:
        # A torch.nn.Module hides its signature behind *args and **kwargs.
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):
        raise Unsupported(
            "The function has no signature to read: wrap it in one that names its inputs."
        ) from None
