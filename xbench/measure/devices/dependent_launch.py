"""NVIDIA's programmatic dependent launch, by which a kernel starts before the previous one ends.

native/cuda/dependent_launch.h does the same for the demos.
"""

from collections.abc import Sequence
from ctypes import POINTER, addressof, byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cached_property

import torch

from xbench.measure.devices import cuda_driver as driver
from xbench.measure.devices.base import LiveDevice

# Signals its dependents at once, and spins. Then, for each (address, saved, bytes) of the
# table, it sets *written if a byte at the address is not 0xFF, and copies the saved bytes back.
PRODUCER_PTX = b"""
.version 7.8
.target sm_90
.address_size 64
.visible .entry xbench_producer(
    .param .u64 cycles, .param .u64 table, .param .u64 ranges, .param .u64 written)
{
    .reg .pred %p;
    .reg .u32 %block, %threads, %index, %byte;
    .reg .u64 %n, %start, %now, %row, %flag, %first, %step, %to, %from, %bytes, %at, %address;
    griddepcontrol.launch_dependents;
    ld.param.u64 %n, [cycles];
    mov.u64 %start, %clock64;
SPIN:
    mov.u64 %now, %clock64;
    sub.u64 %now, %now, %start;
    setp.lt.u64 %p, %now, %n;
    @%p bra SPIN;

    ld.param.u64 %row, [table];
    ld.param.u64 %n, [ranges];
    ld.param.u64 %flag, [written];
    mov.u32 %threads, %ntid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %threads, %index;
    cvt.u64.u32 %first, %index;
    mov.u32 %block, %nctaid.x;
    mul.wide.u32 %step, %block, %threads;
RANGE:
    setp.eq.u64 %p, %n, 0;
    @%p ret;
    ld.u64 %to, [%row];
    ld.u64 %from, [%row+8];
    ld.u64 %bytes, [%row+16];
    add.u64 %row, %row, 24;
    sub.u64 %n, %n, 1;
    mov.u64 %at, %first;
BYTE:
    setp.ge.u64 %p, %at, %bytes;
    @%p bra RANGE;
    add.u64 %address, %to, %at;
    ld.volatile.u8 %byte, [%address];
    setp.ne.u32 %p, %byte, 255;
    @%p st.u64 [%flag], 1;
    add.u64 %now, %from, %at;
    ld.u8 %byte, [%now];
    st.u8 [%address], %byte;
    add.u64 %at, %at, %step;
    bra BYTE;
}
"""
# No GPU's clock is faster, so the producer runs for at least as long as it was asked to.
_CYCLES_PER_US = 3000
# Most of the GPU stays free, so that a dependent kernel has room to start.
_BLOCKS, _THREADS = 32, 1024
_EVENT_DEFAULT, _EVENT_DISABLE_TIMING = 0, 2


class HiddenRanges:
    """Device memory that holds 0xFF bytes, NaN in any float, until a producer has restored it."""

    def __init__(self, ranges: Sequence[range], device: LiveDevice) -> None:
        """The ranges are of addresses, and do not overlap."""
        place, stream = device.torch_device, c_void_p(device.stream())
        self._saved = torch.empty(sum(map(len, ranges)), dtype=torch.uint8, device=place)
        rows, saved = [], self._saved.data_ptr()
        for addresses in ranges:
            start, size = c_uint64(addresses.start), c_size_t(len(addresses))
            driver.call("cuMemcpyDtoDAsync_v2", c_uint64(saved), start, size, stream)
            driver.call("cuMemsetD8Async", start, 0xFF, size, stream)
            rows += [addresses.start, saved, len(addresses)]
            saved += len(addresses)
        self._words = torch.tensor([0, *rows], dtype=torch.int64, device=place)
        self.arguments = self._words.data_ptr() + 8, len(ranges), self._words.data_ptr()

    def written_early(self) -> bool:
        """Whether anything wrote to them before the producer did."""
        return bool(self._words[0])


