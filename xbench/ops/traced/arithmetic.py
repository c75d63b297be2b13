"""Running a reference with wider numbers than it asks for: exactly, or with each step disturbed.

The reference sees tensors of its own dtypes, so its casts, branches and loops work as written.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from xbench.dtypes import Precision
from xbench.ops.interface import Operand
from xbench.ops.strides import copy_as
from xbench.ops.traced import noise, steps
from xbench.ops.traced.noise import Noise, unit
from xbench.ops.traced.values import Choice, History, Traced, is_inexact

# Triton truncates to TF32, which doubles the error of rounding to it.
_FACTOR_UNITS = {"float32": 0.0, "tf32": 2.0**-10, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_KEPT_ELEMENTS = 1 << 29


@dataclass
class Trace:
    """What the exact run and the replays of one reference, on one set of inputs, have in common."""

    dtype: torch.dtype
    """The case's."""
    precision: Precision
    double_as: torch.dtype
    """What a float64 step is taken to be rounded to. No kernel need be wider than float32."""
    exact_steps: set[int] = field(default_factory=set)
    """The names of the results that needed no rounding."""
    products: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """By name, the products of exact factors and their errors, which each replay repeats."""
    unknown_steps: dict[str, None] = field(default_factory=dict)
    has_wide_products: bool = False
    branches: bool = False
    """Python code has read a value that can jump."""


@dataclass
class _Step:
    op: Any
    kind: str
    leaves: list[Any]
    """Its flattened arguments. Each tensor is a Traced."""
    spec: Any

    @property
    def tensors(self) -> list[Traced]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Traced)]

    @property
    def floats(self) -> list[Traced]:
        return [tensor for tensor in self.tensors if is_inexact(tensor.dtype)]

    def run(self, value_of: Callable[[Traced], Tensor | None] = lambda each: each.wide) -> Any:
        leaves = [value_of(leaf) if isinstance(leaf, Traced) else leaf for leaf in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.spec)
        return self.op(*args, **kwargs)

    def named(self) -> dict[str, Any]:
        return steps.named_arguments(self.op, *tree_unflatten(self.leaves, self.spec))


