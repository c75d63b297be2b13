"""What rmsnorm and layernorm share: the residual before them and the quantisation after."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from xbench.dtypes import FACTS
from xbench.ops.bound import EPS32, Expected, half_ulp, rounding_error, row_sum_error
from xbench.ops.builtin.quantise import expect_quantised, quantise
from xbench.ops.interface import Function, Operand, Parameters, Tensors
from xbench.ops.rowwise.op import Op, Rows
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor

Eps = Annotated[float, Field(ge=0, le=1, description="Added under the root.")]


class NormParameters(Parameters):
    eps: Eps
    residual: bool = Field(False, description="Add a residual to x first, and output the sum.")
    quant: Literal["none", "dynamic", "smooth"] = Field(
        "none", description="Quantise each row of y to int8."
    )


class Norm(Op):
    centred: ClassVar[bool]
    """Whether the mean is taken away first and a bias added last."""
    optional = ("residual", "x_scale", "residual_out", "y_scale", "rstd")

    def inputs(self, case: Case) -> dict[str, Operand]:
        columns = case.shape[-1:]
        operands = {
            "x": Operand(case.shape, case.dtype),
            "weight": Operand(columns, case.dtype, shared=True, fill="weight"),
        }
        if self.centred:
            operands["bias"] = Operand(columns, case.dtype, shared=True, fill="bias")
        if case.params["residual"]:
            operands["residual"] = Operand(case.shape, case.dtype, magnitude=0.75)
        if case.params["quant"] == "smooth":
            operands["x_scale"] = Operand(columns, "float32", shared=True, fill="scale")
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        quantised = case.params["quant"] != "none"
        per_row = Operand(case.shape[:-1], "float32")
        operands = {"y": Operand(case.shape, "int8" if quantised else case.dtype)}
        if case.params["residual"]:
            operands["residual_out"] = Operand(case.shape, case.dtype)
        if quantised:
            operands["y_scale"] = per_row
        if case.params.get("rstd"):
            operands["rstd"] = per_row
        return operands

    def reference(self, case: Case, rows: Rows) -> dict[str, Expected]:
        if case.params["quant"] == "none":
            return self._before_quantising(case, rows)
        expected = dict(rows.once(lambda: self._before_quantising(case, rows)))
        return expected | expect_quantised(expected.pop("y"), case.dtype, rows)

    def _before_quantising(self, case: Case, rows: Rows) -> dict[str, Expected]:
        weight, h = rows.inputs["weight"], rows.inputs["x"]
        dtype, unit = case.dtype, half_ulp(case.dtype)
        expected = {}
        if case.params["residual"]:
            h = h + rows.inputs["residual"]
            expected["residual_out"] = Expected(h, slack=h.abs() * EPS32)

        mean, rstd, normal = self._normalise(h, case)
        scaled = normal * weight
        size, gain = scaled.abs(), weight.abs()
        rounding = size * unit + gain * FACTS[dtype].smallest_step
        shifts = [rounding_error(normal, dtype) * weight]
        # How far float32 may put the row's rstd, relatively, and its mean, in standard deviations.
        rstd_off = row_sum_error(h) / 2
        mean_off: Tensor | float = 0.0
        if self.centred:
            offset = mean.abs() * rstd
            mean_off = (offset + 1) * rstd_off
            rstd_off = rstd_off + mean_off**2 + offset * (2 * EPS32)
        if case.params["residual"]:
            # h may be rounded for the statistics, for the elements, or for both.
            moved = rounding_error(h, dtype)
            rounded_mean, rounded_rstd, rounded_normal = self._normalise(h + moved, case)
            rstd_off = rstd_off + (rounded_rstd / rstd - 1).abs()
            mean_off = mean_off + (rounded_mean - mean).abs() * rstd.maximum(rounded_rstd)
            shifts += [moved * rstd * weight, rounding_error(rounded_normal, dtype) * weight]
            rounding = rounding + shifts[1].abs() * (1 + rstd_off)
        slack = size * rstd_off
        if self.centred:
            bias = rows.inputs["bias"]
            # The product may be rounded before the bias is added, and the sum can cancel.
            rounding = rounding + (2 * size + bias.abs() - (scaled + bias).abs()) * unit
            slack = slack + gain * mean_off + bias.abs() * (2 * EPS32)
            shifts.append(rounding_error(scaled, dtype))
            scaled = scaled + bias
        # An infinity makes rmsnorm's rstd 0. PyTorch's CUDA kernel for some widths makes it NaN.
        infinite = rstd == 0
        y = Expected(scaled, rounding, slack, tuple(shifts), may_be_nan=infinite)

        if case.params.get("rstd"):
            expected["rstd"] = Expected(rstd, slack=rstd * rstd_off, may_be_nan=infinite)
        return {**expected, "y": y}

    def _normalise(self, h: Tensor, case: Case) -> tuple[Tensor, Tensor, Tensor]:
        mean = h.mean(-1, keepdim=True) if self.centred else h.new_zeros(())
        centred = h - mean if self.centred else h
        rstd = (centred.square().mean(-1, keepdim=True) + float(case.params["eps"])).rsqrt()
        return mean, rstd, centred * rstd


def with_residual_and_quant(
    normalise: Callable[[Tensor, Tensor, Tensor | None], Tensors], case: Case
) -> Function:
    """Adds the residual and quantisation to `normalise`, which maps h, weight and bias to y."""
    quantised = case.params["quant"] != "none"

    def whole_op(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
        x_scale: Tensor | None = None,
    ) -> Tensors:
        h = x if residual is None else x + residual
        outputs = normalise(h, weight, bias)
        if residual is not None:
            outputs["residual_out"] = h
        if quantised:
            outputs.update(quantise(outputs["y"], x_scale))
        return outputs

    return whole_op
