"""Calls xbench_launch on tensors placed at any alignment between guard bands, and checks them."""

import ctypes
from dataclasses import dataclass

import torch

from xbench.backends.native import abi
from xbench.dtypes import FACTS, name_of
from xbench.measure.check.reference import Reference
from xbench.ops.bits import poison
from xbench.ops.builtin.quantise import fp8_on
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
    scalars = ("eps", "divisor", "drop", "group", "weight_offset", "row_stride")
    return abi.Args(
        struct_bytes=ctypes.sizeof(abi.Args),
        op=abi.OPS[op.name],
        dtype=FACTS[case.dtype].abi_code,
        quant=abi.QUANTS[case.params.get("quant", "none")],
        quant_dtype=abi.QUANT_DTYPES.get(name_of(tensors["y"].dtype), 0),
        float32_weights=case.params.get("weight_dtype") == "float32",
        rows=rows,
        cols=cols,
        inner=inner,
        workspace=workspace.data_ptr(),
        seed=7,
        **{name: case.params[name] for name in scalars if name in case.params},
        **{name: tensor.data_ptr() for name, tensor in tensors.items()},
    )


class Driver:
    def __init__(self, library, device, before_launch=lambda tensors, args: None, fp8=None):
        self.library, self.device, self.before_launch = library, torch.device(device), before_launch
        self.fp8 = getattr(torch, fp8 or fp8_on(self.device))
        self.workspace = torch.zeros(abi.WORKSPACE_BYTES, dtype=torch.uint8, device=device)

    def run(self, kernel_case, inputs):
        op, case = find_op(kernel_case.op), kernel_case.case
        op_case = op.for_case(case).with_fp8(name_of(self.fp8))
        tensors, spans, guards = {}, [], []
        for name, operand in {**op_case.inputs, **op_case.outputs}.items():
            dtype = getattr(torch, operand.dtype)
            own_shift = {"x": kernel_case.x_shift, "bias": kernel_case.bias_shift}.get(name, 0)
            start = GUARD_BYTES + (kernel_case.shift + own_shift) * dtype.itemsize
            end = start + operand.span_bytes
            memory = torch.full((end + GUARD_BYTES,), GUARD, dtype=torch.uint8, device=self.device)
            spans.append(memory[start:end].view(dtype))
            if operand.strides:
                # A kernel that lets a gap into its statistics then gives NaN.
                tensors[name] = (
                    spans[-1].fill_(torch.nan).as_strided(operand.shape, operand.strides)
                )
            else:
                tensors[name] = spans[-1].view(operand.shape)
            guards += [memory[:start], memory[end:]]
            if name in inputs:
                tensors[name].copy_(torch.as_tensor(inputs[name]))
            else:
                poison(tensors[name])
        args = arguments(op, case, tensors, self.workspace)
        self.before_launch(spans, args)
        assert self.library.xbench_launch(ctypes.byref(args)) == 0, kernel_case
        assert torch.cat(guards).eq(GUARD).all(), f"{kernel_case} wrote outside its tensors"
        return {name: tensors[name] for name in op.outputs(case)}

    def check(self, kernel_case, inputs=None):
        op, case = find_op(kernel_case.op), kernel_case.case
        inputs = inputs or InputSet(op.for_case(case), seed=1).tensors(self.device)
        outputs = self.run(kernel_case, inputs)
        try:
            Reference(op.for_case(case).with_fp8(name_of(self.fp8)), inputs).check(outputs)
            op.check_draw(case, outputs, [])
        except Exception as error:
            raise AssertionError(f"{kernel_case}: {error}") from error
