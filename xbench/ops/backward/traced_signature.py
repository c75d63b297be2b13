"""One backward pass of an op's reference: which tensors have gradients, and its FLOPs and bytes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from xbench.dtypes import FACTS
from xbench.errors import UsageError
from xbench.ops.backward.op import signature_of
from xbench.ops.backward.reference import forward_function, gradients, run_with_leaves, source_of
from xbench.ops.interface import Derivative, InputSet, OpCase, Operand, Signature, Tensors
from xbench.ops.strides import copy_as
from xbench.ops.traced.arguments import requiring_grad
from xbench.ops.traced.op import TracedOp
from xbench.ops.traced.signature import Costs, storage_of
from xbench.user_code import describe


class _Sources(Costs):
    """Also finds, for each tensor, the inputs that it was computed from."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self.sources = {storage_of(tensor): {name} for name, tensor in inputs.items()}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(op, types, args, kwargs)
        names = set().union(*(self.sources.get(e, ()) for e in _storages((args, kwargs))))
        self.sources.update(dict.fromkeys(_storages(result), names))
        return result


def _storages(tensors: object) -> list[int]:
    return [storage_of(each) for each in tree_leaves(tensors) if isinstance(each, Tensor)]


def find_signature(forward: OpCase) -> Signature:
    """Raises UsageError for an op that has no backward pass."""
    wanted, source = _wanted(forward), source_of(forward)
    if not wanted:
        raise UsageError(f"{source} has no input that can have a gradient: drop --backward.")
    empty = {
        name: torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device="meta")
        for name, operand in forward.inputs.items()
    }
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _signature(forward, empty, wanted, meta=True)
    inputs = InputSet(forward, 0).tensors(torch.device("cpu"))
    try:
        return _signature(forward, inputs, wanted, meta=False)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{source}: autograd cannot differentiate the reference: {describe(error)}"
        ) from None


def _wanted(forward: OpCase) -> list[str]:
    """A model's parameters; and the inputs that `make_inputs` marks, or else every float."""
    op, inputs = forward.op, forward.inputs
    marked = requiring_grad(op, forward.case) if isinstance(op, TracedOp) else []
    chooses = any(not inputs[name].fixed for name in marked)
    return [
        name
        for name, each in inputs.items()
        if _is_real(each) and (name in marked or not (chooses or each.fixed or each.fill == "mask"))
    ]


def _is_real(operand: Operand) -> bool:
    return FACTS[operand.dtype].is_continuous and operand.dtype != "complex64"


def _signature(forward: OpCase, tensors: Tensors, wanted: list[str], meta: bool) -> Signature:
    tensors = {name: copy_as(operand, tensors[name]) for name, operand in forward.inputs.items()}
    function, costs, kept = forward_function(forward, meta), _Sources(tensors), list[Tensor]()

    def keep(tensor: Tensor) -> Tensor:
        kept.append(tensor)
        return tensor

    with costs:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            leaves, results = run_with_leaves(function, forward, tensors, wanted)
        forward_flops, read = costs.flops, _read(kept, results, costs.sources)
        roots = {
            k: v for k, v in results.items() if v.requires_grad and _is_real(forward.outputs[k])
        }
        incoming = [torch.ones_like(each) for each in roots.values()]
        found = gradients(leaves, list(roots.values()), incoming) if roots else {}
    if not found:
        raise UsageError(
            f"{source_of(forward)} has no backward pass, as autograd finds no output that is a "
            f"differentiable function of {' or '.join(wanted)}: drop --backward."
        )
    # In proportion, since the forward's count may be the user's, or leave out what is masked.
    flops, own_flops = forward.signature.flops, costs.flops - forward_flops
    operands = {**forward.inputs, **forward.outputs}
    return signature_of(
        Derivative(forward.signature, tuple(roots), tuple(found)),
        forward.outputs,
        sum(operands[name].bytes for name in read),
        flops * own_flops // forward_flops if flops and forward_flops else own_flops or None,
    )


def _read(kept: list[Tensor], outputs: Tensors, sources: Mapping[int, set[str]]) -> set[str]:
    """The outputs that autograd saved, and the inputs from which the rest can be computed again."""
    by_storage = {storage_of(tensor): {name} for name, tensor in outputs.items()}
    return set().union(*(by_storage.get(e) or sources.get(e, ()) for e in _storages(kept)))
