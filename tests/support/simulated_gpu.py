"""An NVIDIA GPU with dependent launch, simulated on the CPU down to the driver's calls."""

import ctypes
from types import SimpleNamespace

import torch

from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.cuda_driver import DriverError
from xbench.measure.devices.dependent_launch import DependentLaunch

KERNEL_US, OVERLAP_US = 30, 10
PROGRAMMATIC_EDGE, TIMED_EVENT = 0x010001, 100


def words(address, count):
    return (ctypes.c_uint64 * count).from_address(address)


class SimulatedGpu(Accelerator):
    """Work runs as it is queued, but a producer writes only when something waits for it."""

    def __init__(self, graphs=True, gates=True, ptx=True):
        super().__init__("host", "cuda:0", "simulated", "nvidia", torch.device("cpu"), 1 << 10)
        self.dependent_launch = DependentLaunch(self)
        self.graphs, self.gates, self.ptx = graphs, gates, ptx
        self.now_us, self.signalled, self.separators = 0, False, 0
        self.on_spin, self.marked = [], False
        self.api = SimpleNamespace(current_stream=lambda: self)
        self.late = self.nodes = self.edges = None

    def launch(self, early=None, work=None, dependent=False):
        """A kernel that signals at once, does `early`, waits for its producer, and does `work`."""
        if self.nodes is not None:
            self.nodes.append((early, work))
            if (node := len(self.nodes)) > 1:
                self.edges[node - 1, node] = PROGRAMMATIC_EDGE * dependent
            return
        if not (dependent and self.signalled):
            self.synchronize()
        self.now_us += KERNEL_US - OVERLAP_US * self.signalled
        early and early()
        self.synchronize()
        work and work()
        self.signalled = True

    def synchronize(self):
        table, ranges, written = self.late or (0, 0, 0)
        for row in range(ranges):
            address, saved, size = words(table + 24 * row, 3)
            words(written, 1)[0] |= ctypes.string_at(address, size) != b"\xff" * size
            ctypes.memmove(address, saved, size)
        self.late, self.signalled = None, False

    def capture(self, launches):
        if not self.graphs:
            return None
        nodes, edges = self.nodes, self.edges = [], {}
        launches()
        self.nodes = None

        def replay():
            for node, (early, work) in enumerate(nodes, 1):
                self.launch(early, work, dependent=edges.get((node - 1, node)))

        return SimpleNamespace(replay=replay)

    def event(self):
        def record():
            self.synchronize()
            event.at_us = self.now_us

        event = SimpleNamespace(record=record, query=lambda: not self.gates, synchronize=int)
        event.elapsed_time = lambda stop: (stop.at_us - event.at_us) / 1e3
        return event

    def new_graph(self):
        raise NotImplementedError

    def spin(self, duration_us):
        self.synchronize()
        for side_stream_work in self.on_spin:
            side_stream_work()

    def query(self):
        return not self.signalled

    def empty_launch(self):
        self.synchronize()

    def call(self, function, *arguments):
        """Stands in for `cuda_driver.call`."""
        values = [getattr(argument, "_obj", argument) for argument in arguments]
        match function, values:
            case "cuMemcpyDtoDAsync_v2", (to, source, size, _):
                ctypes.memmove(to.value, source.value, size.value)
            case "cuMemsetD8Async", (to, byte, size, _):
                ctypes.memset(to.value, byte, size.value)
            case "cuLaunchKernel", (*_, parameters, None):
                self.synchronize()
                self.signalled, self.late = True, [words(at, 1)[0] for at in parameters[1:]]
            # As on an H100, an event without timing separates nothing, and nor does a wait for one
            # that the GPU has passed.
            case "cuEventCreate", (event, flags):
                event.value = TIMED_EVENT + flags
            case "cuEventRecord", (event, _) if event.value != TIMED_EVENT:
                self.marked = self.gates
            case "cuStreamWaitEvent", _ if not self.marked:
                pass
            case "cuEventRecord" | "cuStreamWaitEvent", _:
                self.separators += 1
                self.synchronize()
            case "cuStreamGetCaptureInfo_v3", (_, _, _, _, nodes, _, count):
                nodes.contents, count.value = ctypes.c_void_p(len(self.nodes)), 1
            case "cuGraphGetEdges_v2", (_, sources, targets, data, count):
                count.value = len(self.edges)
                for at, (edge, kind) in enumerate(self.edges.items() if data else ()):
                    sources[at], targets[at], data[at] = *edge, kind
            case "cuGraphRemoveDependencies_v2", (_, source, target, data, _):
                assert self.edges.pop((source.value, target.value)) == data.value
            case "cuGraphAddDependencies_v2", (_, source, target, None, _):
                self.edges[source.value, target.value] = 0
            case "cuModuleLoadData", _ if not self.ptx:
                raise DriverError("cuModuleLoadData gave CUDA_ERROR_JIT_COMPILER_NOT_FOUND")
            case _:
                assert function in ("cuModuleLoadData", "cuModuleGetFunction")
