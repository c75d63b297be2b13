"""Saying where an output is wrong, and what the pattern of its errors points at."""

from dataclasses import dataclass

from torch import Tensor

from xbench.measure.blocks import Block
from xbench.measure.inputs import Draw
from xbench.measure.poison import poisoned
from xbench.ops.bound import EPS

# Fewer rows would fit any factor for each column.
_LEAST_ROWS = 4
# A miss of this many bounds is no matter of rounding.
_GROSS = 4.0


@dataclass(frozen=True)
class Miss:
    """A block of an output, as [rows, width], with an element past its bound."""

    name: str
    whole: Tensor
    block: Block
    got: Tensor
    value: Tensor
    bound: Tensor
    share: Tensor


def explain_miss(miss: Miss, draw: Draw | None) -> str:
    row, column = divmod(int(miss.share.argmax()), miss.share.shape[1])
    index = miss.block.index(row, column, tuple(miss.whole.shape))
    got, value = float(miss.got[row, column]), float(miss.value[row, column])
    place = f"{miss.name}{index}"
    if poisoned(miss.whole[tuple(index)]):
        unwritten = int(poisoned(miss.whole).count_nonzero())
        return (
            f"{place} was left unwritten (it is still {got:g}), expected {value:.6g}: "
            f"{unwritten} of {miss.whole.numel()} elements were never written"
        )
    text = f"{place} is {got:.7g}, expected {value:.7g} ± {float(miss.bound[row, column]):.2g}"
    hints = _patterns(miss, row, column)
    if draw is not None:
        number = int(miss.block.row_numbers(miss.got.device).flatten()[row])
        hints.append(f"that row is {draw.about_row(number)}")
    return f"{text}: {'; '.join(hints)}" if hints else text


def _patterns(miss: Miss, row: int, column: int) -> list[str]:
    """The first that fits, from the most telling."""
    if not miss.got[row, column].isfinite():
        return ["something overflowed, was divided by zero, or was read from outside an input"]
    if not miss.value[row, column].isfinite():
        return []
    for pattern in (_zeros, _by_column, _place, _by_row, _small):
        if hint := pattern(miss, row):
            return [hint]
    return []


def _zeros(miss: Miss, row: int) -> str | None:
    return "every wrong element is zero" if (miss.got[miss.share > 1] == 0).all() else None


def _by_column(miss: Miss, row: int) -> str | None:
    got, value, bound = miss.got, miss.value, miss.bound
    if len(got) < _LEAST_ROWS or got.shape[1] < 2 or float(miss.share.max()) < _GROSS:
        return None
    weights = bound.square().reciprocal()
    factors = (got * value * weights).sum(0) / (value.square() * weights).sum(0)
    fits = ((got - factors * value).abs() <= 2 * bound * factors.abs().clamp_min(1)).all()
    if fits and float(factors.std()) > 0.01:
        return "each column is off by its own factor, as when a weight or scale is misapplied"
    offsets = (got - value).median(0).values
    room = 2 * (bound + bound.amax(0)) + got.abs() * EPS["bfloat16"]
    if ((got - value - offsets).abs() <= room).all() and offsets.std() > _GROSS * bound.median():
        return "each column is off by its own amount, as when a bias is misapplied"
    return None


def _place(miss: Miss, row: int) -> str | None:
    bad, (rows, width) = miss.share > 1, miss.got.shape
    wrong_columns = bad.any(0).nonzero().flatten()
    first, last = int(wrong_columns[0]), int(wrong_columns[-1])
    if int(bad.count_nonzero()) > 1 and last - first < width // 4:
        return f"only columns {first} to {last} of {width} are wrong"
    if width > 3 and rows > 1 and float(miss.share[row].max()) > _GROSS:
        matches = ((miss.got[row] - miss.value).abs() <= miss.bound).all(1)
        if matches.any():
            return "the row holds another row's result, so an index or a stride is off"
    return None


def _by_row(miss: Miss, row: int) -> str | None:
    got, value, bound = miss.got[row], miss.value[row], miss.bound[row]
    width = len(got)
    if width == 1 or _truncated(miss):
        return None
    factor = float((got * value).nansum() / value.square().nansum())
    if abs(factor - 1) > 1e-7 and ((got - factor * value).abs() <= bound * max(factor, 1)).all():
        unbiased = abs((1 - factor**2) * width - 1) < 0.2
        cause = "as when dividing by n − 1" if unbiased else "so its sum, eps or scale is off"
        return f"the whole row is {factor:.6g} times what it should be, {cause}"
    if ((got - value - (got - value).mean()).abs() <= bound).all():
        return "the whole row is off by one amount"
    return None


def _truncated(miss: Miss) -> bool:
    """Small errors towards zero, in most rows: in a few, they are those rows' own factors."""
    bad = miss.share > 1
    if 2 * int(bad.any(1).count_nonzero()) < len(bad):
        return False
    return float(miss.share.max()) <= 2 and bool(
        (miss.got[bad].abs() < miss.value[bad].abs()).all()
    )


def _small(miss: Miss, row: int) -> str | None:
    if _truncated(miss):
        return (
            "every error is slightly towards zero, as when truncating instead of rounding, "
            "or dividing a sum by too little, such as n − 1"
        )
    error = (miss.got[row] - miss.value[row]).norm() / miss.value[row].norm()
    if error < 2 * EPS["bfloat16"]:
        return (
            f"the row is off by only {float(error):.1g} of its size, as when a step loses precision"
        )
    return None


def explain_bias(name: str, dtype: str, bias: float, limit: float) -> str:
    """`bias` and `limit` are relative to the output's size."""
    unit, per = (EPS[dtype], f" {dtype} eps") if dtype in EPS else (0.01, "%")
    cause = (
        "towards zero, as when truncating instead of rounding, or dividing a sum by too little"
        if bias < 0
        else "away from zero, as when rounding up, or leaving part of a sum out"
    )
    return f"{name} has a bias of {bias / unit:+.2g}{per}, expected ±{limit / unit:.2g}: {cause}"
