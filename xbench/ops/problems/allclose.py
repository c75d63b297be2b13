"""The tests of the problem sets' own harnesses, which a row records beside xbench's verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from xbench.ops.interface import Tensors
from xbench.schema.result import Allclose

if TYPE_CHECKING:
    from torch import Tensor

_PART_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Rule:
    harness: Literal["KernelBench", "flashinfer-bench", "SOL-ExecBench"]
    atol: float
    rtol: float
    matched_share: float = 1.0
    error_cap: float | None = None
    infinities: tuple[float, ...] = ()
    """Those that pass where the reference has them too."""

    def record(self, outputs_and_own: tuple[Tensors, Tensors] | None) -> Allclose:
        passed = None
        if outputs_and_own is not None:
            outputs, own = outputs_and_own
            passed = all(self._passes(outputs[name], own[name]) for name in own)
        return Allclose(
            harness=self.harness,
            atol=self.atol,
            rtol=self.rtol,
            matched_share=self.matched_share,
            passed=passed,
        )

    def _passes(self, output: Tensor, own: Tensor) -> bool:
        from xbench.ops.traced.bound import as_real

        far, all_zero, should_be_zero = 0, True, True
        parts = (as_real(each).reshape(-1).split(_PART_ELEMENTS) for each in (output, own))
        for got, wanted in ((a.float(), b.float()) for a, b in zip(*parts, strict=True)):
            for infinity in self.infinities:
                both = (got == infinity) & (wanted == infinity)
                got, wanted = got.masked_fill(both, 0.0), wanted.masked_fill(both, 0.0)
            error, relative = (got - wanted).abs(), wanted.abs() * self.rtol
            if not error.isfinite().all() or (error > (self.error_cap or math.inf)).any():
                return False
            either = self.harness == "flashinfer-bench"
            allowed = relative.clamp_min(self.atol) if either else relative + self.atol
            far += int((error > allowed).count_nonzero())
            all_zero &= not got.any()
            should_be_zero &= not wanted.any()
        if self.harness == "SOL-ExecBench" and all_zero and not should_be_zero:
            return False
        return far <= (1 - self.matched_share) * own.numel()
