"""A norm's exact gradients for a block of rows, and how far a sound kernel may be from them.

With n the normalised row and p = grad_y · (weight_offset + weight):

    grad_x      = rstd · (p − n · mean(p · n) − mean(p)) + grad_residual_out
    grad_weight = Σ grad_y · n, and grad_bias = Σ grad_y, over the rows

rmsnorm has no mean(p). docs/backward.md lists the roundings that are permitted.
"""

import math

import torch
from torch import Tensor

from xbench.dtypes import FACTS
from xbench.ops.bound import (
    EPS32,
    SUMS_IN_16_BITS,
    Expected,
    half_ulp,
    rounding_error,
    row_sum_error,
    sum_error,
)
from xbench.ops.interface import Tensors
from xbench.schema.case import Case

# A sum of errors with independent signs stays within this many of its standard deviations.
_SIGMAS = 6.0
# The standard deviation of a rounding's error, as a share of its largest.
_ROUNDING_SIGMA = 0.42


def statistics(h: Tensor, case: Case, centred: bool) -> tuple[Tensor, Tensor]:
    """Each row's mean, which is 0 for rmsnorm, and its rstd."""
    mean = h.mean(-1, keepdim=True) if centred else h.new_zeros(len(h), 1)
    squares = (h - mean if centred else h).square()
    return mean, (squares.mean(-1, keepdim=True) + float(case.params["eps"])).rsqrt()


def _mean(values: Tensor) -> Tensor:
    return values.mean(-1, keepdim=True)


def _float32_error(
    total: Tensor, root: Tensor, size: Tensor, count: int, relative: Tensor | float
) -> Tensor:
    """Of a sum in any order, from the sum, the root of its terms' squares, and their sizes' sum.

    The last is for terms that are sorted by sign, whose partial sums are far above the result.
    """
    return (total.abs() + root) * relative + size * (EPS32 * (2 + math.sqrt(count) / 4))


