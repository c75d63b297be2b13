"""A callable's parameters, also where `inspect` finds none: for an operator, or with pybind."""

import inspect
import re
from inspect import Parameter
from typing import Any

_AUTOGRAD = "torch.autograd.function"


def parameters_of(function: Any) -> list[Parameter] | None:
    if (schema := schema_of(function)) is not None:
        return [
            Parameter(
                each.name,
                Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_ONLY,
                default=each.default_value if each.has_default_value() else Parameter.empty,
            )
            for each in schema.arguments
        ]
    if (owner := autograd_class(function)) is not None:
        # `apply` takes no keywords, and adds `ctx` unless the class has its own `setup_context`.
        has_ctx = owner.setup_context.__module__ == _AUTOGRAD
        return [
            each.replace(kind=each.POSITIONAL_ONLY) if each.kind < each.VAR_POSITIONAL else each
            for each in list(inspect.signature(owner.forward).parameters.values())[has_ctx:]
        ]
    try:
        # A torch.nn.Module hides its signature behind *args and **kwargs.
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):
        return _from_pybind(function)


def autograd_class(function: Any) -> Any:
    """For a subclass of torch.autograd.Function, or its `apply`."""
    is_apply = inspect.ismethod(function) and function.__name__ == "apply"
    owner = function.__self__ if is_apply else function
    return owner if type(owner).__module__ == _AUTOGRAD and isinstance(owner, type) else None


def schema_of(function: Any) -> Any:
    """Of a `torch.library` op that has one overload."""
    if not type(function).__module__.startswith(("torch._ops", "torch._library")):
        return None
    if type(function).__name__ == "OpOverloadPacket":
        first, *others = function.overloads()
        return None if others else getattr(function, first)._schema
    return getattr(getattr(function, "_opoverload", function), "_schema", None)


def _from_pybind(function: Any) -> list[Parameter] | None:
    """Its docstring begins with its signature. Arguments with no name are arg0, arg1 and so on."""
    name, text = getattr(function, "__name__", ""), getattr(function, "__doc__", None) or ""
    found = re.match(rf"{re.escape(name)}\((.*)\) -> ", text)
    if found is None or "pybind11" not in repr(function) + repr(getattr(function, "__self__", "")):
        return None
    parts = re.sub(r"\[[^]]*\]", "", found[1]).split(", ")
    parameters = []
    for part in (part for part in parts if re.match(r"\w+:", part)):
        own = part.partition(":")[0]
        kind = Parameter.POSITIONAL_ONLY if own[:3] == "arg" else Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(Parameter(own, kind, default=None if " = " in part else Parameter.empty))
    return parameters
