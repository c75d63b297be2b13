"""y = (h − mean)/√(var + eps) · weight + bias, where var divides by the row's length."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.ops.builtin.norm import (
    Eps,
    Norm,
    NormParameters,
    ServingParameters,
    with_residual_and_quant,
)
from xbench.ops.interface import Function, Tensors
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor


class LayerNorm(Norm):
    name = "layernorm"
    centred = True

    class Parameters(ServingParameters, NormParameters):
        eps: Eps = 1e-5

    def steps(self, case: Case) -> Function:
        eps = float(case.params["eps"])

        def normalise(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensors:
            assert bias is not None
            wide = h.float()
            centred = wide - wide.mean(-1, keepdim=True)
            rstd = (centred.pow(2).mean(-1, keepdim=True) + eps).rsqrt()
            return {"y": (centred * rstd * weight + bias).to(h.dtype)}

        return with_residual_and_quant(normalise, case)

    def fused(self, case: Case) -> Function:
        import torch

        eps, width = float(case.params["eps"]), case.shape[-1:]

        def normalise(h: Tensor, weight: Tensor, bias: Tensor | None) -> Tensors:
            assert bias is not None
            # Only the CPU's kernel takes float32 weights beside 16-bit rows.
            h, bias = h if h.is_cpu else h.to(weight.dtype), bias.to(weight.dtype)
            return {"y": torch.nn.functional.layer_norm(h, width, weight, bias, eps)}

        return with_residual_and_quant(normalise, case)


OP = LayerNorm()