class CapturedCalls:
    """The calls in a capture that is under way on the current stream."""

    def __init__(self, device: LiveDevice) -> None:
        self._stream, self._graph = c_void_p(device.stream()), c_void_p()
        self._last_nodes: dict[int, int] = {}
        """The nodes that a call ends with, and the first call that ended with each."""
        self._calls = 0
        # Before CUDA 12.3, all edges are ordinary.
        self._has_edge_data = driver.has("cuGraphGetEdges_v2")

    def end_call(self) -> None:
        if not self._has_edge_data:
            return
        nodes, data, count = POINTER(c_void_p)(), c_void_p(), c_size_t()
        results = byref(c_int()), None, byref(self._graph), byref(nodes), byref(data), byref(count)
        driver.call("cuStreamGetCaptureInfo_v3", self._stream, *results)
        for at in range(count.value):
            self._last_nodes.setdefault(nodes[at], self._calls)
        self._calls += 1

    def overlap(self) -> bool:
        """Whether a call may start before the previous one has ended."""
        return bool(self._edges_between_calls())

    def separate(self) -> None:
        """Make the edges between calls ordinary. Those inside a call are the kernel's own."""
        for source, target, data in self._edges_between_calls():
            edge = self._graph, byref(c_void_p(source)), byref(c_void_p(target))
            driver.call("cuGraphRemoveDependencies_v2", *edge, byref(c_uint64(data)), c_size_t(1))
            driver.call("cuGraphAddDependencies_v2", *edge, None, c_size_t(1))

    def _edges_between_calls(self) -> list[tuple[int, int, int]]:
        """Those that are not ordinary. A CUgraphEdgeData is 8 bytes, all zero if it is ordinary."""
        last, count = self._last_nodes, c_size_t()
        if last:
            driver.call("cuGraphGetEdges_v2", self._graph, None, None, None, byref(count))
        if not count.value:
            return []
        sources, targets, data = ((c_uint64 * count.value)() for _ in range(3))
        driver.call("cuGraphGetEdges_v2", self._graph, sources, targets, data, byref(count))
        return [
            (source, target, kind)
            for source, target, kind in zip(sources, targets, data, strict=True)
            if kind and source in last and last.get(target) != last[source]
        ]


class DependentLaunch:
    """For a GPU of compute capability 9.0 or later. All work goes on the current stream."""

    def __init__(self, device: LiveDevice) -> None:
        self._device = device

    def hide(self, ranges: Sequence[range]) -> HiddenRanges:
        return HiddenRanges(ranges, self._device)

    def captured_calls(self) -> CapturedCalls:
        return CapturedCalls(self._device)

    def separate(self) -> None:
        """Make the next kernel wait for the earlier ones to end. It takes the GPU about 2 µs."""
        # An event without timing does not stop the overlap.
        driver.call("cuEventRecord", self._timed_event, self._stream())

    def mark(self) -> None:
        driver.call("cuEventRecord", self._mark, self._stream())

    def wait_for_mark(self) -> None:
        """As `separate`, in 0.05 µs. It works only while the GPU has not reached the mark."""
        driver.call("cuStreamWaitEvent", self._stream(), self._mark, 0)

    def produce(self, duration_us: float, late: HiddenRanges) -> None:
        """Queue a kernel that signals its dependents, spins, and only then restores `late`."""
        values = [c_uint64(n) for n in (int(duration_us * _CYCLES_PER_US), *late.arguments)]
        parameters = (c_void_p * len(values))(*map(addressof, values))
        shape = _BLOCKS, 1, 1, _THREADS, 1, 1, 0
        driver.call("cuLaunchKernel", self._producer, *shape, self._stream(), parameters, None)

    @cached_property
    def problem(self) -> str | None:
        """Why `produce` cannot be used: the driver may lack its PTX compiler."""
        try:
            _ = self._producer
        except driver.DriverError as error:
            return str(error)
        return None

    @cached_property
    def _producer(self) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        driver.call("cuModuleLoadData", byref(module), PRODUCER_PTX)
        driver.call("cuModuleGetFunction", byref(function), module, b"xbench_producer")
        return function

    @cached_property
    def _timed_event(self) -> c_void_p:
        return _new_event(_EVENT_DEFAULT)

    @cached_property
    def _mark(self) -> c_void_p:
        return _new_event(_EVENT_DISABLE_TIMING)

    def _stream(self) -> c_void_p:
        return c_void_p(self._device.stream())


def _new_event(flags: int) -> c_void_p:
    event = c_void_p()
    driver.call("cuEventCreate", byref(event), flags)
    return event
