"""Running a reference with wider numbers than it asks for: exactly, or with each step disturbed.

The reference sees tensors of its own dtypes, so its casts, branches and loops work as written.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from xbench.ops.interface import Operand
from xbench.ops.strides import copy_as
from xbench.ops.traced import noise, steps
from xbench.ops.traced.noise import Noise, unit
from xbench.ops.traced.rounding import Rounding, Step, Trace
from xbench.ops.traced.values import Choice, History, Traced, is_inexact

_SHARED_ELEMENTS = 1 << 26


class SharedWrite(BaseException):
    """Run again without `Trace.shares_casts`. It is no Exception, which a reference might catch."""


class Arithmetic(TorchDispatchMode):
    """With no `disturbance` it is the exact run, in float64. A replay needs only float32."""

    def __init__(self, trace: Trace, disturbance: Noise | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace, self._noise = trace, disturbance
        self._rounding = Rounding(trace, disturbance)
        self._wide = torch.float64 if disturbance is None else trace.sums_in

    @contextmanager
    def running(self) -> Iterator[None]:
        def no_address(tensor: Tensor) -> None:
            raise RuntimeError("it passes a tensor's address to code that is not PyTorch's")

        replacements: dict[Any, Any] = {
            torch.nn.functional.scaled_dot_product_attention: steps.attention,
            Tensor.tolist: self._read,
            Tensor.data_ptr: no_address,
            **{each: functools.partial(steps.unfused, each) for each in steps.RECURRENT},
        }
        # The math backend is for a call from inside another of PyTorch's functions.
        with sdpa_kernel(SDPBackend.MATH), steps.Replacing(replacements), self:
            yield

    def input(self, name: str, tensor: Tensor, operand: Operand | None = None) -> Traced:
        history = History(hash(name), unit=self._unit_of(tensor.dtype))
        history.is_weight = operand is not None and operand.fixed
        if is_inexact(tensor.dtype) and self._rounds_to(tensor.dtype).itemsize <= 2:
            history.from_narrow, history.from_fp8 = True, tensor.dtype.itemsize == 1
        with torch._C._DisableTorchDispatch():
            wide = copy_as(operand or Operand((), ""), tensor, self._widened(tensor.dtype))
        return Traced(wide, tensor.dtype, history)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        kind = steps.kind_of(op, args, kwargs)
        if torch.Tag.inplace_view in op.tags:
            return self._reshape_in_place(op, args, kwargs)
        if kind == "_local_scalar_dense":
            return tree_flatten(self._read(args[0]))[0][0]
        if kind == "copy_":
            return self._copy(*args[:2])
        with self:
            if (found := self._in_smaller_steps(op, kind, args, kwargs)) is not NotImplemented:
                return found
        if op._schema.is_mutable:
            raise RuntimeError(f"{op} writes into its arguments, in a way that is not known")
        leaves, spec = tree_flatten((args, kwargs))
        leaves = [self.traced(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        step = Step(op, kind, leaves, spec)
        if op.is_view or kind in steps.VIEWS:
            return self._view(step)
        # A factory function, or a function of integers, takes its result's dtype from here.
        default = torch.get_default_dtype()
        dtype = self._result_dtype(step, default)
        torch.set_default_dtype(self._wide)
        try:
            return self._compute(step, dtype)
        finally:
            torch.set_default_dtype(default)

    def _in_smaller_steps(self, op: Any, kind: str, args: Any, kwargs: Any) -> Any:
        # These two views only set a flag, which no step would read at this depth of the dispatcher.
        if op is torch.ops.aten._conj.default:
            return torch.ops.aten._conj_physical(args[0])
        if op is torch.ops.aten._neg_view.default:
            return torch.ops.aten.neg(args[0])
        if op.namespace == "prims":
            return op.impl_aten(*args, **kwargs)
        if outs := [each.name for each in op._schema.arguments if each.is_out]:
            targets = [kwargs[name] for name in outs]
            results = op.overloadpacket(*args, **{k: v for k, v in kwargs.items() if k not in outs})
            for target, result in zip(targets, tree_flatten(results)[0], strict=True):
                (target if target.shape == result.shape else target.resize_(result.shape)).copy_(
                    result
                )
            return targets[0] if len(targets) == 1 else tuple(targets)
        name = op.overloadpacket.__name__
        if op.namespace == "aten" and name.endswith("_") and not name.endswith("__"):
            return args[0].copy_(getattr(torch.ops.aten, name[:-1])(*args, **kwargs))
        if op in steps.decompositions():
            return steps.decompositions()[op](*args, **kwargs)
        return op.decompose(*args, **kwargs)

    def _widened(self, dtype: torch.dtype) -> torch.dtype:
        if dtype.is_complex:
            return self._wide.to_complex()
        return self._wide if dtype.is_floating_point else dtype

    def _rounds_to(self, dtype: torch.dtype) -> torch.dtype:
        dtype = dtype.to_real() if dtype.is_complex else dtype
        return self._trace.double_as if dtype == torch.float64 else dtype

    def _unit_of(self, dtype: torch.dtype) -> float:
        """Every 16-bit float holds an 8-bit integer."""
        return unit(self._rounds_to(dtype)) if is_inexact(dtype) else float(dtype.itemsize == 1)

    def traced(self, tensor: Tensor) -> Traced:
        """A constant of the reference's is taken as it is, as an input would be."""
        if isinstance(tensor, Traced):
            return tensor
        name = str(tensor.tolist() if tensor.numel() <= 64 else tensor.data_ptr())
        return self.input(name, tensor)

    def _read(self, tensor: Tensor) -> Any:
        """Its values, as Python's lists and numbers."""
        with torch._C._DisableTorchDispatch():
            given = self.traced(tensor)
            given.history.settle()
            self._trace.branches |= given.history.jumps
            return given.wide.tolist()

    def _result_dtype(self, step: Step, default: torch.dtype) -> torch.dtype:
        """Of its results that are floats, by PyTorch's rules of promotion."""
        for leaf in step.leaves:
            if isinstance(leaf, torch.dtype):
                return leaf
        deciding = [tensor for tensor in step.floats if tensor.dim()] or step.floats
        dtypes = {tensor.dtype for tensor in deciding} or {default}
        return functools.reduce(torch.promote_types, dtypes)

    def _reshape_in_place(self, op: Any, args: Any, kwargs: Any) -> Tensor:
        tensor: Tensor = args[0]
        if isinstance(tensor, Traced):
            tensor.wide, tensor.rows = op(tensor.wide.detach(), *args[1:], **kwargs), None
            tensor.take_shape()
        return tensor

    def _copy(self, target: Tensor, source: Tensor) -> Tensor:
        """A constant of the reference's keeps its values, so that each run starts alike."""
        if isinstance(target, Traced):
            if target.history.is_shared:
                raise SharedWrite
            with self:
                source = source.to(target.dtype)
            given, history = self.traced(source), target.history
            history.settle()
            given.history.settle()
            target.wide.copy_(given.wide)
            merged = History.of(_name_of("copy_", [target, given]), [history, given.history])
            vars(history).update(vars(merged))
        return target

    def _view(self, step: Step) -> Any:
        source = step.tensors[0]
        if step.op is torch.ops.aten.view.dtype and (dtype := step.leaves[1]) != source.dtype:
            source.history.settle()
            bits = source.wide.to(source.dtype).view(dtype)
            history = History.of(_name_of(step.op, step.leaves), [source.history])
            history.jumps |= history.name is None
            return Traced(bits.to(self._widened(dtype)), dtype, history)
        result = tree_map_only(
            Tensor, lambda view: Traced(view, _like(source.dtype, view), source.history), step.run()
        )
        if source.rows is not None and isinstance(result, Traced):
            result.rows = step.run(lambda each: each.rows)
        return result

    def _compute(self, step: Step, dtype: torch.dtype) -> Any:
        kind, operands = step.kind, [] if step.kind in steps.SHAPE_ONLY else step.tensors
        is_cast = kind == "_to_copy" and is_inexact(dtype)
        narrows = is_cast and self._unit_of(dtype) > operands[0].history.unit
        # A rounding that comes just before a far coarser one makes no difference.
        if not (narrows and dtype.itemsize == 2 < self._rounds_to(operands[0].dtype).itemsize):
            for operand in operands:
                operand.history.settle()
        history = History.of(_name_of(step.op, step.leaves), [each.history for each in operands])
        if not operands:
            history = History(hash((step.op, str(step.leaves[len(step.tensors) :]))))
        if not step.floats or not operands:
            history.unit = history.unit if is_cast else self._unit_of(dtype)
        step.leaves = [self._widened(a) if isinstance(a, torch.dtype) else a for a in step.leaves]
        moved = self._disturb_scalars(step, dtype)
        history.name = None if moved else history.name
        inexact = moved or any(each.history.name is None for each in step.floats if operands)

        if is_cast and dtype.itemsize == 1:
            # Quantising is part of what the op means, and is no loss of precision.
            codes = step.run().to(dtype).to(self._wide)
            history.jumps |= inexact
            history.unit, history.from_narrow, history.from_fp8 = unit(dtype), True, True
            return Traced(codes, dtype, history)
        if kind in steps.CHOICES and (chosen := self._choose(step, history)) is not None:
            return chosen
        # No noise makes a finite value equal to an infinity.
        is_certain = kind.startswith("is") or any(_is_infinite(leaf) for leaf in step.leaves)

        def finish(wide: Tensor) -> Traced:
            own = replace(history)
            if not is_inexact(wide.dtype):
                own.jumps |= inexact and not is_certain
                own.unit = self._unit_of(wide.dtype)
                result = Traced(wide, wide.dtype, own)
                if kind in ("_to_copy", "clone") and operands[0].rows is not None:
                    own.choice = operands[0].history.choice
                    result.rows = torch.empty_like(wide, dtype=torch.int64).copy_(operands[0].rows)
                return result
            own.jumps |= inexact and kind in steps.STEPWISE
            if kind not in steps.MOVES and (narrows or not is_cast):
                self._rounding.apply(step, wide, self._rounds_to(dtype), own)
            return Traced(wide, _like(dtype, wide), own)

        if self._noise is not None and history.name in self._trace.products:
            return finish(self._trace.products[history.name][0].clone())
        if is_cast and self._may_share(step, dtype):
            operands[0].history.is_shared = history.is_shared = True
            return finish(operands[0].wide.detach())
        return tree_map_only(Tensor, finish, step.run())

    def _may_share(self, cast: Step, dtype: torch.dtype) -> bool:
        """In the exact run a cast changes no value, and a large copy in float64 may not fit."""
        wide = cast.tensors[0].wide
        if self._noise is not None or not self._trace.shares_casts:
            return False
        if wide.numel() < _SHARED_ELEMENTS or wide.storage_offset() or not wide.is_contiguous():
            return False
        named = cast.named()
        keeps_order = named["memory_format"] in (None, torch.preserve_format)
        stays = named["device"] in (None, wide.device)
        return keeps_order and stays and wide.dtype == self._widened(dtype)

    def _disturb_scalars(self, step: Step, dtype: torch.dtype) -> bool:
        """A kernel may round a threshold or an addend to the tensors' dtype, or may not."""
        kinds = ("add", "sub", "rsub", "eq", "ne", "lt", "le", "gt", "ge")
        takes_values = step.kind in steps.MOVES and not step.kind.startswith("upsample")
        if not (takes_values or step.kind in kinds) or not is_inexact(dtype):
            return False
        dtype, moved = self._rounds_to(dtype), False
        for at, leaf in enumerate(step.leaves):
            if not isinstance(leaf, float) or not abs(leaf) <= torch.finfo(dtype).max / 2:
                continue
            if not noise.fits([torch.tensor(leaf, dtype=torch.float64, device="cpu")], dtype):
                moved = True
                step.leaves[at] = self._noise.on_scalar(leaf, unit(dtype)) if self._noise else leaf
        return moved

    def _choose(self, step: Step, history: History) -> Any:
        """A step that returns indices. Replays break its ties in other orders."""
        named, scores = step.named(), step.tensors[0]
        returns_indices = step.kind.startswith("arg") or len(step.op._schema.returns) == 2
        if not returns_indices or not scores.dim() or not scores.numel():
            return None
        if named.get("stable") and history.name is not None:
            return None
        dim, wide = named["dim"], scores.wide
        count, order = wide.numel() if dim is None else wide.size(dim), None
        if self._noise is not None and self._noise.number:
            generator = torch.Generator().manual_seed(self._noise.random.getrandbits(62))
            order = torch.randperm(count, generator=generator, device="cpu").to(wide.device)
            order = order.sort(descending=True).values if self._noise.number == 1 else order
            wide = (
                wide.take(order).view(wide.shape) if dim is None else wide.index_select(dim, order)
            )
        options = {k: v for k, v in named.items() if k != "self"}
        *values, indices = tree_flatten(
            step.op(wide, **options | ({"sorted": True} if "sorted" in options else {}))
        )[0]
        choice = Choice(scores, dim, ordered=named.get("sorted", True))
        chosen = Traced(
            indices if order is None else order[indices],
            torch.int64,
            History(None, jumps=True, choice=choice),
        )
        chosen.rows = choice.rows_of(chosen.wide)
        return (Traced(values[0], scores.dtype, history), chosen) if values else chosen


def _is_infinite(leaf: object) -> bool:
    return isinstance(leaf, float) and math.isinf(leaf)


def _like(dtype: torch.dtype, wide: Tensor) -> torch.dtype:
    """`dtype`, made real or complex as the step's result is."""
    if wide.is_complex() == dtype.is_complex:
        return dtype
    return dtype.to_real() if dtype.is_complex else torch.promote_types(dtype, torch.complex64)


def _name_of(op: object, leaves: Sequence[object]) -> int | None:
    """Equal for the same step on the same exact operands, however the reference gets there."""
    parts: list[object] = [op]
    for leaf in leaves:
        if not isinstance(leaf, Traced):
            parts.append(str(leaf))
        elif leaf.history.name is None:
            return None
        else:
            parts.append((leaf.history.name, leaf.shape, leaf.stride(), leaf.storage_offset()))
    return hash(tuple(parts))
