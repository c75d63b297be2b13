"""A Triton kernel to tune.

xbench compare rmsnorm --backends torch,examples/triton_rmsnorm.py:rmsnorm --set BLOCK=1024,4096
"""

import triton
import triton.language as tl


@triton.jit
def kernel(x, weight, y, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * WIDTH
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        h = tl.load(x + row + at, at < WIDTH, other=0).to(tl.float32)
        squares += h * h
    rstd = tl.rsqrt(tl.sum(squares) / WIDTH + eps)
    for start in range(0, WIDTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        h = tl.load(x + row + at, at < WIDTH).to(tl.float32)
        gain = tl.load(weight + at, at < WIDTH).to(tl.float32)
        tl.store(y + row + at, h * rstd * gain, at < WIDTH)


def rmsnorm(x, weight, eps, y, BLOCK=1024, num_warps=4):
    x = x.contiguous()  # The kernel takes no strides.
    width = x.shape[-1]
    kernel[(x.numel() // width,)](x, weight, y, eps, width, BLOCK, num_warps=num_warps)
