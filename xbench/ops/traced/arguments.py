"""Calling a user's `make_inputs` and `reference`, and naming what each returns."""

import inspect
import random
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from xbench.dtypes import FACTS, name_of
from xbench.errors import UsageError, listed
from xbench.ops.interface import Function, Operand, Tensors
from xbench.ops.random_bits import stream_key
from xbench.ops.traced.bound import as_real
from xbench.ops.traced.op import TracedOp, call_with, keywords_of
from xbench.schema.case import Case, Param
from xbench.user_code import describe

Arguments = dict[str, Any]
"""The reference's, by name and in its order: tensors and scalars."""
_SCALARS = (bool, int, float, str, type(None), torch.dtype)


class OnDevice(TorchFunctionMode):
    """Whatever device the code names, as many a `make_inputs` says "cuda"."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if func is Tensor.to:
            args = [self._device if isinstance(a, str | torch.device) else a for a in args]
        kwargs = kwargs or {}
        return func(*args, **kwargs | {"device": self._device} if "device" in kwargs else kwargs)


@contextmanager
def _seeded(seed: int, number: int) -> Iterator[None]:
    key, before = (
        stream_key(seed, "inputs", number) % 2**32,
        (random.getstate(), np.random.get_state()),
    )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(key)
            random.seed(key)
            np.random.seed(key)
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _as_made(
    op: TracedOp,
    dtype: str | None,
    params: Mapping[str, Param],
    seed: int,
    number: int,
    device: str,
) -> Arguments:
    given: dict[str, object] = dict(params)
    if "device" in op.keywords:
        given["device"] = "cpu"
    if op.keyword_dtype is not None:
        name = dtype or op.keyword_dtype
        given["dtype"] = name if isinstance(op.keywords["dtype"], str) else getattr(torch, name)
    try:
        with (
            _seeded(seed, number),
            redirect_stdout(sys.stderr),
            torch.device(device),
            OnDevice(device),
        ):
            made = call_with(op.make_inputs, given)
    except (Exception, SystemExit) as error:
        sizes = " ".join(f"{name}={params[name]}" for name in op.sizes)
        where = f" with {sizes}" if sizes else ""
        cause = str(error) if op.is_problem and type(error) is UsageError else describe(error)
        what = "its inputs cannot be made" if op.is_problem else "make_inputs fails"
        raise UsageError(f"{op.source}: {what}{where}: {cause}") from None
    return _named_inputs(op, made, params)


def requiring_grad(op: TracedOp, case: Case) -> list[str]:
    """The inputs that `make_inputs` gives with requires_grad."""
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            made = _as_made(op, case.dtype, case.params, 0, 0, "meta")
        except UsageError:
            made = _as_made(op, case.dtype, case.params, 0, 0, "cpu")
    return [name for name, tensor in tensors_of(made).items() if tensor.requires_grad]


def make_arguments(
    op: TracedOp,
    dtype: str | None,
    params: Mapping[str, Param],
    seed: int = 0,
    number: int = 0,
    device: str = "cpu",
) -> Arguments:
    """With no `dtype`, as `make_inputs` gives them. Raises UsageError."""
    arguments = _as_made(op, dtype, params, seed, number, device)
    converts = dtype is not None and op.keyword_dtype is None and op.own_dtype not in (None, dtype)
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            _require_supported(op, f"the input {name}", value)
            if value.is_meta and device != "meta":
                raise UsageError(
                    f"{op.source}: make_inputs keeps {name} between calls. Make it anew."
                )
            wanted = dtype if converts and name_of(value.dtype) == op.own_dtype else None
            value = value.detach().resolve_conj().resolve_neg()
            arguments[name] = value.to(getattr(torch, wanted)) if wanted else value
    return arguments


def shapes_only(op: TracedOp, dtype: str | None, params: Mapping[str, Param]) -> Arguments:
    """With tensors that hold no values, unless `make_inputs` needs to read some."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return make_arguments(op, dtype, params, device="meta")
    except UsageError:
        return make_arguments(op, dtype, params)


