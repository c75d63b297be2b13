"""Inputs that were captured from a real model."""

from collections.abc import Mapping

import torch
from safetensors import safe_open

from xbench.ops.base import Operand, Tensors


def captured_inputs(path: str, operands: Mapping[str, Operand], device: torch.device) -> Tensors:
    """The file was matched to the case when the case was made from it."""
    with safe_open(path, framework="pt") as file:
        return {name: file.get_tensor(name).to(device, copy=True) for name in operands}
