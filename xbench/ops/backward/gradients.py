"""The gradient that reaches an op's output: the same bytes on every device."""

import torch
from torch import Tensor

from xbench.ops.bound import float64_device
from xbench.ops.interface import InputSet
from xbench.ops.random_bits import bell, mix, stream_key

_PART_ELEMENTS = 1 << 22
# Small, so that a row with a large rstd stays within float16.
_SIZE = 0.25
_ROW_OFFSET = 0.5
_MOST_EDGE_GAIN = 16


def make_gradient(input_set: InputSet, name: str, device: torch.device, edges: bool) -> Tensor:
    """Noise of one size in all rows, since each counts alike in a sum over them.

    Each row has a mean of its own, which a dropped term shows. With `edges` the first and last
    rows are larger, so that leaving one out shows in a sum of any length.
    """
    operand, maker = input_set.op_case.inputs[name], float64_device(device)
    tensor = torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device=maker)
    if not tensor.numel():
        return tensor.to(device)
    rows = tensor.view(-1, operand.shape[-1] if operand.shape else 1)
    (count, width), key = rows.shape, stream_key(input_set.seed, name, input_set.number)
    step, columns = max(_PART_ELEMENTS // width, 1), torch.arange(width, device=maker)
    for start in range(0, count, step):
        numbers = torch.arange(start, min(start + step, count), device=maker)[:, None]
        offsets = bell(mix(-1 - numbers, key)).mul_(_ROW_OFFSET)
        rows[start : start + step] = bell(mix(numbers * width + columns, key)).add_(offsets) * _SIZE
    if edges and count > 1:
        rows[:: count - 1] *= min(2 ** max(count.bit_length() // 2 - 2, 0), _MOST_EDGE_GAIN)
    return tensor.to(device)