class Normalised:
    """A block of rows, normalised, and how far from that a kernel's own may be."""

    def __init__(self, inputs: Tensors, case: Case, centred: bool) -> None:
        self._inputs, self._case, self._centred = inputs, case, centred
        dtype = case.dtype
        h = inputs["x"] + inputs["residual"] if "residual" in inputs else inputs["x"]
        mean, rstd = statistics(h, case, centred)
        self._rstd, self._normal = rstd, (h - mean) * rstd
        self._sum_error = row_sum_error(h)
        # A kernel may subtract the mean after it has multiplied, and then the terms cancel.
        self._offset = mean.abs() * rstd

        # The statistics may be those of the rounded h, and layernorm's may be saved in the dtype.
        choices = [(mean, rstd)]
        self._moved: Tensor | None = None
        """What rounding h adds to n."""
        if "residual" in inputs:
            moved = rounding_error(h, dtype)
            choices.append(statistics(h + moved, case, centred))
            self._moved = moved * rstd
            self._rounded_normal = (h + moved - choices[1][0]) * choices[1][1]
        mean_off = (self._offset + 1) * self._sum_error / 2 * centred
        rstd_off = self._sum_error / 2 + mean_off**2 + self._offset * (2 * EPS32)

        def farthest(at: int, float32_error: Tensor) -> Tensor:
            values, exact = torch.stack([each[at] for each in choices]), choices[0][at]
            ends = [values - float32_error, values + float32_error]
            if centred and dtype != "float32":
                ends += [each + rounding_error(each, dtype) for each in ends]
            return (torch.cat(ends) - exact).abs().amax(0)

        # An infinity makes rmsnorm's rstd 0, and the row's other elements of n exactly 0.
        self._rstd_off = (farthest(1, rstd_off * rstd) / rstd).nan_to_num_(0.0)
        """Relative."""
        self._mean_off = (farthest(0, mean_off / rstd) * rstd * (1 + self._rstd_off)).nan_to_num_(
            0.0
        )
        """In standard deviations."""
        self._rstd_overflows = (rstd * (1 + self._rstd_off) > FACTS[dtype].largest) & centred
        self._size = self._normal.abs()
        self._row_off = self._size * self._rstd_off + self._mean_off
        """How far the row's statistics may move each element of n."""

    def _element_off(self) -> Tensor | float:
        return 0.0 if self._moved is None else self._moved.abs() * (1 + self._rstd_off)

    def grad_x(self) -> Expected:
        dtype, grad_y, weight = self._case.dtype, self._inputs["grad_y"], self._inputs["weight"]
        rstd, normal, size, rstd_off = self._rstd, self._normal, self._size, self._rstd_off
        offset = float(self._case.params.get("weight_offset", 0))
        p = grad_y * (weight + offset)
        # As a kernel gets it, so that this rounds a near-tie in the same way.
        in_float32 = grad_y.float() * (weight.float() + offset)
        p_moved = (in_float32.to(getattr(torch, dtype)).double() - p).nan_to_num_(0.0, 0.0, 0.0)
        p_off, element_off = p_moved.abs(), self._element_off()

        level, level_off = self._mean_and_error(p)
        slope, slope_off = self._mean_and_error(p * normal)
        slope_off = slope_off + level_off * self._offset + level.abs() * self._mean_off
        slope_off += _mean(p_moved * normal).abs() + _mean(p_off * (self._row_off + element_off))
        if self._moved is not None:
            slope_off += _mean(p * self._moved).abs()
        slope_off = slope_off * (1 + rstd_off) + slope.abs() * rstd_off
        # PyTorch multiplies by rstd³, and for the largest rows that or its product underflows.
        underflow = FACTS["float32"].smallest_step / rstd**2
        slope_off += slope.abs() * (underflow / rstd).clamp_max(1) + underflow

        inner, terms = p - normal * slope, p.abs() + size * slope.abs()
        slack = self._row_off * (slope.abs() + slope_off) + size * slope_off
        slack += (p.abs() + (size + self._offset) * (slope.abs() + slope_off)) * (4 * EPS32)
        if self._centred:
            inner, terms = inner - level, terms + level.abs()
            slack += level_off + _mean(p_moved).abs()
        rounding = (p_off + element_off * (slope.abs() + slope_off)) * (rstd * (1 + rstd_off))
        rounding += (size + self._row_off) * (self._rounded_slope_off(p) * rstd * (1 + rstd_off))
        slack = (slack * (1 + rstd_off) + inner.abs() * rstd_off) * rstd
        # Autograd rounds each term by itself, if the forward widened x for each by itself.
        # Of layernorm's three, it adds two and rounds their sum first.
        each_term = terms * (rstd * half_ulp(dtype)) + FACTS[dtype].smallest_step
        rounding += each_term * (1 + self._centred)
        n_moved = rounding_error(normal, dtype)
        by_normal = -(n_moved * slope + normal * _mean(p * n_moved))
        value, shifts = inner * rstd, [p_moved * rstd, by_normal * rstd]
        if self._moved is not None:
            # Two of the three may be added and rounded first.
            incoming = self._inputs["grad_residual_out"]
            rounding += (terms * rstd + incoming.abs()) * half_ulp(dtype)
            slack += incoming.abs() * EPS32
            shifts += [rounding_error(value, dtype), self._moved * (-slope * rstd)]
            value = value + incoming
        # With a tiny eps, one term or a saved rstd may overflow float16, and so spoil the sum.
        largest = FACTS[dtype].largest
        overflows = (terms * rstd + rounding + slack > largest) | self._rstd_overflows
        slack = torch.where(overflows, slack + value.abs() + largest, slack)
        return Expected(value, rounding, slack, tuple(shifts), may_be_nan=overflows)

    def _normal_rounding(self) -> Tensor:
        facts, largest = FACTS[self._case.dtype], self._size + self._row_off + self._element_off()
        return largest * half_ulp(self._case.dtype) + facts.smallest_step

    def _rounded_slope_off(self, p: Tensor) -> Tensor:
        """What rounding n, and grad_y · n, adds to mean(p · n). Equal elements round alike."""
        errors = p * self._normal_rounding()
        alike = _mean(errors).abs() + _mean(errors * self._normal.sign()).abs()
        root, size = (torch.linalg.vector_norm(errors, order, -1, True) for order in (2, 1))
        scattered = root * (_SIGMAS * _ROUNDING_SIGMA * math.sqrt(2) / p.shape[-1])
        return torch.minimum(alike + scattered, 2 * size / p.shape[-1])

    def _mean_and_error(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        width, total = terms.shape[-1], terms.sum(-1, keepdim=True)
        root, size = (torch.linalg.vector_norm(terms, order, -1, True) for order in (2, 1))
        return total / width, _float32_error(total, root, size, width, self._sum_error) / width

    def column_terms(self) -> Tensors:
        """This block's part of each sum that `expect_sums` needs."""
        dtype, grad_y, normal = self._case.dtype, self._inputs["grad_y"], self._normal
        # Both n and its product with grad_y may be rounded.
        terms, own = grad_y * normal, self._normal_rounding()
        shifts = [rounding_error(normal, dtype)]
        found = {
            "grad_weight": _moments(terms),
            "rounded": _moments(grad_y * own * 2),
            "by_row": _moments(grad_y * self._row_off),
            "scaled": (terms * self._rstd_off).sum(0),
            "spoilt": ((self._rstd == 0) | self._rstd_overflows).sum(),
        }
        if self._centred:
            found["grad_bias"] = _moments(grad_y)
        if self._moved is not None:
            found["moved"] = _moments(grad_y * self._element_off())
            shifts += [self._moved, rounding_error(self._rounded_normal, dtype)]
        return found | {"shifts": torch.stack([(grad_y * shift).sum(0) for shift in shifts])}


def _moments(terms: Tensor) -> Tensor:
    """Of each column: the sum of its terms, of their squares, and of their sizes."""
    return torch.stack([terms.sum(0), terms.square().sum(0), terms.abs().sum(0)])


def expect_sums(
    sums: Tensors, rows: int, dtype: str, habits: frozenset[str]
) -> dict[str, Expected]:
    """`sums` are the `column_terms` of all the blocks, added. Each result is [1, width]."""

    def summed(name: str) -> Expected:
        total, squares, size = sums[name][:, None]
        slack = _float32_error(total, squares.sqrt(), size, rows, sum_error(rows))
        if SUMS_IN_16_BITS in habits:
            # Each addition rounds a partial sum, which may be a few times the root.
            partial = (total.abs() + 3 * squares.sqrt()).minimum(size) + FACTS[
                dtype
            ].smallest_normal
            slack += partial * (half_ulp(dtype) * min(rows, 2 * math.sqrt(rows)))
        return Expected(total, slack=slack)

    def added(errors: Tensor) -> Tensor:
        """Errors cancel as their gradients' signs do. Equal rows have equal errors."""
        total, variance, size = errors[:, None]
        return torch.minimum(total.abs() + _SIGMAS * variance.sqrt(), size)

    # Two independent roundings, each of half the size that is given.
    errors = sums["rounded"] * sums["rounded"].new_tensor([[1], [_ROUNDING_SIGMA**2 / 2], [1]])
    # A product may be subnormal.
    underflow = min(rows, _SIGMAS * math.sqrt(rows)) * FACTS[dtype].smallest_step / 2
    weight = summed("grad_weight")
    by_row = (added(sums["by_row"]) + sums["scaled"].abs()).minimum(sums["by_row"][2])
    found = {
        "grad_weight": Expected(
            weight.value,
            added(errors + sums.get("moved", 0)) + underflow,
            weight.slack + by_row,
            tuple(sums["shifts"][:, None]),
            # By an rstd that overflowed, or that an infinity made NaN, as it may in the forward.
            may_be_nan=sums["spoilt"] > 0,
        )
    }
    return found | ({"grad_bias": summed("grad_bias")} if "grad_bias" in sums else {})
