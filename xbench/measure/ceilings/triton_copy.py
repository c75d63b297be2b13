"""A copy in Triton, as one candidate for a GPU's ceiling."""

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
