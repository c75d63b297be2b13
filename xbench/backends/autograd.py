"""A forward kernel as a backward one: autograd differentiates it."""

import dataclasses
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from xbench.backends.base import Job
from xbench.errors import Unsupported
from xbench.measure.check.returned import name_outputs
from xbench.measure.session import Kernel, Launch
from xbench.ops.backward.reference import gradients
from xbench.ops.interface import Tensors, gradient_of

_NOT_WRITTEN = re.compile(
    r"must implement either the backward|derivative for .* is not implemented"
    r"|no autograd formula was registered"
)
_NO_BACKWARD = "It has no backward pass"


def differentiated(forward: Kernel, job: Job) -> Kernel:
    """`forward` is for `job.forward`. Binding runs it, and the launch is its backward pass.

    Each backward pass has a forward of its own, as in training. So it may overwrite what that
    saved, which Liger's and torch.compile's do, and no graph need be retained.
    """
    derivative, device = job.op_case.signature.derivative, job.device.torch_device
    assert derivative is not None
    signature, wanted = derivative.forward, (*derivative.inputs, *derivative.twins)
    if forward.buffers:
        raise Unsupported(
            f"{_NO_BACKWARD}: it writes into {forward.buffers[0]}, where autograd cannot follow."
        )
    # Another may be left out, such as an rstd that it saves and does not return.
    outputs = {name: signature.outputs[name] for name in derivative.outputs}

    def bind(operands: Tensors) -> Launch:
        # New tensors each time: autograd ties a leaf to the stream of its first use, and an
        # operand's copies share the version by which it tells that a saved tensor has changed.
        given = {name: operands[name].data for name in signature.inputs}
        leaves = {name: given[name].requires_grad_() for name in wanted}
        with torch.enable_grad():
            for name, operand in signature.inputs.items():
                # Autograd refuses to change a leaf.
                if operand.mutable or (forward.in_place and not operand.shared):
                    given[name] = given[name].clone()
            returned = forward.bind(given)()
            named = signature.outputs if isinstance(returned, tuple | list) else outputs
            results = name_outputs(returned, given, named, forward, signature.overwrites, device)
        if lacking := [name for name in outputs if not results[name].requires_grad]:
            raise Unsupported(
                f"{_NO_BACKWARD}: autograd did not see how it made {lacking[0]}. Wrap it in a "
                f"torch.autograd.Function, or give a function that takes {derivative.incoming[0]}."
            )
        roots = [results[name] for name in outputs]
        incoming = [operands[name].data for name in derivative.incoming]
        return lambda: _backward(roots, leaves, incoming)

    return dataclasses.replace(forward, bind=bind, in_place=False, bind_runs_forward=True)


def _backward(roots: Sequence[Tensor], leaves: Tensors, incoming: Sequence[Tensor]) -> object:
    try:
        found = gradients(leaves, roots, incoming)
    except RuntimeError as error:
        if _NOT_WRITTEN.search(str(error)):
            raise Unsupported(f"{_NO_BACKWARD}: {str(error).splitlines()[0]}") from None
        raise
    # A backward that is in the graph, and returns None for it, is wrong and not missing.
    if (first := next(iter(leaves))) not in found and not _is_in_graph(leaves[first], roots):
        raise Unsupported(f"{_NO_BACKWARD}: autograd gives no gradient for {first}.")
    return {gradient_of(name): found.get(name) for name in leaves}


def _is_in_graph(leaf: Tensor, roots: Sequence[Tensor]) -> bool:
    waiting, seen = [root.grad_fn for root in roots], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return any(getattr(node, "variable", None) is leaf for node in seen)
