"""What a norm adds to a row-wise case: its weights and scale, its fp8 variant, and its reasons."""

from dataclasses import replace

import torch
from torch import Tensor

from xbench.dtypes import FP8
from xbench.errors import Wrong
from xbench.ops.bound import Expected
from xbench.ops.builtin import norm_causes
from xbench.ops.builtin.norm import has_wide_gain
from xbench.ops.builtin.quantise import code_dtype, largest_code
from xbench.ops.diagnosis import Mismatch
from xbench.ops.interface import Checking, InputSet, OpCase, Tensors
from xbench.ops.rowwise.blocks import Block
from xbench.ops.rowwise.op import Rows
from xbench.ops.rowwise.op_case import RowwiseCase
from xbench.schema.case import Case
from xbench.schema.result import OutputError

# A static scale saturates a result beyond about this many standard deviations: 2 values in 100.
_SATURATES_AT = 2.4
_SPARE_BITS = {"float16": 13, "bfloat16": 16}


class NormCase(RowwiseCase):
    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        inputs, case = super().make_inputs(input_set, device), self.case
        offset = float(case.params["weight_offset"])
        if offset or case.params["weight_dtype"] == "float32":
            inputs["weight"] = _weight(inputs["weight"].cpu(), case).to(device)
        if "scale" in inputs:
            gain = max(abs(offset), 0.125) if offset else 1.0
            usual = _SATURATES_AT * gain / largest_code(code_dtype(case))
            inputs["scale"] = ((inputs["scale"].cpu() + 7) * (usual / 8)).to(device)
        return inputs

    def with_fp8(self, dtype: str) -> OpCase:
        if dtype == FP8 or self.outputs["y"].dtype != FP8:
            return self
        outputs = self.outputs | {"y": replace(self.outputs["y"], dtype=dtype)}
        return NormCase(self.op, self.case, replace(self.signature, outputs=outputs))

    def check(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        try:
            return super().check(outputs, checking)
        except Wrong as error:
            reason, case = str(error), self.case
            is_slight = "towards zero" in reason or "loses precision" in reason
            is_y = reason.startswith("y") and case.params["quant"] == "none"
            if not (has_wide_gain(case) and is_slight and is_y):
                raise
            offset = case.params["weight_offset"]
            gain = f"{offset:g} + weight" if offset else "weight"
            raise Wrong(
                f"{reason}; or {gain} is rounded to {case.dtype}, and must stay float32"
            ) from None

    def _hints(
        self, checking: Checking, block: Block, name: str, got: Tensors, *tensors: Tensor
    ) -> list[str]:
        case, mismatch = self.case, Mismatch(got[name], *tensors)

        def expected_with(**params: float) -> Tensor:
            other = case.model_copy(update={"params": {**case.params, **params}})
            device, dtypes = got[name].device, {"y": self.outputs["y"].dtype}
            inputs = {
                k: v.to(device).double() if self.inputs[k].shared else block.rows(v, device)
                for k, v in checking.inputs.items()
            }
            expected = self.op.reference(other, Rows(inputs, got, dtypes=dtypes))[name]
            # A user's subclass may leave the bound to us.
            return expected.value if isinstance(expected, Expected) else expected.view_as(got[name])

        cause = norm_causes.dense_read(case, mismatch, block.outer.start)
        cause = cause or norm_causes.wrong_offset(case, mismatch, expected_with)
        cause = cause or norm_causes.rounded_eps(case, mismatch, expected_with)
        if not cause and case.params["quant"] != "none" and name in ("y", "y_scale"):
            find = norm_causes.wrong_codes if name == "y" else norm_causes.wrong_scale
            cause = find(case, mismatch, largest_code(self.outputs["y"].dtype))
        return [cause] if cause else super()._hints(checking, block, name, got, *tensors)


def _weight(near_one: Tensor, case: Case) -> Tensor:
    """Near 0 if there is an offset, as Gemma's are.

    Each gain lies 3/8 of a 16-bit step further from zero than a 16-bit number. Rounding it to 16
    bits, which one element's bound cannot tell from another rounding, then shows as a bias.
    """
    offset, gain = float(case.params["weight_offset"]), near_one.float()
    if offset:
        gain = (gain.abs() - 1) * 0.5 + offset
    if spare := _SPARE_BITS.get(case.dtype):
        gain = (gain.view(torch.int32) >> spare << spare | 3 << spare - 3).view(torch.float32)
    return (gain - offset).to(near_one.dtype)
