"""What a norm adds to a row-wise case: the values of its weights and scale, and its fp8 variant."""

import torch
from torch import Tensor

from xbench.ops.builtin.quantise import code_dtype, largest_code
from xbench.ops.interface import InputSet, Tensors
from xbench.ops.rowwise.op_case import RowwiseCase
from xbench.schema.case import Case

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
