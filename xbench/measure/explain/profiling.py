"""A few launches under torch.profiler, and the steps in its trace."""

import json
import statistics
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from xbench.measure.devices.base import LiveDevice
from xbench.measure.explain.local_memory import local_bytes
from xbench.measure.timing.rotation import Rotation
from xbench.schema.result import Explanation, Step

Event = dict[str, Any]
CALL = "xbench call"
# The first is dropped, as it pays for the profiler's start.
_CALLS = 6
_EARLIER_CALLS = 4
_KINDS = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "memset"}
_LAUNCHES = ("cuda_runtime", "cuda_driver")
_CPU = 0
_AUTOGRAD_STEP = "autograd::engine::evaluate_function: "


def explain(rotation: Rotation, device: LiveDevice) -> Explanation:
    on_gpu = device.torch_device.type == "cuda"
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]
    earlier = _earlier_copies(rotation) if on_gpu else []
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")
        with profile(activities=activities, profile_memory=True) as profiler:
            for _ in range(_CALLS):
                rotation.forget()
                rotation.restore_if_in_place()
                rotation.run_forwards((0, *earlier))
                if rotation.cache == "cold":
                    device.evict()
                for copy in earlier:
                    rotation.launch(copy)
                    if copy == 0:
                        rotation.forget(0)
                device.synchronize()
                with record_function(CALL):
                    rotation.launch(0)
                device.synchronize()
        profiler.export_chrome_trace(str(trace := Path(folder, "trace.json")))
        found = from_trace(
            json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"], on_gpu
        )
    spills = local_bytes() if on_gpu else {}
    for step in found.steps:
        step.local_bytes = spills.get(step.name)
    return found


def _earlier_copies(rotation: Rotation) -> Sequence[int]:
    """A timed launch has to write back the outputs that earlier ones left in the cache."""
    return range(1, rotation.copies)[-_EARLIER_CALLS:] or [0] * rotation.repeatable


def from_trace(events: Sequence[Event], on_gpu: bool) -> Explanation:
    """`events` are in Chrome's trace format."""
    calls = [e for e in events if e.get("name") == CALL and e.get("cat") == "user_annotation"]
    calls = sorted(calls, key=lambda event: event["ts"])[1:]
    durations: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in calls])
    described: dict[str, dict[str, Any]] = {}
    inside: list[Event] = []
    for number, call in enumerate(calls):
        inside = [e for e in events if call["ts"] <= e.get("ts", -1) <= call["ts"] + call["dur"]]
        inside.sort(key=lambda event: (event["ts"], -event.get("dur", 0)))
        for event in _on_device(events, inside) if on_gpu else _outermost_operators(inside):
            arguments = event.get("args", {})
            fields = {
                "name": event["name"].removeprefix(_AUTOGRAD_STEP),
                "kind": _KINDS.get(event["cat"], "operator"),
                "grid": arguments.get("grid"),
                "block": arguments.get("block"),
                "registers": arguments.get("registers per thread"),
                "shared_bytes": arguments.get("shared memory"),
            }
            described[key := repr(fields)] = fields
            durations[key][number].append(event["dur"])
    steps = [
        Step(**described[key], count=count, time_us=round(statistics.median(map(sum, each)), 3))
        for key, each in durations.items()
        if (count := statistics.median_low(map(len, each)))
    ]
    waits = sum(e.get("cat") in _LAUNCHES and "Synchronize" in e["name"] for e in inside)
    return Explanation(steps=steps, host_waits=waits, peak_extra_bytes=_extra(inside, on_gpu))


def _on_device(events: Sequence[Event], inside: Sequence[Event]) -> list[Event]:
    """The device's work has the number of the host's call that queued it."""
    queued = {e["args"].get("correlation") for e in inside if e.get("cat") in _LAUNCHES}
    own = (e for e in events if e.get("cat") in _KINDS and e["args"].get("correlation") in queued)
    return sorted(own, key=lambda event: event["ts"])


def _outermost_operators(inside: Sequence[Event]) -> Iterator[Event]:
    """Only PyTorch's and custom ones, and not the ranges that torch.compile puts around them."""
    end = 0.0
    for event in inside:
        if event.get("cat") == "cpu_op" and "::" in event["name"] and event["ts"] >= end:
            end = event["ts"] + event["dur"]
            yield event


def _extra(inside: Sequence[Event], on_gpu: bool) -> int:
    """What is still held at the end is the outputs."""
    held = peak = 0
    for event in inside:
        if event.get("name") == "[memory]" and (event["args"]["Device Type"] != _CPU) == on_gpu:
            held += event["args"]["Bytes"]
            peak = max(peak, held)
    return peak - max(held, 0)
