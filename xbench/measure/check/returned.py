"""Naming what a launch returned, and checking it against the case's shapes and dtypes."""

from collections.abc import Mapping

import torch

from xbench.dtypes import name_of
from xbench.errors import Unsupported, Wrong
from xbench.measure.session import Kernel
from xbench.ops.interface import Operand, Tensors

PLAIN = frozenset([type(None), torch.Tensor, tuple, list, dict])
HAS_SHAPE = "has shape"


def unpacked(returned: object) -> object:
    if isinstance(returned, Mapping):
        return dict(returned.items())
    return tuple(returned) if isinstance(returned, tuple | list) else returned


def name_outputs(
    returned: object,
    operands: Tensors,
    wanted: Mapping[str, Operand],
    kernel: Kernel,
    overwrites: Mapping[str, str],
    device: torch.device,
) -> Tensors:
    """The launch's own tensors, not copies, each in the shape that the op gives it."""
    found: dict[str, object] = {}
    if kernel.in_place:
        found.update({new: operands[old] for new, old in overwrites.items() if old in operands})
    if isinstance(returned, Mapping):
        found.update({name: value for name, value in returned.items() if value is not None})
    elif returned is not None:
        values = returned if isinstance(returned, tuple | list) else [returned]
        values = [value for value in values if value is not None]
        if all(any(value is operands[name] for name in kernel.buffers) for value in values):
            values = []
        unfilled = [name for name in wanted if name not in kernel.buffers]
        names = unfilled if len(values) <= len(unfilled) else list(wanted)
        found.update(zip(names, values, strict=False))
    found.update({name: operands[name] for name in kernel.buffers})

    if missing := ", ".join(name for name in wanted if name not in found):
        if kernel.ignored and next(iter(wanted)) in found:
            raise Unsupported(f"It gives no {missing}, and does not take {kernel.ignored[0]}.")
        raise Wrong(f"it returned no {missing}: this case's outputs are {', '.join(wanted)}")
    # The problem sets' own harnesses allow no other shape.
    axes = 0 if kernel.is_solution else max((e.dim() for e in operands.values()), default=0)
    return {name: _conform(name, found[name], wanted[name], device, axes) for name in wanted}


def _conform(
    name: str, value: object, operand: Operand, device: torch.device, axes: int
) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise Wrong(f"{name} is a {type(value).__name__}, expected a tensor")
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_neg():
        kind = "negated view" if type(value) is torch.Tensor else type(value).__name__
        raise Wrong(
            f"{name} is a {kind}, which could do its work when it is read, outside the timer. "
            "Return a plain tensor"
        )
    if value.layout != torch.strided:
        raise Wrong(f"{name} has the layout {value.layout}, expected a dense tensor")
    if value.device != device:
        raise Wrong(f"{name} is on {value.device}, expected {device}")
    dtype = name_of(value.dtype)
    if dtype != operand.dtype:
        is_fp8 = dtype.startswith("float8") and operand.dtype == "int8"
        advice = ". For a norm's fp8 codes, give --quant-dtype fp8" * is_fp8
        raise Wrong(f"{name} has dtype {dtype}, expected {operand.dtype}{advice}")
    value = value.resolve_conj()
    # A reduced output may keep its reduced axis, as with keepdim=True.
    if value.shape == (*operand.shape, 1) and len(operand.shape) < axes:
        return value.squeeze(-1)
    if value.shape != operand.shape:
        raise Wrong(f"{name} {HAS_SHAPE} {list(value.shape)}, expected {list(operand.shape)}")
    return value
