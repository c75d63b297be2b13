"""A case's inputs: the same bytes on every device, chosen to expose a skipped step.

Only integer arithmetic and single float32 multiplications and additions are used, as those round
alike everywhere.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from xbench.measure.blocks import blocks, wide_device
from xbench.measure.counter import bell, mix, stream_key
from xbench.ops.base import Fold, Op, Operand, Tensors
from xbench.schema.case import Case

MASKED = -10000.0


class RowKind(NamedTuple):
    """A row is (noise + offset) × scale, with its first and last elements perhaps raised."""

    about: str
    scale: float
    offset: float = 0.0
    first: float = 0.0
    last: float = 0.0


def row_kinds(fill: str, case: Case, width: int) -> list[RowKind]:
    """Rows take these in turn. The first two suffice for a case of one row, which meets both."""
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


@dataclass(frozen=True)
class Draw:
    """One set of inputs for a case. Draw 0 is timed, and draw 1 is for the second check."""

    op: Op
    case: Case
    seed: int
    number: int = 0

    def tensors(self, device: torch.device) -> Tensors:
        operands = self.op.inputs(self.case)
        maker = wide_device(device)
        return {name: self._tensor(name, operands[name], maker).to(device) for name in operands}

    def abouts(self) -> list[str]:
        """The kinds of row, which rows take in turn from the one at `number`."""
        width = self.op.fold(self.case).width
        return [kind.about for kind in row_kinds(self._first_fill(), self.case, width)]

    def about_row(self, row: int) -> str:
        """What kind of row this is, which hints at the step that a wrong kernel skipped."""
        abouts = self.abouts()
        return abouts[(row + self.number) % len(abouts)]

    def _first_fill(self) -> str:
        return next(iter(self.op.inputs(self.case).values())).fill

    def _tensor(self, name: str, operand: Operand, device: torch.device) -> Tensor:
        tensor = torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device=device)
        if tensor.numel() == 0:
            return tensor
        key = stream_key(self.seed, name, self.number)
        fold = Fold(1, tensor.numel(), 1) if operand.shared else self.op.fold(self.case)
        width = tensor.numel() // (fold.outer * fold.inner)
        kinds = torch.tensor([kind[1:] for kind in row_kinds(operand.fill, self.case, width)])
        kinds = kinds.to(device, torch.float32)
        columns = torch.arange(width, device=device)
        for block in blocks(fold, device):
            rows = block.row_numbers(device)
            bits = mix(rows * width + columns, key)
            kind = kinds[(rows + self.number) % len(kinds)]
            values = _values(operand.fill, bits, kind)
            block.view(tensor).copy_(values.mul_(operand.magnitude))
        return tensor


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
