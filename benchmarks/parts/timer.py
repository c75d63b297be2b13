"""The timer against CUPTI's kernel durations, within 1 µs or 4%."""

import statistics

import torch
from torch.profiler import ProfilerActivity, profile

import xbench
from benchmarks.bench import Bench, by_case, timing
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op
from xbench.schema.case import Case

SHAPES = "1x4096,256x4096,1024x2048,4096x2048,4096x8192"
BACKENDS = ("torch", "cuda_launcher")
LAUNCHES = 30


def cupti_us(backend: str, case: Case) -> float:
    """Each launch runs alone, after a flush that leaves the cache as dirty as other work would."""
    from xbench.backends.base import Job
    from xbench.backends.registry import find_backend
    from xbench.protocol.plan import Settings
    from xbench.worker.process_state import new_context

    op, context = find_op(case.op), new_context(Settings(), [])
    device = context.devices.of("nvidia")
    kernel = find_backend(backend).kernel(Job(op.for_case(case), device, context, backend, seed=0))
    operands = InputSet(op.for_case(case), 0).tensors(device.torch_device)
    launch = kernel.bind(
        operands | {name: torch.empty_like(operands["x"]) for name in kernel.buffers}
    )
    flush = torch.empty(4 * device.cache_bytes, dtype=torch.int8, device="cuda")
    launch()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(LAUNCHES):
            flush.fill_(1)
            launch()
        torch.cuda.synchronize()
    kernels = [
        e for e in profiler.events() if e.device_type.name == "CUDA" and "Fill" not in e.name
    ]
    if len(kernels) != LAUNCHES:
        raise SystemExit(f"CUPTI saw {len(kernels)} kernels of {backend} for {LAUNCHES} launches")
    return float(statistics.median(event.device_time for event in kernels))


def measure(bench: Bench) -> None:
    report = bench.saw(xbench.compare("rmsnorm", BACKENDS, SHAPES, "bfloat16"))
    for case, rows in by_case(report).items():
        for backend in BACKENDS:
            ours, theirs = timing(rows[backend]).median_us, cupti_us(backend, case)
            bench.target(
                abs(ours - theirs) <= max(1.0, 0.04 * theirs),
                f"{case}, {backend}: xbench {ours:.2f} µs, CUPTI {theirs:.2f} µs",
            )
