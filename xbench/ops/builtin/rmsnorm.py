"""y = h · rstd · weight, with rstd = 1/√(mean(h²) + eps)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from xbench.ops.builtin.norm import (
    Eps,
    Norm,
    NormParameters,
    ServingParameters,
    has_wide_gain,
    with_residual_and_quant,
)
from xbench.ops.interface import Function, Tensors
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor


class _RmsNormParameters(NormParameters):
    eps: Eps = 1e-6
    rstd: bool = Field(False, description="Also output each row's rstd.")


class RmsNorm(Norm):
    name = "rmsnorm"
    centred = False

    class Parameters(ServingParameters, _RmsNormParameters):
        pass

    def steps(self, case: Case) -> Function:
        eps, wants_rstd = float(case.params["eps"]), case.params["rstd"]
        wide_gain = has_wide_gain(case)

        def normalise(h: Tensor, weight: Tensor, _bias: Tensor | None) -> Tensors:
            wide = h.float()
            rstd = (wide.pow(2).mean(-1, keepdim=True) + eps).rsqrt()
            y = (wide * rstd if wide_gain else (wide * rstd).to(h.dtype)) * weight
            return {"y": y, "rstd": rstd} if wants_rstd else {"y": y}

        return with_residual_and_quant(normalise, case)

    def fused(self, case: Case) -> Function:
        import torch

        eps, width = float(case.params["eps"]), case.shape[-1:]

        # The fused kernel takes one dtype, so h gets the gain's.
        def plain(h: Tensor, weight: Tensor, _bias: Tensor | None) -> Tensors:
            return {"y": torch.nn.functional.rms_norm(h.to(weight.dtype), width, weight, eps)}

        def with_rstd(h: Tensor, weight: Tensor, _bias: Tensor | None) -> Tensors:
            y, rstd = torch.ops.aten._fused_rms_norm(h.to(weight.dtype), width, weight, eps)
            return {"y": y, "rstd": rstd}

        if not case.params["rstd"]:
            return with_residual_and_quant(plain, case)
        # Older releases have no fused operator that gives rstd.
        fuses = hasattr(torch.ops.aten, "_fused_rms_norm_backward")
        return with_residual_and_quant(with_rstd, case) if fuses else self.steps(case)


OP = RmsNorm()
