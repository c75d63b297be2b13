"""Likely causes of a wrong result that only a norm can have."""

from collections.abc import Callable

import torch
from torch import Tensor

from xbench.ops.builtin.quantise import group_of
from xbench.ops.diagnosis import Mismatch
from xbench.schema.case import Case

# In bounds: an error that no rounding explains.
_GROSS = 4.0
ExpectedWith = Callable[..., Tensor]
"""The block's expected values, if the parameters that it is given were the case's."""


def dense_read(case: Case, block: Mismatch, first_row: int) -> str | None:
    """`first_row` is the block's. The blocks before it were right."""
    stride, wrong_rows = int(case.params["row_stride"]), (block.share > _GROSS).any(1)
    if stride <= case.shape[-1] or not wrong_rows.any():
        return None
    if first_row + int(wrong_rows.nonzero()[0]) != 1 or not wrong_rows[1 - first_row :].all():
        return None
    return f"only the first row is right, as when x is read as dense: its rows are {stride} apart"


def wrong_offset(case: Case, block: Mismatch, expected_with: ExpectedWith) -> str | None:
    offset = case.params["weight_offset"]
    if not _is_like(block, expected_with(weight_offset=0.0 if offset else 1.0)):
        return None
    if not offset:
        return "it multiplies by 1 + weight: if it should, as Gemma's does, give --weight-offset 1"
    return f"it multiplies by weight, where it should by {offset:g} + weight"


def rounded_eps(case: Case, block: Mismatch, expected_with: ExpectedWith) -> str | None:
    if case.dtype == "float32":
        return None
    eps = float(torch.tensor(case.params["eps"], dtype=getattr(torch, case.dtype)))
    if not ((block.got - expected_with(eps=eps)).abs() <= block.bound).all():
        return None
    example = ", as PyTorch's rms_norm does before 2.7" * (case.op == "rmsnorm")
    return f"it is right for an eps of {eps:.4g}, so it may round eps to {case.dtype}{example}"


def wrong_scale(case: Case, block: Mismatch, largest: float) -> str | None:
    got, value = block.got, block.value
    ratios = (got / value)[value > 0]
    ratio = float(ratios.nanmedian()) if len(ratios) > 1 else 1.0
    if ratio > 0 and abs(ratio - 1) > 0.03 and _is_like(block, value * ratio):
        return (
            f"every scale is {ratio:.3g} times what it should be, as when the largest code is "
            f"taken to be {largest / ratio:.3g}, not {largest:g}"
        )
    group, groups = group_of(case), value.shape[1]
    if groups == 1:
        return None
    for count in dict.fromkeys([2, 4, 8, groups]):
        if groups % count == 0:
            shared = value.unflatten(1, (-1, count)).amax(-1).repeat_interleave(count, 1)
            if _is_like(block, shared):
                return f"it has one scale for each {count * group} columns, not each {group}"
    if _is_like(block, value.T.reshape(value.shape)):
        return "the scales are stored column-major, and should be row-major"
    if ((got < value) | (block.share <= 1)).all() and (block.share <= 1).sum() * 8 > got.numel():
        return f"many scales are too small, as when a group has fewer than {group} columns"
    return None


def wrong_codes(case: Case, block: Mismatch, largest: float) -> str | None:
    bad = block.share > 1
    got, value = block.got[bad], block.value[bad]
    if not value.isfinite().all():
        return None
    # A value that is a little past the largest code may be expected a little under it.
    overflowed = got.isnan() | (got * value < 0) | (got.abs() > largest)
    if overflowed.any() and (value.abs() + block.bound[bad] >= largest).all():
        return f"only the largest values are wrong: it must saturate at ±{largest:g}"
    limit = float(block.got.abs().nan_to_num().max())
    if 0 < limit < largest and (got.abs() == limit).all() and len(got) > 1:
        return f"it saturates at ±{limit:g}, and should at ±{largest:g}"
    ordinary = (block.value.abs() > largest / 16) & (block.value.abs() < largest / 2)
    ratio = float((block.got / block.value)[ordinary].nanmedian())
    if abs(ratio - 1) > 0.07:
        scale = "scale" if case.params["quant"] == "static" else "its own y_scale"
        return f"the codes are about {ratio:.2g} times what dividing by {scale} gives"
    return None


def _is_like(block: Mismatch, suspect: Tensor) -> bool:
    """Whether the output is far closer to `suspect` than to what it should be."""
    distance, error = ((block.got - each).abs().nansum() for each in (suspect, block.value))
    return bool(distance < error / 8) and float(block.share.max()) > _GROSS
