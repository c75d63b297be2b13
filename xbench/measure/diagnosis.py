"""Saying where an output is wrong, and what the pattern of its errors points at."""

from dataclasses import dataclass

from torch import Tensor

from xbench.measure.blocks import Block
from xbench.measure.inputs import Draw
from xbench.measure.poison import poisoned
from xbench.ops.bound import EPS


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
    bad = miss.share > 1
    got, value, bound = miss.got[row], miss.value[row], miss.bound[row]
    width = len(got)
    if not got[column].isfinite():
        return ["something overflowed, or was divided by zero"]
    if (miss.got[bad] == 0).all():
        return ["every wrong element is zero"]
    wrong_columns = bad.any(0).nonzero().flatten()
    first, last = int(wrong_columns[0]), int(wrong_columns[-1])
    if int(bad.count_nonzero()) > 1 and last - first < width // 4:
        return [f"only columns {first} to {last} of {width} are wrong"]
    if width > 1:
        factor = float((got * value).nansum() / value.square().nansum())
        if abs(factor - 1) > 1e-7 and ((got - factor * value).abs() <= bound * abs(factor)).all():
            inwards = miss.got[bad].abs() < miss.value[bad].abs()
            if float(miss.share.max()) > 2 or not inwards.all():
                return [f"the whole row is {factor:.6g} times too large, so its sum is off"]
        if ((got - value - (got - value).mean()).abs() <= bound).all():
            return ["the whole row is off by one amount"]
    if float(miss.share.max()) <= 2 and (miss.got[bad].abs() < miss.value[bad].abs()).all():
        return ["every error is towards zero, as when truncating instead of rounding"]
    return []


def explain_bias(name: str, dtype: str, bias: float, limit: float) -> str:
    """`bias` and `limit` are relative to the output's size."""
    unit, per = (EPS[dtype], f" {dtype} eps") if dtype in EPS else (0.01, "%")
    cause = (
        "towards zero, as when truncating instead of rounding, or dividing a sum by too little"
        if bias < 0
        else "away from zero, as when rounding up, or leaving part of a sum out"
    )
    return f"{name} has a bias of {bias / unit:+.2g}{per}, expected ±{limit / unit:.2g}: {cause}"
