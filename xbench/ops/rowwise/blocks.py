"""Walking a case in blocks of rows, so that float64 work needs little memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from xbench.ops.rowwise.op import Fold

# A CPU works fastest within its caches; an accelerator, with few launches.
_CPU_ELEMENTS = 1 << 17
_ACCELERATOR_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Block:
    fold: Fold
    outer: range
    inner: range

    def view(self, tensor: Tensor) -> Tensor:
        """This block of a dense tensor, as [outer, inner, width]."""
        folded = tensor.view(self.fold.outer, -1, self.fold.inner)
        outer, inner = self.outer, self.inner
        return folded[outer.start : outer.stop, :, inner.start : inner.stop].transpose(1, 2)

    def rows(self, tensor: Tensor, device: torch.device) -> Tensor:
        """This block in float64, as [rows, width]."""
        view = self.view(tensor).to(device)
        return view.to(torch.float64, memory_format=torch.contiguous_format).flatten(0, 1)

    def row_numbers(self, device: torch.device) -> Tensor:
        """Which of the case's rows each is, as [outer, inner, 1]."""
        outer = torch.arange(self.outer.start, self.outer.stop, device=device)
        inner = torch.arange(self.inner.start, self.inner.stop, device=device)
        return (outer[:, None] * self.fold.inner + inner)[:, :, None]

    def index(self, position: int, shape: tuple[int, ...]) -> list[int]:
        """Where the element at a flat position of `rows` is in the whole tensor."""
        width = int(np.prod(shape)) // (self.fold.outer * self.fold.inner)
        row, column = divmod(position, width)
        outer, inner = divmod(row, len(self.inner))
        flat = (self.outer[outer] * width + column) * self.fold.inner + self.inner[inner]
        return [int(at) for at in np.unravel_index(flat, shape)]


def blocks(fold: Fold, device: torch.device) -> Iterator[Block]:
    elements = _CPU_ELEMENTS if device.type == "cpu" else _ACCELERATOR_ELEMENTS
    rows = max(1, elements // fold.width)
    # Sixteen neighbours along the inner axis fill a cache line.
    inner_step = max(1, min(fold.inner, max(rows, 16)))
    outer_step = max(1, rows // inner_step)
    for outer in range(0, fold.outer, outer_step):
        for inner in range(0, fold.inner, inner_step):
            yield Block(
                fold,
                range(outer, min(outer + outer_step, fold.outer)),
                range(inner, min(inner + inner_step, fold.inner)),
            )
