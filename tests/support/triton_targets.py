"""Compiling our Triton kernels for a GPU that is not here, specialised as a launch would be."""

import torch

from xbench.backends.own.triton import plan
from xbench.backends.own.triton_kernels.chip import Chip
from xbench.dtypes import fp8_of
from xbench.ops.registry import find_op

TARGETS = {"sm_90": ("cuda", 90, 32), "gfx942": ("hip", "gfx942", 64)}
CHIPS = {"sm_90": Chip(132, 212 << 10, casts_e4m3fn=True), "gfx942": Chip(304)}


class AbsentGpu:
    """The part of a Triton driver that compiling asks for."""

    def __init__(self, name):
        self.name = name

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget(*TARGETS[self.name])

    def get_current_device(self):
        return list(TARGETS).index(self.name)

    def get_current_stream(self, device):
        return 0


def steps_of(op, shape, dtype, target="sm_90", **params):
    op = find_op(op)
    case = op.case(shape, dtype, params)
    op_case = op.for_case(case).with_fp8(fp8_of(target))
    operands = {
        name: torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device="meta")
        for name, operand in {**op_case.inputs, **op_case.outputs}.items()
    }
    return plan(op, case, torch.device("meta"), CHIPS[target])(operands)


def compile_case(target, op, shape, dtype, **params):
    """Each launch's code, by stage of the compiler."""
    import triton

    triton.runtime.driver.set_active(AbsentGpu(target))
    return [
        dict(step.kernel.warmup(grid=(step.programs,), **step.arguments).asm)
        for step in steps_of(op, shape, dtype, target, **params)
    ]
