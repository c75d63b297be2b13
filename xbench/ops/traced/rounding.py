"""Which errors one step of a traced reference may have. `noise` has the size of each."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_unflatten

from xbench.dtypes import Precision
from xbench.ops.traced import noise, steps
from xbench.ops.traced.noise import Noise, unit
from xbench.ops.traced.values import History, Traced, is_inexact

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
    shares_casts: bool = True
    """Whether the exact run may use a large cast's operand as its result."""
    exact_steps: set[int] = field(default_factory=set)
    """The names of the results that needed no rounding."""
    products: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """By name, the products of exact factors and their errors, which each replay repeats."""
    unknown_steps: dict[str, None] = field(default_factory=dict)
    has_wide_products: bool = False
    branches: bool = False
    """Python code has read a value that can jump."""

    @property
    def sums_in(self) -> torch.dtype:
        return torch.promote_types(self.double_as, torch.float32)


@dataclass
class Step:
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


class Rounding:
    """With no `disturbance` it only records, for the replays, which steps are exact."""

    def __init__(self, trace: Trace, disturbance: Noise | None) -> None:
        self._trace, self._noise, self._sums_in = trace, disturbance, trace.sums_in

    def apply(self, step: Step, wide: Tensor, dtype: torch.dtype, history: History) -> None:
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
        self, step: Step, wide: Tensor, dtype: torch.dtype, name: int | None, length: float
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
