"""The copies of one operand in one allocation, with guard bands between them."""

import torch
from torch import Tensor

from xbench.ops.base import Operand

GUARD_BYTES = 4096
_ALIGNMENT = 512
# Reading past an input gives NaN. Beside an output stands a value that no stray NaN can equal.
INPUT_GUARD, OUTPUT_GUARD = 0xFF, 0xA5


class Arena:
    def __init__(self, operand: Operand, copies: int, guard: int, device: torch.device) -> None:
        size = operand.bytes
        stride = -(-size // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES
        raw = torch.empty(
            _ALIGNMENT + GUARD_BYTES + copies * stride, dtype=torch.uint8, device=device
        )
        start = -raw.data_ptr() % _ALIGNMENT + GUARD_BYTES
        slots = raw[start : start + copies * stride].view(copies, stride)
        self._guard = guard
        self._before, self._after = raw[:start], slots[:, size:]
        self._before.fill_(guard)
        self._after.fill_(guard)
        typed = slots.view(getattr(torch, operand.dtype))
        self.stacked: Tensor = typed[:, : size // typed.element_size()].view(copies, *operand.shape)
        """Every copy at once, along a new first axis."""
        # Detached, so that no library takes a copy for a view of something larger.
        self.copies: list[Tensor] = [copy.detach() for copy in self.stacked]
        if device.type == "cpu":
            # Loops often prefetch past their input's end, which must not warm the next launch's.
            self.copies.reverse()

    def breached(self) -> bool:
        return bool((self._before != self._guard).any() | (self._after != self._guard).any())
