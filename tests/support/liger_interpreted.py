"""Liger's own kernels in Triton's interpreter."""

import os
import sys
from unittest import mock

from tests.support import jobs
from xbench.backends.registry import find_backend


def check(*case, **params):
    import liger_kernel.ops  # noqa: F401
    import triton.language as tl

    # The interpreter has no libdevice.
    for name in ("rms_norm", "fused_add_rms_norm", "layer_norm"):
        sys.modules[f"liger_kernel.ops.{name}"].rsqrt = lambda x: tl.rsqrt(x)
    return jobs.check("liger", *case, **params)


def with_cutedsl(op, width, variables, **params):
    """The row's implementation, and whether a stand-in for the CuTe DSL kernel gave its outputs.

    It is registered with Liger's real dispatcher, and passes odd widths on as the real one does.
    """
    from liger_kernel import backends
    from liger_kernel.backends.dispatch import emit_fallback_warning

    calls = []

    def register(name):
        triton = backends.resolve_impl(name, "nvidia-triton").call

        def kernel(x, *arguments, mode=None):
            if x.shape[-1] % 8:
                emit_fallback_warning(name, "test-cutedsl", "nvidia-triton", "an odd width")
            else:
                calls.append(x.shape[0])
            return triton(x, *arguments, mode=mode)

        anywhere = backends.Capability(requires_cuda=False)
        backends.register_op(
            name, impl_name="test-cutedsl", capability=anywhere, preference_rank=1
        )(kernel)

    for name in ("rms_norm", "fused_add_rms_norm", "layer_norm", "softmax"):
        register(name)
    case = op, (3, width), "float16"
    with mock.patch.dict(os.environ, variables):
        check(*case, **params)
        with find_backend("liger").prepare(jobs.cpu_job(*case, **params)) as session:
            return session.implementation, 3 in calls
