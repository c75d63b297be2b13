"""How far each kind of step may be off, and disturbing values by that much."""

import math
import random
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from xbench.ops.traced import steps

# A CPU works fastest within its caches; an accelerator, with few launches.
_CPU_ELEMENTS, _ACCELERATOR_ELEMENTS = 1 << 17, 1 << 25
FUNCTION_UNITS = 4
"""The error of a float32 function, such as a division or an exp, in units of one rounding."""
_UNKNOWN_UNITS = 8
# A matrix unit truncates after every few terms, so its error grows in step with the sum's length.
_TERMS_PER_TRUNCATION = 24
# Squares of 16-bit values have low bits that round down more often than up, so a running sum of
# them drifts. No sound kernel adds more terms than the second number in one running sum.
_TERMS_PER_DRIFT, _LONGEST_RUN = 48, 1 << 14
# Hopper's fp8 units keep about 14 bits of each partial sum.
FP8_SUM_UNIT = 2.0**-12


def unit(dtype: torch.dtype) -> float:
    """The largest relative error of one rounding."""
    return torch.finfo(dtype).eps / 2


def in_parts(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same elements of each, a few at a time. A part of a contiguous tensor is a view."""
    size = _CPU_ELEMENTS if tensors[0].device.type == "cpu" else _ACCELERATOR_ELEMENTS
    return zip(*(tensor.reshape(-1).split(size) for tensor in tensors), strict=True)


class Noise:
    """One replay's. As a rounding does, it gives the same error to equal values of one step."""

    def __init__(self, number: int, loudness: float) -> None:
        self.number, self.random = number, random.Random(number)
        # From a uniform int32 to a standard deviation of `loudness`.
        self._factor = loudness * math.sqrt(3) / 2**31

    def on_scalar(self, value: float, relative: float) -> float:
        return value * (1 + relative * self._factor * self.random.uniform(-(2**31), 2**31))

    def add(self, values: Tensor, scale: Tensor) -> None:
        """In place. Infinities and NaNs stay as they are."""
        scale = scale.nan_to_num(0.0, 0.0, 0.0).expand_as(values)
        if values.is_complex():
            values, scale = torch.view_as_real(values), torch.stack([scale, scale], -1)
        uniform, order = self._new_hash(), _memory_order(values)
        for part, size in in_parts(values.permute(order), scale.permute(order)):
            part.addcmul_(size, uniform(part), value=self._factor)

    def round(self, values: Tensor, dtype: torch.dtype, units: float = 1) -> None:
        """In place, by `units` roundings to `dtype`."""
        uniform, factor = self._new_hash(), self._factor * unit(dtype) * units
        normal = torch.finfo(dtype).tiny
        for (part,) in in_parts(values.permute(_memory_order(values))):
            relative = uniform(part).mul_(factor)
            if dtype == torch.float16:
                # Subnormals are evenly spaced, until the whole value is lost.
                relative *= part.abs().reciprocal_().mul_(normal).clamp_(1, 1 / unit(dtype))
            part.mul_(relative.add_(1))

    def _new_hash(self) -> Callable[[Tensor], Tensor]:
        first, second, offset = (self.random.getrandbits(32) - 2**31 | 1 for _ in range(3))

        def uniform(values: Tensor) -> Tensor:
            bits = (values.float().view(torch.int32) * first).add_(offset)
            return bits.bitwise_xor_(bits >> 15).mul_(second).to(values.dtype)

        return uniform


def _memory_order(values: Tensor) -> list[int]:
    """A step's new result is contiguous with its axes in this order."""
    return sorted(range(values.dim()), key=values.stride, reverse=True)


def function_error(kind: str, x: Tensor | None, y: Tensor, narrow: bool) -> Tensor | None:
    """In units of a float32 rounding, beside FUNCTION_UNITS of the result. None if negligible."""
    if kind in ("sin", "cos") and x is not None:
        return x.abs().add(2)
    if kind in steps.BESIDE_ONE:
        return y.new_full((), 2)
    if kind in ("prod", "cumprod") and x is not None:
        return y.abs().mul_(math.sqrt(x.numel() / y.numel() if kind == "prod" else max(x.shape)))
    if narrow:
        return None
    # Scaling the argument by log2(e) rounds it, which is a relative error in the power.
    if kind in steps.EXPONENTIALS and x is not None:
        return y.abs().mul_(x.abs().clamp_max(100))
    return y.abs().log_().abs_().mul_(y.abs()) if kind == "pow" else None


def addition_error(a: Tensor, a_terms: float, b: Tensor, b_terms: float) -> Tensor:
    """In the same units. It does not cancel as the sum does.

    A kernel may scale each operand first, as in x·c − max·c, or start the other's sum from it, as
    from a bias.
    """
    return a.abs().mul_(math.sqrt(b_terms) / 2) + b.abs().mul_(math.sqrt(a_terms) / 2)


def term_error(term: Tensor, dtype: torch.dtype) -> Tensor:
    """The usual size of its rounding to `dtype`. This one is absolute."""
    size = term.abs()
    # Subnormals are evenly spaced, until the whole value is lost.
    return size.clamp_min(torch.finfo(dtype).tiny).mul_(unit(dtype)).minimum(size).mul_(0.5)


def unknown_error(y: Tensor) -> Tensor:
    """For a step with no rule, and in the same units. An FFT errs evenly over its whole result."""
    size = y.abs().nan_to_num_(0.0, 0.0, 0.0)
    return size.add_(size.square().mean().sqrt()).mul_(_UNKNOWN_UNITS)


def sum_error(kind: str, root_squares: Tensor, y: Tensor, terms: Tensor | float) -> Tensor:
    """Of a running sum in any order, in the same units.

    `root_squares` is the root of the same step on its operands' squares.
    """
    if kind in steps.MEANS:
        return y.abs().mul_(terms**0.5).add_(root_squares).mul_(0.5)
    error = y.abs().add_(root_squares).mul_(terms**0.5 / 2)
    # Libraries may convolve by FFT or Winograd's method.
    return error.add_(unknown_error(y)) if kind == "convolution" else error


def drift_error(y: Tensor, terms: float) -> Tensor:
    """What terms that were made from narrow values add to `sum_error`."""
    return y.abs().mul_(min(terms, _LONGEST_RUN) / _TERMS_PER_DRIFT)


def matrix_unit_error(root_squares: Tensor, y: Tensor, terms: float) -> Tensor:
    """What a product of narrow factors adds to `sum_error`.

    Each truncation takes a share of a partial sum, and those are not small where the result is:
    the mean of a random walk that ends at zero has a deviation of its `root_squares` over √12.
    """
    return y.abs().add_(root_squares, alpha=12**-0.5).mul_(terms / _TERMS_PER_TRUNCATION)


def fits(tensors: Sequence[Tensor], dtype: torch.dtype | None) -> bool:
    """Whether `dtype` holds every value exactly. With None, whether all are whole numbers."""
    for tensor in tensors:
        real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        for (part,) in in_parts(real):
            rounded = part.round() if dtype is None else part.to(dtype).to(part.dtype)
            if not bool(((rounded == part) | part.isnan()).all()):
                return False
    return True
