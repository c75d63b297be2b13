"""An op is a reference and its inputs.

xbench compare examples/matmul.py --size k=64,256 --backends torch,examples/matmul.py:split_k
xbench check examples/matmul.py --dtype bf16 --backends examples/matmul.py:split_k
"""

import torch


def make_inputs(m=256, n=256, k=512, dtype=torch.float16):
    return {"a": torch.randn(m, k, dtype=dtype), "b": torch.randn(k, n, dtype=dtype)}


def reference(a, b):
    return a @ b


def split_k(a, b, parts=4):
    pairs = zip(a.float().chunk(parts, 1), b.float().chunk(parts, 0), strict=True)
    return sum(left @ right for left, right in pairs).to(a.dtype)
