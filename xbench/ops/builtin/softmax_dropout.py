"""The steps between attention's two matmuls: scale, add a mask, softmax, then dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from xbench.dtypes import FACTS
from xbench.ops.bound import EPS32, Expected, half_ulp, rounding_error
from xbench.ops.builtin.dropout_mask import check_mask, check_mask_is_new
from xbench.ops.builtin.softmax import SoftmaxParameters, expect_softmax, softmax_steps
from xbench.ops.interface import Function, Operand, Tensors
from xbench.ops.rowwise.op import Op, Rows
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor


class SoftmaxDropout(Op):
    name = "softmax_dropout"

    class Parameters(SoftmaxParameters):
        divisor: float = Field(8.0, ge=1e-3, le=1e3, description="Divides x before the mask.")
        drop: float = Field(0.1, ge=0, lt=1, description="The chance of a zero.")

    def inputs(self, case: Case) -> dict[str, Operand]:
        # Scores of a few units whatever the divisor, as far as float16 allows.
        magnitude = min(float(case.params["divisor"]), 64.0)
        return {
            "x": Operand(case.shape, case.dtype, fill="logits", magnitude=magnitude),
            "mask": Operand(case.shape, case.dtype, fill="mask"),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {
            "y": Operand(case.shape, case.dtype, random=True),
            "scores": Operand(case.shape, case.dtype),
            "probs": Operand(case.shape, case.dtype),
            "keep": Operand(case.shape, "bool", random=True),
        }

    def _before_dropout(self, case: Case, rows: Rows) -> dict[str, Expected]:
        dtype, mask = case.dtype, rows.inputs["mask"]
        quotient = rows.inputs["x"] / float(case.params["divisor"])
        scores = quotient + mask
        size = (quotient.abs() + mask.abs()).nan_to_num_(0.0, 0.0, 0.0) * 2
        # Unfused code rounds the quotient, which is exact only for a power of two. It may have
        # multiplied by a float32 reciprocal, so a near-tie can go either way.
        early = rounding_error(quotient, dtype)
        near = early.abs() + (early != 0) * quotient.abs() * (2 * EPS32)
        near = near.nan_to_num_(0.0, 0.0, 0.0)
        return {
            "scores": Expected(scores, near, size * EPS32, (early,)),
            "probs": expect_softmax(scores, size, case),
        }

    def reference(self, case: Case, rows: Rows) -> dict[str, Expected]:
        before = rows.once(lambda: self._before_dropout(case, rows))
        dtype, scores, exact = case.dtype, before["scores"].value, before["probs"]
        # The softmax may take the backend's own rounded scores for its powers, its sum, or both.
        own = rows.outputs["scores"]
        moved = (own - scores).nan_to_num_(0.0, 0.0, 0.0)
        sum_moved = own.logsumexp(-1, keepdim=True) - scores.logsumexp(-1, keepdim=True)
        by_row = sum_moved.abs().nan_to_num_(0.0, 0.0, 0.0).clamp_max(100)
        slack = exact.slack + exact.value * by_row.expm1()
        growth = moved.abs().clamp_max(100).expm1() * by_row.exp()
        rounding = (exact.value + exact.rounding) * growth + exact.rounding
        shifts = (exact.value * moved.clamp_max(100).expm1(), *exact.shifts)
        probs = Expected(exact.value, rounding, slack, shifts)

        scale = scores.new_full((), 1 / (1 - float(case.params["drop"])))
        gain = rows.outputs["keep"] * scale
        # PyTorch's CPU dropout rounds 1/(1 − drop) to the dtype.
        scale_off = rounding_error(scale, dtype).abs() / scale + 2 * EPS32
        y = Expected(
            probs.value * gain,
            (rounding + probs.value * half_ulp(dtype) + FACTS[dtype].smallest_step) * gain,
            (slack + probs.value * scale_off) * gain,
            tuple(shift * gain for shift in (*shifts, rounding_error(probs.value, dtype))),
        )
        return {"scores": before["scores"], "probs": probs, "y": y}

    def check_draw(self, case: Case, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        drop = float(case.params["drop"])
        check_mask(outputs["keep"], drop)
        for other in earlier:
            check_mask_is_new(outputs["keep"], other["keep"], drop)

    def steps(self, case: Case) -> Function:
        import torch

        axis, divisor, drop = _parameters(case)

        def steps(x: Tensor, mask: Tensor) -> Tensors:
            scores = x / divisor + mask
            probs = softmax_steps(scores, axis)
            keep = torch.rand_like(x, dtype=torch.float32) >= drop
            y = (probs.float() * keep / (1 - drop)).to(x.dtype)
            return {"y": y, "scores": scores, "probs": probs, "keep": keep}

        return steps

    def fused(self, case: Case) -> Function:
        import torch

        axis, divisor, drop = _parameters(case)

        def fused(x: Tensor, mask: Tensor) -> Tensors:
            # On a CPU, add rounds alpha to the tensors' dtype.
            exact = not x.is_cpu or (divisor.is_integer() and int(divisor).bit_count() == 1)
            scores = torch.add(mask, x, alpha=1 / divisor) if exact else x / divisor + mask
            probs = scores.softmax(axis)
            y, keep = torch.native_dropout(probs, drop, True)
            # The mask of an empty tensor comes back in that tensor's dtype.
            return {"y": y, "scores": scores, "probs": probs, "keep": keep.bool()}

        return fused


def _parameters(case: Case) -> tuple[int, float, float]:
    params = case.params
    return int(params["axis"]), float(params["divisor"]), float(params["drop"])


OP = SoftmaxDropout()
