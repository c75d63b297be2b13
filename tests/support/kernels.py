"""Our own backends as test parameters, and checking any backend in this process."""

import os

import pytest
import torch

import xbench
from xbench.measure.check.reference import Reference
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op

GPU_TARGET = "hip" if torch.version.hip or os.environ.get("HIP_PLATFORM") == "nvidia" else "cuda"
GPU_DEMO, GPU_LAUNCHER = f"{GPU_TARGET}_native", f"{GPU_TARGET}_launcher"
OWN = [
    "cpu_native",
    "cpu_launcher",
    *(pytest.param(name, marks=pytest.mark.gpu) for name in (GPU_DEMO, GPU_LAUNCHER, "triton")),
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DTYPES = ["float16", "bfloat16", "float32"]
FORMS = [
    *(
        (op, {"residual": residual, "quant": quant})
        for op in ("rmsnorm", "layernorm")
        for residual in (False, True)
        for quant in ("none", "dynamic", "smooth")
    ),
    ("rmsnorm", {"rstd": True}),
    *((op, {"axis": axis}) for op in ("softmax", "softmax_dropout") for axis in (-1, 0)),
]


def device_of(backend):
    return torch.device("cpu" if backend.startswith("cpu") else "cuda")


def reference_for(op_name, shape, dtype, params=None, device="cpu", seed=0, number=0, **options):
    op = find_op(op_name)
    input_set = InputSet(op.for_case(op.case(shape, dtype, params or {})), seed, number)
    return Reference(
        input_set.op_case, input_set.tensors(torch.device(device)), input_set, **options
    )


def assert_right(backend, op_name, shape, dtype, params, device=None, seed=0):
    """One launch within the bound and the guard bands."""
    reference = reference_for(op_name, shape, dtype, params, device or device_of(backend), seed)
    outputs = xbench.run(op_name, backend, **{**params, **reference.inputs})
    errors = reference.check(outputs)
    reference.check_random(outputs, [])
    assert all(error.worst_share <= 1 for error in errors.values())


def results_of(op, backends, shape, dtype="float32", **options):
    """Rows by label, from a short comparison of one case."""
    options = {"warmup": 0, "iters": 6, **options}
    report = xbench.compare(op, backends, shape, dtype, **options)
    return {result.backend: result for result in report.results}
