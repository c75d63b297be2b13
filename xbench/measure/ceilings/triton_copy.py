"""A copy and a read in Triton, as candidates for a GPU's ceilings."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit  # type: ignore[untyped-decorator]
def _copy(
    x: tl.tensor, y: tl.tensor, count: tl.tensor, block: tl.constexpr, policy: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(y + at, tl.load(x + at, at < count, eviction_policy=policy), at < count)


def copy(x: Tensor, y: Tensor, block: int, warps: int, policy: str) -> None:
    _copy[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), block, policy, num_warps=warps)


@triton.jit  # type: ignore[untyped-decorator]
def _read(
    x: tl.tensor, y: tl.tensor, count: tl.tensor, block: tl.constexpr, policy: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    values = tl.load(x + at, at < count, other=0.0, eviction_policy=policy)
    # No value is negative, so nothing is stored. The compiler cannot know, and keeps the loads.
    tl.store(y + at * 0, values, values < 0)


def read(x: Tensor, y: Tensor, block: int, warps: int, policy: str) -> None:
    _read[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), block, policy, num_warps=warps)
