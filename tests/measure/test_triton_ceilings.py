"""The Triton ceilings compile for GPUs that are not here, and keep their loads."""

import pytest
import torch
import triton

from tests.support.triton_targets import AbsentGpu
from xbench.measure.ceilings import triton_copy


@pytest.mark.parametrize("kernel", [triton_copy._copy, triton_copy._read])
@pytest.mark.parametrize(
    ("target", "stage", "load"), [("sm_90", "ptx", "ld.global"), ("gfx942", "amdgcn", "_load_")]
)
def test_it_loads_what_it_is_given(monkeypatch, kernel, target, stage, load):
    monkeypatch.setattr(triton.runtime.driver, "_active", AbsentGpu(target))
    x = torch.empty(4096, device="meta")
    assert load in kernel.warmup(x, x, 4096, 1024, "", grid=(4,)).asm[stage]
