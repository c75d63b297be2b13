"""Saying which element of an output is wrong, and what pattern the errors have."""

import math

import numpy as np
import torch
from torch import Tensor

from xbench.ops.bits import MAYBE_UNWRITTEN, has_poison, left_unwritten
from xbench.ops.diagnosis import Mismatch, bias_cause, factor_text, likely_causes
from xbench.ops.traced.bound import as_real
from xbench.ops.traced.comparison import Comparison, Factors, Limits

# The patterns that need float64 work are looked for in about this many elements.
_WINDOW_ELEMENTS = 1 << 20
_LOSES_PRECISION = "as when a step loses precision, such as a sum that is kept in 16 bits"


def explain(
    name: str, output: Tensor, limits: Limits, found: Comparison, factors: Factors, own_poison: bool
) -> str:
    factor = factors.element
    got, exact, shares = as_real(output), limits.exact, found.shares / factor
    position = int(shares.argmax())
    place = tuple(int(at) for at in np.unravel_index(position, shares.shape))
    index, value = list(place[: output.dim()]), exact.value[place]
    part = ("'s real part", "'s imaginary part")[place[-1]] if output.is_complex() else ""
    digits = "d" if not got.is_floating_point() else ".7g"
    element = f"{name}{index or ''}{part}"
    text = f"{element} is {got[place].item():{digits}}, expected {value.item():{digits}}"
    if not exact.is_discrete and value.isfinite():
        bound = limits.sigma_and_bound(value, limits.spread.sigma[place])[1]
        text += f" ± {float(bound) * factor:.2g}" if bound else " exactly"

    if found.worst <= factor:
        pattern = _small_errors(name, limits, found, factors.average)
        return f"{pattern}. No element is outside its own bound, and at worst {text}"
    hints = []
    if has_poison(output, index, own_poison):
        if reason := left_unwritten(name, output, index, float(value)):
            return reason
        hints.append(MAYBE_UNWRITTEN)
    wrong = shares > 1
    if exact.scores_at is not None:
        hints.append("no tie explains that index, or it comes twice")
    elif exact.is_discrete:
        hints += _off_by_one(got[wrong].double(), exact.value[wrong].double())
    else:
        with_rows = not _where(wrong) and int(wrong.count_nonzero()) > 1
        hints += _in_values(got, limits, shares, position, factor, with_rows)
    if shares.numel() > 1:
        count = f"{int(wrong.count_nonzero())} of {shares.numel()} elements are wrong"
        hints.append(count + _where(wrong))
    return f"{text}: {'; '.join(hints)}" if hints else text


def _small_errors(name: str, limits: Limits, found: Comparison, factor: float) -> str:
    if abs(found.bias) > factor:
        times = abs(found.bias) / factor
        cause = bias_cause(found.bias)
        return f"{name} has {times:.2g} times the bias that rounding explains, {cause}"
    where = name
    if found.slice_at is not None:
        axis, index = found.slice_at
        where += f"[{':, ' * axis}{index}]"
    times = found.slice / factor
    return f"{where} has {times:.2g} times the error that rounding explains, {_LOSES_PRECISION}"


def _where(wrong: Tensor) -> str:
    """The parts of the axes that hold every wrong element."""
    parts = []
    for axis, size in enumerate(wrong.shape):
        along = wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero().flatten()
        first, last = int(along[0]), int(along[-1])
        # A few elements lie close together by chance.
        if ((last - first + 1) / size) ** min(int(wrong.count_nonzero()), 32) < 0.01:
            span = f"index {first}" if first == last else f"indices {first} to {last}"
            parts.append(f"{span} of axis {axis}, which has {size}")
    return f", all at {', and '.join(parts)}" if parts else ""


def _off_by_one(got: Tensor, value: Tensor) -> list[str]:
    if len(got) > 1 and bool((got == 0).all()):
        return ["every wrong element is zero"]
    # An fp8 code's step is at most a quarter of its value.
    lost = (value - got) * value.sign()
    if len(got) > 1 and bool(((lost > 0) & (lost <= (value.abs() / 4).clamp_min(1))).all()):
        return ["every wrong element is nearer zero, as when truncating instead of rounding"]
    offsets = got - value
    if len(got) > 1 and bool((offsets == offsets[0]).all()):
        return [f"every wrong element is off by {float(offsets[0]):+g}"]
    return []


def _in_values(
    got: Tensor, limits: Limits, shares: Tensor, position: int, factor: float, with_rows: bool
) -> list[str]:
    width = got.size(-1) if got.dim() else 1
    row, column = divmod(position, width)
    count = max(_WINDOW_ELEMENTS // width, 1)
    first = max(row - count // 2, 0)

    def window(tensor: Tensor) -> Tensor:
        return tensor.reshape(-1, width)[first : first + count].double()

    value = window(limits.exact.value)
    bound = limits.sigma_and_bound(value, window(limits.spread.sigma))[1] * factor
    block = Mismatch(window(got), value, bound.clamp_min_(1e-150), window(shares))
    if (pattern := _in_whole(block)) is not None:
        return [pattern]
    if got.dim() > 1 and got.size(-2) == width > 1:
        transposed = window(limits.exact.value.mT)
        if torch.allclose(block.got, transposed, rtol=0, atol=2 * float(bound.max())):
            return ["it is the right result with its last two axes swapped"]
    finite = bool(block.got[row - first, column].isfinite() & value[row - first, column].isfinite())
    return likely_causes(block, row - first, column) if with_rows or not finite else []


def _in_whole(block: Mismatch) -> str | None:
    got, value, wrong = block.got, block.value, block.share > 1
    if bool((got[wrong] == 0).all()):
        return "every wrong element is zero"
    factor = float((got * value).nansum() / value.square().nansum())
    scaled = (got - factor * value).abs() <= block.bound * max(abs(factor), 1)
    if got.numel() > 1 and math.isfinite(factor) and bool(scaled.all()):
        times = factor_text(factor)
        return f"all of it is {times} times what it should be, so a scale or a sum is off"
    for sign, word in ((-1, "negative"), (1, "positive")):
        has_sign = value.sign() == sign
        if wrong.count_nonzero() > 20 and has_sign[wrong].all() and has_sign.float().mean() < 0.7:
            return f"it is wrong only where the result is {word}"
    return None
