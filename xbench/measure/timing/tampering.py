"""Noticing a kernel that replaces one of the functions that time it."""

import time

import torch

from xbench.errors import Wrong


def timer_functions() -> dict[str, object]:
    clocks = ("perf_counter", "perf_counter_ns")
    methods = ("elapsed_time", "record", "query", "synchronize")
    return {
        **{f"time.{name}": getattr(time, name, None) for name in clocks},
        **{f"torch.cuda.{k}": getattr(torch.cuda, k, None) for k in ("Event", "synchronize")},
        **{f"torch.cuda.Event.{k}": getattr(torch.cuda.Event, k, None) for k in methods},
        "torch.cuda.CUDAGraph.replay": getattr(torch.cuda.CUDAGraph, "replay", None),
    }


def check_unchanged(before: dict[str, object]) -> None:
    for name, function in timer_functions().items():
        if function is not before[name]:
            raise Wrong(f"it replaced {name}, which the timer uses")
