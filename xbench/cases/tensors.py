"""The case that given tensors make: those of `xbench.run`, or of a safetensors file."""

import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from xbench.cases.sweep import combinations
from xbench.dtypes import DTYPES, FACTS
from xbench.errors import UsageError, listed, warn
from xbench.ops.backward.op import Backward, forward_of
from xbench.ops.interface import Operand, Operation
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case


def case_of_tensors(
    op: Operation,
    tensors: Mapping[str, Operand],
    params: Mapping[str, object],
    *,
    extra: bool = False,
) -> Case:
    """A switch or choice that is not given follows from the tensors, as `residual` does.

    With `extra`, tensors that the case does not use are ignored.
    """
    own = forward_of(op)
    case = (
        own.case_of(tensors, params)
        if isinstance(own, TracedOp)
        else _rowwise(own, tensors, params)
    )
    case = op.from_forward(case) if isinstance(op, Backward) else case
    operands = op.inputs(case)
    first, dtype, shape = next(iter(operands)), case.dtype, case.shape
    for name, operand in operands.items():
        if name not in tensors and operand.saved:
            continue
        if name not in tensors:
            raise UsageError(f"there is no tensor {name!r}: this case needs {', '.join(operands)}.")
        if tensors[name].dtype != operand.dtype:
            raise UsageError(
                f"{name} has dtype {tensors[name].dtype}, but beside a {dtype} {first} it must be "
                f"{operand.dtype}: convert it."
            )
        if tensors[name].shape != operand.shape:
            raise UsageError(
                f"{name} has shape {list(tensors[name].shape)}, but beside {first} of "
                f"{list(shape)} it must be {list(operand.shape)}."
                + " Give the sizes with --size."
                * isinstance(own, TracedOp)
            )
    if not extra and (unused := [name for name in tensors if name not in operands]):
        raise UsageError(f"this case has no input {unused[0]!r}, only {', '.join(operands)}.")
    return case


def _rowwise(op: Operation, tensors: Mapping[str, Operand], params: Mapping[str, object]) -> Case:
    # Not `op.case`, as the parameters need not suit this shape.
    anything = Case(op=op.name, shape=(1,) * 8, dtype="float32", params=op.parameters(params))
    first = next(iter(op.inputs(anything)))
    if first not in tensors:
        raise UsageError(f"there is no tensor {first!r}, only: {', '.join(tensors) or 'none'}.")
    shape, dtype = tensors[first].shape, tensors[first].dtype
    if dtype not in DTYPES:
        raise UsageError(f"{first} is {dtype}: convert it to one of {', '.join(DTYPES)}.")

    def mismatches(case: Case) -> tuple[int, int]:
        inputs = op.inputs(case)
        dtypes = sum(tensors[k].dtype != v.dtype for k, v in inputs.items() if k in tensors)
        return len(set(inputs) ^ set(tensors)), dtypes

    free = {name: values for name, values in _choices(op).items() if name not in params}
    candidates = []
    for chosen in combinations(free):
        with suppress(UsageError):
            candidates.append(op.case(shape, dtype, {**params, **chosen}))
    return min(candidates or [op.case(shape, dtype, params)], key=mismatches)


def _choices(op: Operation) -> dict[str, list[object]]:
    """Each switch's and choice's values, the default first."""
    choices = {}
    for name, field in op.Parameters.model_fields.items():
        if field.annotation is bool:
            choices[name] = [field.default, not field.default]
        elif typing.get_origin(field.annotation) is typing.Literal:
            choices[name] = list(dict.fromkeys([field.default, *typing.get_args(field.annotation)]))
    return choices


_DTYPES = {facts.safetensors_name: name for name, facts in FACTS.items()}


def captured_cases(op: Operation, path: Path, params: Mapping[str, Sequence[object]]) -> list[Case]:
    """Only the file's header is read."""
    try:
        with safe_open(str(path), framework="numpy") as file:
            # PyTorch's tools add `format` to every file.
            tensors, metadata = {}, sorted((file.metadata() or {}).keys() - {"format"})
            for name in list(file.keys()):
                info = file.get_slice(name)
                dtype = _DTYPES.get(info.get_dtype(), info.get_dtype())
                tensors[name] = Operand(tuple(info.get_shape()), dtype)
    except (OSError, SafetensorError) as error:
        raise UsageError(
            f"cannot read {path} as safetensors: {error}. Save it with safetensors.torch.save_file."
        ) from None
    try:
        cases = [case_of_tensors(op, tensors, each, extra=True) for each in combinations(params)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    used = dict.fromkeys(name for case in cases for name in op.inputs(case))
    if unused := [repr(name) for name in tensors if name not in used]:
        warn(f"{path}: tensors that are not used: {listed(unused)}. It reads {', '.join(used)}.")
    if metadata:
        names = listed(list(map(repr, metadata)))
        warn(f"{path}: its metadata is not used: {names}. Give parameters as flags.")
    return cases
