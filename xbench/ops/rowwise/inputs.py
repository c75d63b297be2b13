"""A case's inputs: the same bytes on every device, chosen to expose a skipped step.

Only integer arithmetic and single float32 multiplications and additions are used, as those round
alike everywhere.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from xbench.dtypes import FACTS
from xbench.ops.interface import InputSet, OpCase, Operand
from xbench.ops.random_bits import bell, mix, stream_key
from xbench.ops.rowwise.blocks import blocks
from xbench.ops.rowwise.op import Fold
from xbench.schema.case import Case

MASKED = -10000.0


class RowKind(NamedTuple):
    """A row is (noise + offset) × scale, with its first and last elements perhaps raised."""

    description: str
    scale: float
    offset: float = 0.0
    first: float = 0.0
    last: float = 0.0


def row_kinds(fill: str, case: Case, width: int) -> list[RowKind]:
    """Rows take these in turn. A one-row case gets only the first two, one per input set."""
    if fill == "logits":
        peak = float(round(math.log(width)) + 2)
        return [
            RowKind("dominated by its first and last elements", 1, 0, peak - 1, peak),
            RowKind("far above zero", 2, 48),
            RowKind("plain", 1),
            RowKind("dominated by its last element", 1, -4, last=peak),
            RowKind("far below zero", 2, -56),
            RowKind("nearly flat", 0.25, 1),
            RowKind("dominated by its first element", 1, 4, first=peak),
            RowKind("spread widely", 3),
        ]
    peak = min(2.0 ** (width.bit_length() // 2), 1024.0)
    near_eps = 2.0 ** round(math.log2(float(case.params.get("eps", 0)) or 1e-6) / 2)
    return [
        RowKind("small, with a mean square near eps", near_eps, 0.25, -peak / 2, peak / 2),
        RowKind("offset from zero", 1.5, 0.5),
        RowKind("dominated by its last element", 0.5, last=-peak),
        RowKind("large enough that its squares overflow float16", 128),
        RowKind("small, with a mean square near eps", near_eps),
        RowKind("offset far from zero", 0.25, -8),
        RowKind("dominated by its first element", 1, first=peak),
        RowKind("plain", 6),
    ]


def _values(fill: str, bits: Tensor, kind: Tensor) -> Tensor:
    noise = bell(bits)
    if fill == "weight":
        # Away from zero, where a weight would hide its column, and now and then negative.
        return noise.mul_(0.25).add_(1).mul_(1 - 2 * (bits & 15 == 0))
    if fill == "scale":
        return noise.mul_(0.25).add_(1)
    if fill == "bias":
        return noise.mul_(0.25)
    if fill == "mask":
        masked = bits & 7 == 0
        masked[..., 0] = masked[..., -1] = False
        return noise.mul_(0.5).masked_fill_(masked, MASKED)
    scale, offset, first, last = kind.unbind(-1)
    for column, peak in ((slice(0, 1), first), (slice(-1, None), last)):
        edge = noise[..., column]
        edge.copy_(torch.where(peak == 0, edge, edge * 0.125 + peak))
    return noise.add_(offset).mul_(scale)


_LARGE_LOGIT = 60000.0
# Where neighbouring values are 2 apart, or for float32, where a sum of squares cancels.
_FAR = {"float16": 2048.0, "bfloat16": 256.0, "float32": 10000.0}

# From float32 noise within ±3, as [rows, width], and each column's index.
Kind = Callable[[Tensor, Tensor], Tensor | float]


def _not_finite(width: int) -> dict[str, Kind]:
    def one(value: float, column: int) -> Kind:
        return lambda noise, at: noise.masked_fill(at == column, value)

    return {
        "plain but for a NaN in its middle": one(math.nan, width * 3 // 8),
        "plain but for a NaN at its end": one(math.nan, width - 1),
        "plain but for one +inf": one(math.inf, width * 5 // 8),
    }


def _largest_for_norm(op_case: OpCase, width: int) -> dict[str, Kind]:
    """Of one sign, so that the difference of two elements can be squared too."""
    if "eps" not in op_case.case.params:
        return {}
    # The margin is for roundings: of the inputs, of a residual sum, and of a long running sum.
    largest = min(
        math.sqrt(FACTS["float32"].largest / width) * 0.99, FACTS[op_case.case.dtype].largest
    )
    # A residual is added before the squares are taken.
    summed = sum(each.magnitude for each in op_case.inputs.values() if not each.shared)
    largest /= summed * 1.01 if summed > 1 else 1
    return {
        "as large as the dtype and a float32 sum of squares allow": lambda noise, at: (
            (noise * 0.125 + 1).clamp_max(1) * largest
        )
    }


def _largest_logits(case: Case) -> dict[str, float]:
    # A divisor under 1 would take the scores out of the dtype's range.
    divisor = float(case.params.get("divisor", 1))
    largest = FACTS[case.dtype].largest * (1 if divisor >= 1 else divisor / 2)
    return {"all the dtype's largest value": largest, "all the dtype's lowest value": -largest}


def _activations(case: Case, width: int) -> dict[str, Kind]:
    half, eps = case.dtype == "float16", float(case.params.get("eps", 1e-6))
    # With no eps, a float32 sum of squares that underflows is not the kernel's fault.
    huge, tiny = (2.0**13, 2.0**-20) if half else (2.0**44, 2.0**-70 if eps else 2.0**-40)
    return {
        "all 300, whose square overflows float16": lambda noise, at: 300.0,
        "far from zero, so that a variance can cancel": lambda noise, at: (
            _FAR[case.dtype] + 2.0 * (noise > 0)
        ),
        "constant, with no variance": lambda noise, at: -3.3,
        "all √eps, so that eps decides the answer": lambda noise, at: math.sqrt(eps) or 1e-3,
        "all zeros": lambda noise, at: 0.0,
        "huge": lambda noise, at: noise * huge,
        "tiny, so that its squares underflow": lambda noise, at: noise * tiny,
        "dominated by one element in its middle": lambda noise, at: torch.where(
            at == width * 5 // 8, -2000.0, noise
        ),
        "all negative": lambda noise, at: noise - 4,
        "mostly zeros": lambda noise, at: noise * (noise.abs() > 2),
        "rising from left to right": lambda noise, at: noise * 0.125 + at * (16 / width),
        "small on its left and large on its right": lambda noise, at: (
            noise * torch.where(at < width // 2, 2.0**-6, 2.0**6)
        ),
    }


def _logits(width: int) -> dict[str, Kind]:
    def masked(where: Callable[[Tensor, Tensor], Tensor]) -> Kind:
        return lambda noise, at: noise.masked_fill(where(noise, at), -math.inf)

    return {
        "masked with −inf here and there": masked(lambda noise, at: (noise < -0.25) & (at > 0)),
        "masked with −inf up to its last quarter": masked(lambda noise, at: at < width * 3 // 4),
        "masked with −inf after its first element": masked(lambda noise, at: at > 0),
        "all −inf, whose softmax is NaN": lambda noise, at: -math.inf,
        "all 60000": lambda noise, at: _LARGE_LOGIT,
        "all −60000": lambda noise, at: -_LARGE_LOGIT,
        "above 89, where a float32 exp overflows": lambda noise, at: noise + 120,
        "below −104, where a float32 exp underflows": lambda noise, at: noise - 120,
        "spread over thousands": lambda noise, at: noise * 2048,
        "dominated by one element in its middle": lambda noise, at: torch.where(
            at == width * 5 // 8, 200.0, noise
        ),
        "rising from left to right": lambda noise, at: noise * 0.125 + at * (128 / width),
        "all zeros": lambda noise, at: 0.0,
    }


def _hard_kinds(op_case: OpCase, operand: Operand, width: int) -> dict[str, Kind]:
    """Each kind includes the operand's magnitude."""

    def scaled(kind: Kind, limit: float) -> Kind:
        def values(noise: Tensor, at: Tensor) -> Tensor:
            row = torch.as_tensor(kind(noise, at), device=noise.device) * operand.magnitude
            return row.where(row.isinf(), row.clamp(-limit, limit))

        return values

    def constant(value: float) -> Kind:
        return lambda noise, at: value

    case = op_case.case
    if operand.fill == "logits":
        kinds = {
            k: scaled(v, _LARGE_LOGIT) for k, v in (_logits(width) | _not_finite(width)).items()
        }
        return kinds | {k: constant(v) for k, v in _largest_logits(case).items()}
    kinds = _activations(case, width) | _not_finite(width) | _largest_for_norm(op_case, width)
    return {k: scaled(v, math.inf) for k, v in kinds.items()}