def _named_inputs(op: TracedOp, made: object, params: Mapping[str, Param]) -> Arguments:
    wanted = keywords_of(op.reference)
    if isinstance(made, Mapping):
        found = {str(name): value for name, value in made.items()}
    else:
        values = list(made) if isinstance(made, tuple | list) else [made]
        names = [*wanted, *(f"x{at}" for at in range(len(wanted), len(values)))]
        found = dict(zip(names, values, strict=False))
    for name, value in found.items():
        found[name] = value = value.item() if isinstance(value, np.generic) else value
        if not name.isidentifier():
            raise UsageError(f"{op.source}: make_inputs returns {name!r}, which is not a name.")
        leaves = tree_leaves(tuple(value) if isinstance(value, torch.Size) else value)
        if not isinstance(value, Tensor) and not all(isinstance(each, _SCALARS) for each in leaves):
            raise UsageError(
                f"{op.source}: make_inputs returns {name} with the type {type(value).__name__}. "
                "Return each tensor by itself, beside numbers, strings or tuples of those."
            )
    if not any(isinstance(value, Tensor) for value in found.values()):
        raise UsageError(
            f'{op.source}: make_inputs returns no tensor. Return a dict, as {{"x": x}}.'
        )
    for name, default in wanted.items():
        if name not in found and (name in params or isinstance(default, _SCALARS)):
            found[name] = params.get(name, default)
        elif name not in found and default is inspect.Parameter.empty:
            raise UsageError(
                f"{op.source}: the reference takes {name}, but make_inputs returns only "
                f"{listed(list(found))}."
            )
    return {name: found[name] for name in (*wanted, *found) if name in found}


def _require_supported(op: TracedOp, what: str, tensor: Tensor) -> None:
    if name_of(tensor.dtype) not in FACTS or tensor.layout != torch.strided or tensor.is_nested:
        raise UsageError(
            f"{op.source}: {what} is a {tensor.layout} tensor of {name_of(tensor.dtype)}. Use a "
            f"strided one of {', '.join(FACTS)}."
        )


def tensors_of(arguments: Arguments) -> Tensors:
    return {name: value for name, value in arguments.items() if isinstance(value, Tensor)}


def operands_of(arguments: Arguments) -> dict[str, Operand]:
    """Nothing says which are weights, so those are taken to be that lack the first's shape."""
    tensors = tensors_of(arguments)
    first = next(iter(tensors.values())).shape
    return {
        name: Operand(
            tuple(tensor.shape),
            name_of(tensor.dtype),
            shared=tensor.shape != first,
            strides=None if tensor.is_contiguous() else tensor.stride(),
        )
        for name, tensor in tensors.items()
    }


def call_reference(reference: Function, arguments: Arguments) -> object:
    """In order as far as it can be, for a function of PyTorch's that has no signature."""
    try:
        parameters = inspect.signature(getattr(reference, "forward", reference)).parameters
    except (TypeError, ValueError):
        return reference(*arguments.values())
    kinds = {each.kind for each in parameters.values()}
    rest = dict(arguments)
    leading = [
        rest.pop(k) for k, p in parameters.items() if p.kind is p.POSITIONAL_ONLY and k in rest
    ]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        by_name = [k for k, p in parameters.items() if p.kind is p.KEYWORD_ONLY]
        leading += [rest.pop(name) for name in list(rest) if name not in by_name]
    return reference(*leading, **rest)


def named_outputs(op: TracedOp, returned: object, arguments: Arguments) -> Tensors:
    """One is `y`, and several are `y0`, `y1` and so on, unless they come in a dict."""
    if isinstance(returned, Mapping):
        found = {str(name): value for name, value in returned.items() if value is not None}
    else:
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        values = [value for value in values if value is not None]
        stem = "out" if any(name.rstrip("0123456789") == "y" for name in arguments) else "y"
        found = {f"{stem}{at if len(values) > 1 else ''}": v for at, v in enumerate(values)}
    if not any(isinstance(value, Tensor) for value in found.values()):
        raise UsageError(
            f"{op.source}: the reference returns no tensor, but {type(returned).__name__}. "
            "Return a tensor, or a tuple or dict of them."
        )
    for name, value in found.items():
        if not isinstance(value, Tensor):
            raise UsageError(
                f"{op.source}: the reference returns {name} with the type {type(value).__name__}. "
                "Return only tensors."
            )
        if not name.isidentifier() or name in arguments:
            raise UsageError(
                f"{op.source}: the reference returns {name!r}, which is an input's name or no "
                f"name at all. Use one such as {name if name in arguments else 'y'}_out."
            )
        _require_supported(op, f"the output {name}", value)
    return found


def runs(op: TracedOp, case: Case) -> bool:
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr), torch.no_grad():
            warnings.simplefilter("ignore")
            arguments = make_arguments(op, case.dtype, case.params)
            returned = call_reference(op.reference_of(case.params), arguments)
            outputs = named_outputs(op, returned, arguments)
    except Exception:
        return False
    return not any(as_real(tensor).isnan().any() for tensor in outputs.values())