class Arithmetic(TorchDispatchMode):
    """With no `disturbance` it is the exact run, in float64. A replay needs only float32."""

    def __init__(self, trace: Trace, disturbance: Noise | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace, self._noise = trace, disturbance
        self._sums_in = torch.promote_types(trace.double_as, torch.float32)
        self._wide = torch.float64 if disturbance is None else self._sums_in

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
        step = _Step(op, kind, leaves, spec)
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

    def _result_dtype(self, step: _Step, default: torch.dtype) -> torch.dtype:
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
            with self:
                source = source.to(target.dtype)
            given, history = self.traced(source), target.history
            history.settle()
            given.history.settle()
            target.wide.copy_(given.wide)
            merged = History.of(_name_of("copy_", [target, given]), [history, given.history])
            vars(history).update(vars(merged))
        return target

    def _view(self, step: _Step) -> Any:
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

    def _compute(self, step: _Step, dtype: torch.dtype) -> Any:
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
                self._round(step, wide, self._rounds_to(dtype), own)
            return Traced(wide, _like(dtype, wide), own)

        if self._noise is not None and history.name in self._trace.products:
            return finish(self._trace.products[history.name][0].clone())
        return tree_map_only(Tensor, finish, step.run())

    def _disturb_scalars(self, step: _Step, dtype: torch.dtype) -> bool:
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

    def _choose(self, step: _Step, history: History) -> Any:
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

    def _round(self, step: _Step, wide: Tensor, dtype: torch.dtype, history: History) -> None:
        """Disturbs a new result, and records that in its history."""
        kind, trace, name = step.kind, self._trace, history.name
        is_sum = kind in steps.PRODUCTS | steps.SUMS | steps.MEANS | steps.SCATTERED_SUMS
        is_known = is_sum or kind in steps.FUNCTIONS or torch.Tag.pointwise in step.op.tags
        adds = kind in steps.ADDITIONS and len(step.floats) == 2
        held = [each.history.unit >= unit(trace.dtype) for each in step.floats]
        as_gradient = self._may_be_narrow_gradient(dtype, history)
        history.computed, history.unit = True, unit(dtype)
        if as_gradient and kind == "mul" and any(held):
            dtype = trace.dtype
        history.terms = (
            steps.terms_of(kind, [each.wide for each in step.tensors], wide) if is_sum else 1
        )
        if self._noise is None:
            trace.has_wide_products |= kind in steps.PRODUCTS and any(
                each.history.unit < _FACTOR_UNITS["float16"] for each in step.floats
            )
            if not is_known:
                trace.unknown_steps[kind] = None
            if name is not None and (is_sum or kind in steps.MAY_BE_EXACT):
                # Only whole numbers sum to the same in every order.
                operands = [wide, *(each.wide for each in step.floats)]
                if (not (is_sum or adds) or noise.fits(operands, None)) and noise.fits(
                    [wide], dtype
                ):
                    trace.exact_steps.add(name)
        if name in trace.exact_steps or (
            kind in steps.STEPWISE and kind not in ("remainder", "fmod")
        ):
            return
        history.name = None
        if self._noise is None:
            return

        narrow = dtype.itemsize < self._sums_in.itemsize
        if is_sum:
            self._noise.add(wide, self._sum_error(step, wide, dtype, name, history.terms))
        elif adds and not wide.is_complex():
            a, b = step.floats
            error = noise.addition_error(a.wide, a.history.terms, b.wide, b.history.terms)
            error.mul_(unit(self._sums_in))
            for term, is_held in zip((a, b), held, strict=True) if as_gradient else ():
                if not is_held:
                    error.add_(noise.term_error(term.wide, trace.dtype))
            self._noise.add(wide, error)
        elif not is_known or wide.is_complex():
            error = wide.abs() * noise.FUNCTION_UNITS if is_known else noise.unknown_error(wide)
            self._noise.add(wide, error.mul_(unit(self._sums_in)))
        elif kind not in steps.PLAIN:
            first = step.floats[0].wide if step.floats else None
            if (extra := noise.function_error(kind, first, wide, narrow)) is not None:
                self._noise.add(wide, extra * unit(self._sums_in))
            if not narrow:
                self._noise.round(wide, dtype, noise.FUNCTION_UNITS)
                return
        if not wide.is_complex():
            history.rounding = functools.partial(self._noise.round, wide, dtype)

    def _may_be_narrow_gradient(self, dtype: torch.dtype, history: History) -> bool:
        """Whether this is a float32 step of autograd's, in a 16-bit case.

        Autograd rounds a gradient at each of a forward's casts. So a forward that casts in other
        places than the reference, and is right, has gradients with roundings that it has not.
        """
        is_wide = dtype == torch.float32 and self._trace.dtype.itemsize == 2
        return is_wide and history.from_narrow and torch._C._current_graph_task_id() >= 0

    def _sum_error(
        self, step: _Step, wide: Tensor, dtype: torch.dtype, name: int | None, length: float
    ) -> Tensor:
        kind, trace = step.kind, self._trace
        if name in trace.products:
            return trace.products[name][1]

        def of_floats(change: Callable[[Tensor], Tensor]) -> Tensor:
            result: Tensor = step.run(lambda t: change(t.wide) if is_inexact(t.dtype) else t.wide)
            return result.abs() if result.is_complex() else result.abs_()

        root = of_floats(lambda values: values.abs().square_().to(values.dtype)).sqrt_()
        varies = kind == "cumsum" or kind in steps.SCATTERED_SUMS
        terms = of_floats(torch.ones_like) if varies else length
        # PyTorch's scatters add in the result's own dtype.
        sums_in = dtype if kind in steps.SCATTERED_SUMS else self._sums_in
        error = noise.sum_error(kind, root, wide, terms).mul_(unit(sums_in))
        if kind not in steps.PRODUCTS:
            if not varies and any(each.history.from_narrow for each in step.floats):
                error.add_(noise.drift_error(wide, length), alpha=unit(sums_in))
            return error

        factors = [each.history for each in step.floats]
        allowed = _FACTOR_UNITS[trace.precision] if dtype == torch.float32 else 0.0
        if allowed and any(each.unit < allowed for each in factors):
            # Truncating the factors shrinks the whole sum.
            error.add_(wide.abs(), alpha=allowed)
        if any(each.from_narrow for each in factors):
            allowed = max(allowed, unit(trace.dtype))
        rounded = sum(1 if each.unit < allowed else each.is_weight / 2 for each in factors)
        fp8 = noise.FP8_SUM_UNIT * all(each.from_fp8 for each in factors)
        error.add_(root, alpha=allowed * math.sqrt(rounded) + fp8)
        if max(allowed, min(each.unit for each in factors)) > unit(torch.float32):
            error.add_(noise.matrix_unit_error(root, wide, length), alpha=unit(self._sums_in))
        kept = sum(values.numel() for values, _ in trace.products.values())
        if name is not None and kept + wide.numel() <= _KEPT_ELEMENTS:
            trace.products[name] = wide.clone(), error
        return error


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
