"""From the pattern of the errors in a block of rows to their likely cause."""

from dataclasses import dataclass

from torch import Tensor

from xbench.dtypes import FACTS

# Fewer rows would fit any factor for each column.
_MIN_ROWS = 4
# An error of this many bounds cannot come from rounding.
_GROSS = 4.0


@dataclass(frozen=True)
class Mismatch:
    """A block of an output, as [rows, width], with an element past its bound."""

    got: Tensor
    value: Tensor
    bound: Tensor
    share: Tensor
    """Each error over its bound."""


def likely_causes(block: Mismatch, row: int, column: int) -> list[str]:
    """The first pattern that fits. The most specific ones are tried first."""
    if not block.got[row, column].isfinite():
        return ["something overflowed, was divided by zero, or was read from outside an input"]
    if not block.value[row, column].isfinite():
        return ["it hides a NaN or an infinity, which must reach the output"]
    for pattern in (_zeros, _by_column, _by_position, _by_row, _small):
        if hint := pattern(block, row):
            return [hint]
    return []


def factor_text(factor: float, digits: int = 6) -> str:
    """With enough digits to tell it from 1."""
    text = f"{factor:.{digits}g}"
    return text if text != "1" else f"{factor:.{2 * digits}g}"


def _zeros(block: Mismatch, row: int) -> str | None:
    return "every wrong element is zero" if (block.got[block.share > 1] == 0).all() else None


def _by_column(block: Mismatch, row: int) -> str | None:
    got, value, bound = block.got, block.value, block.bound
    if len(got) < _MIN_ROWS or got.shape[1] < 2 or float(block.share.max()) < _GROSS:
        return None
    weights = bound.square().reciprocal()
    factors = (got * value * weights).sum(0) / (value.square() * weights).sum(0)
    fits = ((got - factors * value).abs() <= 2 * bound * factors.abs().clamp_min(1)).all()
    if fits and float(factors.std()) > 0.01:
        return "each column is off by its own factor, as when a weight or scale is misapplied"
    offsets = (got - value).median(0).values
    room = 2 * (bound + bound.amax(0)) + offsets.abs() * FACTS["bfloat16"].eps
    if ((got - value - offsets).abs() <= room).all() and offsets.std() > _GROSS * bound.median():
        return "each column is off by its own amount, as when a bias is misapplied"
    return None


def _by_position(block: Mismatch, row: int) -> str | None:
    bad, (rows, width) = block.share > 1, block.got.shape
    wrong_columns = bad.any(0).nonzero().flatten()
    first, last = int(wrong_columns[0]), int(wrong_columns[-1])
    if int(bad.count_nonzero()) > 1 and last - first < width // 4:
        return f"only columns {first} to {last} of {width} are wrong"
    if width > 3 and rows > 1 and float(block.share[row].max()) > _GROSS:
        matches = ((block.got[row] - block.value).abs() <= block.bound).all(1)
        if matches.any():
            return "the row holds another row's result, so an index or a stride is off"
    return None


def _by_row(block: Mismatch, row: int) -> str | None:
    got, value, bound = block.got[row], block.value[row], block.bound[row]
    width = len(got)
    if width == 1 or _truncated(block):
        return None
    factor = float((got * value).nansum() / value.square().nansum())
    if abs(factor - 1) > 1e-7 and ((got - factor * value).abs() <= bound * max(factor, 1)).all():
        unbiased = width > 2 and abs((1 - factor**2) * width - 1) < 0.2
        cause = "as when dividing by n − 1" if unbiased else "so its sum, eps or scale is off"
        return f"the whole row is {factor_text(factor)} times what it should be, {cause}"
    if ((got - value - (got - value).mean()).abs() <= bound).all():
        return "the whole row is off by one amount"
    return None


def _truncated(block: Mismatch) -> bool:
    """Small errors towards zero in most rows. In only a few rows, a wrong factor is likelier."""
    bad = block.share > 1
    if 2 * int(bad.any(1).count_nonzero()) < len(bad):
        return False
    towards_zero = block.got[bad].abs() < block.value[bad].abs()
    return float(block.share.max()) <= 2 and bool(towards_zero.all())


def _small(block: Mismatch, row: int) -> str | None:
    if _truncated(block):
        return (
            "every error is slightly towards zero, as when truncating instead of rounding, "
            "or dividing a sum by too little, such as n − 1"
        )
    error = (block.got[row] - block.value[row]).norm() / block.value[row].norm()
    if error < 2 * FACTS["bfloat16"].eps:
        return (
            f"the row is off by only {float(error):.1g} of its size, as when a step loses precision"
        )
    return None


def bias_cause(bias: float) -> str:
    return (
        "towards zero, as when truncating instead of rounding, or dividing a sum by too little"
        if bias < 0
        else "away from zero, as when rounding up, or leaving part of a sum out"
    )
