"""Looks inside our Triton kernels, from a process that has TRITON_INTERPRET set."""

from unittest import mock

import torch
import triton
import triton.language as tl

from tests.support import jobs
from xbench.backends.own.triton_kernels import codes, tiling, values


def check_as_huge(*case, **params):
    with mock.patch.object(tiling, "NARROW_INDEX_ELEMENTS", 0):
        return jobs.check("triton", *case, **params)


@triton.jit
def _round_trip(wide, count: tl.constexpr):
    at = wide + tl.arange(0, count)
    tl.store(at, values.widen(values.narrow(tl.load(at), tl.bfloat16)))


@triton.jit
def _encode(wide, narrow, count: tl.constexpr):
    at = tl.arange(0, count)
    tl.store(narrow + at, codes.e4m3fn_bits(tl.load(wide + at)))


def e4m3fn_bits(wide: torch.Tensor):
    narrow = torch.empty_like(wide, dtype=torch.uint8)
    _encode[(1,)](wide, narrow, wide.numel())
    return narrow


def through_bfloat16(wide: torch.Tensor):
    result = wide.clone()
    _round_trip[(1,)](result, result.numel())
    return result
