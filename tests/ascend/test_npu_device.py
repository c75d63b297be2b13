"""Each call that the harness makes of torch_npu's device API, bound to the real signature."""

import ast
import contextlib
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support.cann import TORCH_NPU
from tests.support.torch_npu_source import signature, text_of
from xbench.measure.devices import npu as module


@pytest.fixture
def calls():
    return []


@pytest.fixture
def device(calls, monkeypatch):
    def real(path, name, answer=None):
        bound = signature(f"npu/{path}.py", name)

        def call(*args, **keywords):
            bound.bind(*args, **keywords)
            calls.append(name)
            return answer

        return call

    class Stream:
        def __init__(self, *args, **keywords):
            real("streams", "Stream.__new__")(Stream, *args, **keywords)

        @property
        def npu_stream(self):
            calls.append("npu_stream")
            return 0x1234

    class Event:
        __init__ = real("streams", "Event.__new__")
        record = real("streams", "Event.record")
        query = real("streams", "Event.query", True)
        synchronize = real("streams", "Event.synchronize")
        elapsed_time = real("streams", "Event.elapsed_time", 0.25)

    class Graph:
        capture_begin = real("graphs", "NPUGraph.capture_begin")
        capture_end = real("graphs", "NPUGraph.capture_end")
        replay = real("graphs", "NPUGraph.replay")

    properties = SimpleNamespace(name="Ascend910B4", L2_cache_size=4096)
    api = SimpleNamespace(
        get_device_properties=real("__init__", "get_device_properties", properties),
        mem_get_info=real("__init__", "mem_get_info", (5, 8)),
        set_device=real("utils", "set_device"),
        synchronize=real("utils", "synchronize"),
        current_stream=real("utils", "current_stream", Stream()),
        stream=real("utils", "stream", contextlib.nullcontext()),
        empty_cache=real("memory", "empty_cache"),
        graph_pool_handle=real("graphs", "graph_pool_handle"),
        mstx=SimpleNamespace(
            range_start=real("mstx", "mstx.range_start", 1),
            range_end=real("mstx", "mstx.range_end"),
        ),
        Stream=Stream,
        Event=Event,
        NPUGraph=Graph,
    )
    exported = next(
        ast.literal_eval(node.value)
        for node in ast.parse(text_of("npu/__init__.py")).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    assert vars(api).keys() <= set(exported)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu=api, __version__="2.13.0"))
    # This PyTorch knows no device called npu.
    on_cpu = SimpleNamespace(device=lambda *_: torch.device("cpu"), zeros=torch.zeros)
    monkeypatch.setattr(module, "torch", on_cpu)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6")
    opened = module.Npu("host", 1)
    calls.clear()
    return opened


def test_its_record(device):
    assert (device.id, device.record.vendor, device.cache_bytes) == ("host/npu:6", "ascend", 4096)
    assert (device.free_bytes(), device.stream()) == (5, 0x1234)


def test_the_attributes_that_only_its_binary_defines(device):
    binary = (TORCH_NPU / "lib/libtorch_npu.so").read_bytes()
    assert b"L2_cache_size\0" in binary
    assert b"npu_stream\0" in binary


def test_capture_and_profile(device, calls):
    device.select()
    device.capture(device.empty_launch).replay()
    with device.profiling("case"):
        device.release()
    assert [call.rpartition(".")[2] for call in calls if "Graph" in call or "mstx" in call] == [
        "capture_begin",
        "capture_end",
        "replay",
        "range_start",
        "range_end",
    ]


def test_an_event_is_submitted_before_it_is_queried(device, calls):
    assert device.event().query()
    assert calls[-2:] == ["npu_stream", "Event.query"]


def test_the_gate_reads_for_as_long_as_it_is_asked_to(device, monkeypatch):
    reads = []
    monkeypatch.setattr(device, "evict", lambda: reads.append(None))
    device.spin(1)
    reads.clear()
    device.spin(1001)
    assert len(reads) == 5
