"""What rmsnorm and layernorm share: the residual before them and the quantisation after."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BaseModel, Field, field_validator

from xbench.dtypes import FACTS
from xbench.errors import UsageError
from xbench.ops.bound import EPS32, Expected, half_ulp, rounding_error, row_sum_error
from xbench.ops.builtin.norm_hard_cases import norm_hard_cases
from xbench.ops.builtin.quantise import code_dtype, expect_quantised, fp8_on, group_of, quantise
from xbench.ops.interface import (
    MAX_ELEMENTS,
    Function,
    OpCase,
    Operand,
    Parameters,
    Signature,
    Tensors,
)
from xbench.ops.rowwise.op import Op, Rows
from xbench.schema.case import SERVING_FORMS, Case

if TYPE_CHECKING:
    from torch import Tensor

Eps = Annotated[float, Field(ge=0, le=1, description="Added under the root.")]


class NormParameters(Parameters):
    eps: Eps
    residual: bool = Field(False, description="Add a residual to x first, and output the sum.")
    quant: Literal["none", "dynamic", "smooth", "static", "group"] = Field(
        "none", description="Quantise y, with a scale for each row, a given one, or one a group."
    )

    @field_validator("quant", mode="before")
    @classmethod
    def _not_a_dtype(cls, quant: object) -> object:
        if quant in ("fp8", "int8"):
            raise ValueError(f"give --quant-dtype {quant}, with --quant dynamic, static or group")
        return quant


class ServingParameters(BaseModel):
    """An op lists this base first, which puts these last: launchers read parameters by position."""

    quant_dtype: Literal["int8", "fp8"] = Field("int8", description="fp8 is the device's e4m3.")
    group: int = Field(128, description="The columns that share a scale, with --quant group.")
    weight_offset: float = Field(
        0.0, ge=-100, le=100, description="Added to the weight: 1 for Gemma."
    )
    weight_dtype: Literal["same", "float32"] = Field("same", description="Of weight and bias.")
    row_stride: int = Field(
        0, ge=0, description="Elements from one row of x to the next, or 0 if x is dense."
    )

    @field_validator("group")
    @classmethod
    def _power_of_two(cls, group: int) -> int:
        if not 16 <= group <= 1024 or group.bit_count() != 1:
            raise ValueError("it must be a power of two from 16 to 1024")
        return group

    @field_validator("weight_dtype", mode="before")
    @classmethod
    def _full_name(cls, name: object) -> object:
        return "float32" if str(name) in ("torch.float32", *FACTS["float32"].aliases) else name


class Norm(Op):
    centred: ClassVar[bool]
    """Whether the mean is taken away first and a bias added last."""
    # Not `scale`: functions and modules have long had their own, which is often the weight.
    optional = ("residual", "x_scale", "residual_out", "y_scale", "rstd")

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        case = super().case(shape, dtype, params)
        given, defaults, width = case.params, SERVING_FORMS, case.shape[-1]
        for name, needed in (("group", "group"), ("quant_dtype", "dynamic, static or group")):
            if given["quant"] == "none" and given[name] != defaults[name]:
                raise UsageError(
                    f"{self.name}: {name} = {given[name]} does nothing where quant is none. "
                    f"Set --quant to {needed}."
                )
        if width % group_of(case):
            raise UsageError(
                f"{case} cannot be split into groups of {given['group']}: make the width a "
                "multiple of that, or change --group."
            )
        if 0 < (stride := int(given["row_stride"])) < width:
            raise UsageError(
                f"{case} has rows that would overlap: make --row-stride {width} or more, not "
                f"{stride}."
            )
        if math.prod(size or 1 for size in case.shape[:-1]) * stride > MAX_ELEMENTS:
            raise UsageError(f"{case} is too large for any memory with --row-stride {stride}.")
        # A sweep then has each distinct case once.
        unused = {"group": given["quant"] != "group", "weight_dtype": case.dtype == "float32"}
        reset = {name: defaults[name] for name in unused if unused[name]}
        return case.model_copy(update={"params": given | reset})

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        return norm_hard_cases(self, dtypes, given, varied)

    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        from xbench.ops.builtin.norm_case import NormCase

        return NormCase(self, case, signature or self._signature(case))

    def inputs(self, case: Case) -> dict[str, Operand]:
        columns = case.shape[-1:]
        weights = "float32" if case.params["weight_dtype"] == "float32" else case.dtype
        operands = {
            "x": Operand(case.shape, case.dtype, strides=_strides(case)),
            "weight": Operand(columns, weights, shared=True, fill="weight"),
        }
        if self.centred:
            operands["bias"] = Operand(columns, weights, shared=True, fill="bias")
        if case.params["residual"]:
            operands["residual"] = Operand(case.shape, case.dtype, magnitude=0.75)
        if case.params["quant"] == "smooth":
            operands["x_scale"] = Operand(columns, "float32", shared=True, fill="scale")
        if case.params["quant"] == "static":
            operands["scale"] = Operand((1,), "float32", shared=True, fill="scale")
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        quant = case.params["quant"]
        per_row = Operand(case.shape[:-1], "float32")
        operands = {"y": Operand(case.shape, case.dtype if quant == "none" else code_dtype(case))}
        if case.params["residual"]:
            operands["residual_out"] = Operand(case.shape, case.dtype)
        if quant == "group":
            groups = case.shape[-1] // group_of(case)
            operands["y_scale"] = Operand((*per_row.shape, groups), "float32")
        elif quant in ("dynamic", "smooth"):
            operands["y_scale"] = per_row
        if case.params.get("rstd"):
            operands["rstd"] = per_row
        return operands

    def reference(self, case: Case, rows: Rows) -> dict[str, Expected]:
        if case.params["quant"] == "none":
            return self._before_quantising(case, rows)
        expected = dict(rows.once(lambda: self._before_quantising(case, rows)))
        return expected | expect_quantised(
            expected.pop("y"), case, rows.dtypes.get("y", code_dtype(case)), rows
        )

    def _before_quantising(self, case: Case, rows: Rows) -> dict[str, Expected]:
        weight_offset = float(case.params["weight_offset"])
        weight, h = rows.inputs["weight"] + weight_offset, rows.inputs["x"]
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
        if weight_offset:
            slack = slack + normal.abs() * ((gain + 2 * abs(weight_offset)) * EPS32)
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


def _strides(case: Case) -> tuple[int, ...] | None:
    if not (stride := int(case.params["row_stride"])):
        return None
    *leading, _ = (size or 1 for size in case.shape)
    return (*(stride * math.prod(leading[axis + 1 :]) for axis in range(len(leading))), 1)


def has_wide_gain(case: Case) -> bool:
    """Whether what multiplies a normalised row has more bits than the row's dtype."""
    is_wide = case.params["weight_offset"] or case.params["weight_dtype"] == "float32"
    return bool(is_wide) and case.dtype != "float32"


def with_residual_and_quant(
    normalise: Callable[[Tensor, Tensor, Tensor | None], Tensors], case: Case
) -> Function:
    """Adds the rest of the op to `normalise`, which maps h, the gain and bias to y."""
    quant, fp8 = case.params["quant"], case.params["quant_dtype"] == "fp8"
    offset, group = (
        float(case.params["weight_offset"]),
        group_of(case) if quant == "group" else None,
    )

    def whole_op(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
        x_scale: Tensor | None = None,
        scale: Tensor | None = None,
    ) -> Tensors:
        h = x if residual is None else x + residual
        outputs = normalise(h, weight.float() + offset if offset else weight, bias)
        if residual is not None:
            outputs["residual_out"] = h
        if quant == "none":
            outputs["y"] = outputs["y"].to(x.dtype)
        else:
            codes = fp8_on(x.device) if fp8 else "int8"
            outputs.update(quantise(outputs["y"], x_scale, codes, group, scale))
        return outputs

    return whole_op
