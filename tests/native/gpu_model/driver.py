"""Calls xbench_launch on tensors placed at any alignment between guard bands, and checks them."""

import ctypes
from dataclasses import dataclass

import torch

from xbench.backends.native import abi
from xbench.dtypes import FACTS
from xbench.measure.check.reference import Reference
from xbench.ops.bits import poison
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op

GUARD_BYTES = 256
GUARD = 0xA5


@dataclass(frozen=True)
class KernelCase:
    op: str
    shape: tuple
    dtype: str
    params: dict
    shift: int = 0
    """Elements by which every tensor starts past an aligned address."""
    x_shift: int = 0
    """Further elements for x alone."""
    bias_shift: int = 0

    @property
    def case(self):
        return find_op(self.op).case(self.shape, self.dtype, self.params)


def arguments(op, case, tensors, workspace):
    rows, cols, inner = op.fold(case)
    return abi.Args(
        struct_bytes=ctypes.sizeof(abi.Args),
        op=abi.OPS[op.name],
        dtype=FACTS[case.dtype].abi_code,
        quant=abi.QUANTS[case.params.get("quant", "none")],
        rows=rows,
        cols=cols,
        inner=inner,
        workspace=workspace.data_ptr(),
        seed=7,
        **{name: case.params[name] for name in ("eps", "divisor", "drop") if name in case.params},
        **{name: tensor.data_ptr() for name, tensor in tensors.items()},
    )


class Driver:
    def __init__(self, library, device, before_launch=lambda tensors, args: None):
        self.library, self.device, self.before_launch = library, torch.device(device), before_launch
        self.workspace = torch.zeros(abi.WORKSPACE_BYTES, dtype=torch.uint8, device=device)

    def run(self, kernel_case, inputs):
        op, case = find_op(kernel_case.op), kernel_case.case
        tensors, guards = {}, []
        for name, operand in {**op.inputs(case), **op.outputs(case)}.items():
            dtype = getattr(torch, operand.dtype)
            own_shift = {"x": kernel_case.x_shift, "bias": kernel_case.bias_shift}.get(name, 0)
            start = GUARD_BYTES + (kernel_case.shift + own_shift) * dtype.itemsize
            end = start + operand.bytes
            memory = torch.full((end + GUARD_BYTES,), GUARD, dtype=torch.uint8, device=self.device)
            tensors[name] = memory[start:end].view(dtype).view(operand.shape)
            guards += [memory[:start], memory[end:]]
            if name in inputs:
                tensors[name].copy_(torch.as_tensor(inputs[name]))
            else:
                poison(tensors[name])
        args = arguments(op, case, tensors, self.workspace)
        self.before_launch(tensors.values(), args)
        assert self.library.xbench_launch(ctypes.byref(args)) == 0, kernel_case
        assert torch.cat(guards).eq(GUARD).all(), f"{kernel_case} wrote outside its tensors"
        return {name: tensors[name] for name in op.outputs(case)}

    def check(self, kernel_case, inputs=None):
        op, case = find_op(kernel_case.op), kernel_case.case
        inputs = inputs or InputSet(op.for_case(case), seed=1).tensors(self.device)
        outputs = self.run(kernel_case, inputs)
        try:
            Reference(op.for_case(case), inputs).check(outputs)
            op.check_draw(case, outputs, [])
        except Exception as error:
            raise AssertionError(f"{kernel_case}: {error}") from error
