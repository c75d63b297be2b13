"""Inputs of the kinds that have broken widely used kernels, one kind a row."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from xbench.measure.blocks import blocks
from xbench.measure.counter import bell, mix, stream_key
from xbench.measure.inputs import MASKED, Draw
from xbench.ops.base import Operand
from xbench.schema.case import Case

_LARGE_LOGIT = 60000.0
# Where neighbouring values are 2 apart, or for float32, where a sum of squares cancels.
_FAR = {"float16": 2048.0, "bfloat16": 256.0, "float32": 10000.0}

# From float32 noise within ±3, as [rows, width], and each column's index.
Kind = Callable[[Tensor, Tensor], Tensor | float]


def _activations(case: Case, width: int) -> dict[str, Kind]:
    half, eps = case.dtype == "float16", float(case.params.get("eps", 1e-6))
    # With no eps, a float32 sum of squares that underflows is nobody's fault.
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


@dataclass(frozen=True)
class HardDraw(Draw):
    def abouts(self) -> list[str]:
        return list(self._kinds(self._first_fill(), 1))

    def _kinds(self, fill: str, width: int) -> dict[str, Kind]:
        return _logits(width) if fill == "logits" else _activations(self.case, width)

    def _tensor(self, name: str, operand: Operand, device: torch.device) -> Tensor:
        if operand.shared or operand.fill not in ("activations", "logits") or not operand.bytes:
            plain = super()._tensor(name, operand, device)
            return (
                plain.masked_fill_(plain < MASKED / 2, -math.inf)
                if operand.fill == "mask"
                else plain
            )
        tensor = torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device=device)
        key, fold = stream_key(self.seed, name, "hard", self.number), self.op.fold(self.case)
        width = tensor.numel() // (fold.outer * fold.inner)
        kinds = list(self._kinds(operand.fill, width).values())
        columns = torch.arange(width, device=device)
        for block in blocks(fold, device):
            rows = block.row_numbers(device)
            values = bell(mix(rows * width + columns, key))
            turns = (rows.squeeze(-1) + self.number) % len(kinds)
            for turn in turns.unique().tolist():
                values[turns == turn] = kinds[turn](values[turns == turn], columns)
            values.mul_(operand.magnitude)
            if operand.fill == "logits":
                values = values.where(values.isinf(), values.clamp(-_LARGE_LOGIT, _LARGE_LOGIT))
            block.view(tensor).copy_(values)
        return tensor