def row_descriptions(input_set: InputSet, fold: Fold) -> list[str]:
    """The kinds of row. Row 0 is of the kind at the set's `number`, and the others follow it."""
    op_case, first = input_set.op_case, next(iter(input_set.op_case.inputs.values()))
    if input_set.hard:
        return list(_hard_kinds(op_case, first, 1))
    return [kind.description for kind in row_kinds(first.fill, op_case.case, fold.width)]


def make_tensor(input_set: InputSet, name: str, fold: Fold, device: torch.device) -> Tensor:
    case, operand = input_set.op_case.case, input_set.op_case.inputs[name]
    tensor = torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device=device)
    if tensor.numel() == 0:
        return tensor
    hard = input_set.hard and not operand.shared and operand.fill in ("activations", "logits")
    key = stream_key(input_set.seed, name, *["hard"] * hard, input_set.number)
    fold = Fold(1, tensor.numel(), 1) if operand.shared else fold
    width = tensor.numel() // (fold.outer * fold.inner)
    hard_kinds = list(_hard_kinds(input_set.op_case, operand, width).values()) if hard else []
    kinds = torch.tensor([kind[1:] for kind in row_kinds(operand.fill, case, width)])
    kinds = kinds.to(device, torch.float32)
    columns = torch.arange(width, device=device)
    for block in blocks(fold, device):
        rows = block.row_numbers(device)
        bits = mix(rows * width + columns, key)
        if hard:
            values, which = bell(bits), (rows.squeeze(-1) + input_set.number) % len(hard_kinds)
            for kind in which.unique().tolist():
                values[which == kind] = hard_kinds[kind](values[which == kind], columns)
        else:
            values = _values(operand.fill, bits, kinds[(rows + input_set.number) % len(kinds)])
            values.mul_(operand.magnitude)
        block.view(tensor).copy_(values)
    if input_set.hard and operand.fill == "mask":
        tensor.masked_fill_(tensor < MASKED / 2, -math.inf)
    return tensor
