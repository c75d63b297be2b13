"""One call of the reference, on tensors with no values if it can: its outputs, FLOPs and bytes."""

import math
import random
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from xbench.dtypes import name_of
from xbench.errors import UsageError
from xbench.ops.interface import Operand, Signature, Tensors
from xbench.ops.traced import steps
from xbench.ops.traced.arguments import (
    Arguments,
    call_reference,
    make_arguments,
    named_outputs,
    operands_of,
    shapes_only,
    tensors_of,
)
from xbench.ops.traced.op import TracedOp, call_with
from xbench.schema.case import Case
from xbench.user_code import describe

_GATHERS = ("index", "index_select", "gather", "embedding", "take")
_SCATTERS = (
    "index_put_",
    "_index_put_impl_",
    "index_copy_",
    "index_add_",
    "scatter_",
    "scatter_add_",
)
# An operator that has one of these options is random only with it.
_RANDOM_ONLY_IF = ("train", "training", "dropout_p")


class _Random(Exception):
    pass


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _distinct_bytes(tensor: Tensor) -> int:
    sizes = (
        size if step else min(size, 1)
        for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return math.prod(sizes) * tensor.element_size()


class Costs(TorchDispatchMode):
    """Bytes are counted by storage, as a gather reads only a part of its table."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0
        self.read: Counter[int] = Counter()
        self.written: Counter[int] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        named = steps.named_arguments(op, args, kwargs)
        turned_on = all(named[key] for key in _RANDOM_ONLY_IF if key in named)
        if torch.Tag.nondeterministic_seeded in op.tags and turned_on:
            raise _Random(f"torch's {name}")
        result = op(*args, **kwargs)
        if op.is_view or name in steps.VIEWS | steps.SHAPE_ONLY:
            return result
        if op.overloadpacket in flop_registry:
            self.flops += flop_registry[op.overloadpacket](*args, **kwargs, out_val=result)
        elif name in ("mv", "dot", "_int_mm", "addmv"):
            self.flops += 2 * result.numel() * args[-1].size(0)
        sizes = {
            id(t): _distinct_bytes(t) for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)
        }
        tensors = {id(t): t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)}
        if name.startswith("_embedding_bag"):
            sizes[id(args[0])] = args[1].numel() * args[0].size(1) * args[0].element_size()
        if name in _GATHERS:
            sizes[id(args[0])] = result.nbytes
        for argument in op._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for target in tree_leaves(named[argument.name]):
                    if isinstance(target, Tensor):
                        size = sizes[id(target)]
                        if name in _SCATTERS:
                            size = sizes[id(target)] = max(
                                v for k, v in sizes.items() if k != id(target)
                            )
                        self.written[storage_of(target)] += size
                        if (
                            name in ("copy_", "index_put_", "_index_put_impl_", "index_copy_")
                            or argument.is_out
                        ):
                            sizes[id(target)] = 0
        for key, size in sizes.items():
            self.read[storage_of(tensors[key])] += size
        return result

    def attention(self, *args: Any, **kwargs: Any) -> Tensor:
        """A causal one counts only the scores that are not masked."""
        names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
        named = dict(zip(names, args, strict=False)) | kwargs
        if named.get("dropout_p"):
            raise _Random("attention's dropout_p")
        before, result = (
            self.flops,
            torch.nn.functional.scaled_dot_product_attention(*args, **kwargs),
        )
        queries, keys = result.size(-2), named["key"].size(-2)
        masked = min(queries, keys)
        scores = queries * keys
        if named.get("is_causal"):
            scores = masked * (masked + 1) // 2 + (queries - masked) * keys
        widths = named["query"].size(-1) + result.size(-1)
        self.flops = before + 2 * math.prod(result.shape[:-2]) * scores * widths
        return result


def find_signature(op: TracedOp, case: Case) -> Signature:
    """Raises UsageError for a reference that fails, is random or returns no tensor."""
    arguments = shapes_only(op, case.dtype, case.params)
    meta = {k: _without_values(v) if isinstance(v, Tensor) else v for k, v in arguments.items()}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _signature(op, case, meta)
    except UsageError:
        pass
    found = _signature(op, case, make_arguments(op, case.dtype, case.params))
    return replace(found, depends_on_values=True)


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _signature(op: TracedOp, case: Case, arguments: Arguments) -> Signature:
    tensors, inputs, costs = tensors_of(arguments), operands_of(arguments), Costs()
    meta = all(tensor.is_meta for tensor in tensors.values())
    try:
        reference, states = op.reference_of(case.params, meta), _python_random_states()
        attention = {torch.nn.functional.scaled_dot_product_attention: costs.attention}
        with torch.no_grad(), steps.Replacing(attention), costs:
            returned = call_reference(reference, arguments)
        if _python_random_states() != states:
            raise _Random("Python's or NumPy's random numbers")
    except _Random as cause:
        raise UsageError(
            f"{op.source}: the reference is random (it uses {cause}), so no output is the right "
            "one. Draw the random numbers with the inputs, and pass them in."
        ) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"{op.source}: the reference fails: {describe(error)}") from None
    results = named_outputs(op, returned, arguments)
    outputs = {k: Operand(tuple(v.shape), name_of(v.dtype)) for k, v in results.items()}
    inputs = {
        k: replace(v, mutable=storage_of(tensors[k]) in costs.written) for k, v in inputs.items()
    }

    read = written = 0
    for tensor in tensors.values():
        read += min(costs.read[storage_of(tensor)], _distinct_bytes(tensor))
        written += min(costs.written[storage_of(tensor)], _distinct_bytes(tensor))
    own = set(map(storage_of, tensors.values()))
    written += sum(
        _distinct_bytes(each) for each in results.values() if storage_of(each) not in own
    )
    stated_bytes = _stated(op, "bytes_moved", op.stated_bytes, case)
    stated_flops = _stated(op, "flops", op.flops, case)
    return Signature(
        op.described(inputs, case.params, meta),
        outputs,
        read + written if stated_bytes is None else stated_bytes,
        _overwrites(tensors, results),
        tuple(arguments),
        {name: value for name, value in arguments.items() if name not in tensors},
        tuple(k for k, v in tensors.items() if storage_of(v) in map(storage_of, results.values())),
        (costs.flops or None) if stated_flops is None else stated_flops,
        written_share=written / max(read + written, 1),
    )


def _python_random_states() -> object:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _overwrites(inputs: Tensors, outputs: Tensors) -> dict[str, str]:
    """Each output takes the input that it is, or else the first free one of its kind."""
    found = {k: name for k, v in outputs.items() for name, tensor in inputs.items() if v is tensor}
    for output, wanted in outputs.items():
        for name, tensor in inputs.items():
            if (tensor.shape, tensor.dtype) == (
                wanted.shape,
                wanted.dtype,
            ) and name not in found.values():
                found.setdefault(output, name)
    return found


def _stated(op: TracedOp, name: str, count: Any, case: Case) -> int | None:
    if count is None:
        return None
    try:
        values = {**case.params, "dtype": getattr(torch, case.dtype)}
        found = int(call_with(count, values) if callable(count) else count)
        if not 0 <= found < 2**63:
            raise ValueError(f"{found} is not a count")
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{op.source}: {name} must give a number from make_inputs's keywords: {describe(error)}"
        ) from None
    return found
