"""Any op's forward as PyTorch code, and its gradients from autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from xbench.ops.bound import Expected
from xbench.ops.interface import Function, OpCase, Tensors
from xbench.ops.rowwise.op import Op, Rows
from xbench.ops.traced.arguments import call_reference, named_outputs
from xbench.ops.traced.op import TracedOp, call_with

Forward = Callable[[Tensors], Tensors]


def source_of(forward: OpCase) -> str:
    """What messages call the op."""
    return forward.op.source if isinstance(forward.op, TracedOp) else forward.op.name


def forward_function(forward: OpCase, meta: bool = False, for_bound: bool = False) -> Forward:
    """With `meta`, one for tensors that hold no values."""
    op, signature = forward.op, forward.signature
    if uses_row_reference(forward):
        return functools.partial(_by_rows, forward)
    if not isinstance(op, TracedOp):
        own = op.for_autograd(forward.case) if for_bound else op.fused(forward.case)
        assert own is not None
        return functools.partial(_by_name, own, forward)
    reference = op.reference_of(forward.case.params, meta)

    def call(tensors: Tensors) -> Tensors:
        given = {**signature.scalars, **tensors}
        arguments = {name: given[name] for name in signature.arguments or ()}
        return named_outputs(op, call_reference(reference, arguments), arguments)

    return call


def uses_row_reference(forward: OpCase) -> bool:
    """A row-wise op's own PyTorch code stands in for a `reference` that is more than its result."""
    if not isinstance(op := forward.op, Op):
        return False
    if op.fused(forward.case) is None:
        return True
    width, row = op.fold(forward.case).width, {}
    for name, operand in forward.inputs.items():
        shape = operand.shape if operand.shared else (1, width)
        row[name] = torch.ones(shape, dtype=torch.float64, requires_grad=True)
    with suppress(Exception), torch.enable_grad():
        found = op.reference(forward.case, Rows(row, {})).values()
        bare = [each for each in found if isinstance(each, Tensor)]
        return len(bare) == len(found) and any(each.requires_grad for each in bare)
    return False


def _by_rows(forward: OpCase, tensors: Tensors) -> Tensors:
    assert isinstance(forward.op, Op)
    outer, _, inner = forward.op.fold(forward.case)
    rows = {
        name: tensor.double()
        if forward.inputs[name].shared
        else tensor.double().reshape(outer, -1, inner).transpose(1, 2).flatten(0, 1)
        for name, tensor in tensors.items()
    }
    outputs = {}
    for name, found in forward.op.reference(forward.case, Rows(rows, {})).items():
        value, operand = (
            found.value if isinstance(found, Expected) else found,
            forward.outputs[name],
        )
        whole = value.reshape(outer, inner, -1).transpose(1, 2).reshape(operand.shape)
        outputs[name] = whole.to(getattr(torch, operand.dtype))
    return outputs


def _by_name(function: Function, forward: OpCase, tensors: Tensors) -> Tensors:
    op, case = forward.op, forward.case
    returned = call_with(function, {**case.params, **dict.fromkeys(op.optional), **tensors})
    if isinstance(returned, Mapping):
        return {name: returned[name] for name in forward.outputs}
    values = returned if isinstance(returned, tuple | list) else [returned]
    return dict(zip(forward.outputs, (each for each in values if each is not None), strict=True))


def run_with_leaves(
    function: Forward, forward: OpCase, tensors: Mapping[str, Tensor], wanted: Sequence[str]
) -> tuple[Tensors, Tensors]:
    """The leaves that stand for the `wanted` inputs, and the outputs. No input is changed."""
    leaves = {name: tensors[name].detach().requires_grad_() for name in wanted}
    with torch.enable_grad():
        given = {name: leaves.get(name, tensors[name]) for name in forward.inputs}
        return leaves, function(
            {k: v.clone() if forward.inputs[k].mutable else v for k, v in given.items()}
        )


def gradients(leaves: Tensors, outputs: Sequence[Tensor], incoming: Sequence[Tensor]) -> Tensors:
    """By leaf, for those that the outputs depend on."""
    # On this thread, which is the one that is traced, timed or profiled.
    with torch.autograd.set_multithreading_enabled(False):
        found = torch.autograd.grad(outputs, list(leaves.values()), incoming, allow_unused=True)
    return {name: each for name, each in zip(leaves, found, strict=True) if each is not None}
