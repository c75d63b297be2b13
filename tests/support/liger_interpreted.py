"""Liger's own kernels in Triton's interpreter."""

import sys

from tests.support import jobs


def check(*case, **params):
    import liger_kernel.ops  # noqa: F401
    import triton.language as tl

    # The interpreter has no libdevice.
    for name in ("rms_norm", "fused_add_rms_norm", "layer_norm"):
        sys.modules[f"liger_kernel.ops.{name}"].rsqrt = lambda x: tl.rsqrt(x)
    return jobs.check("liger", *case, **params)
