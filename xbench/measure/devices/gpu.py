"""An NVIDIA or AMD GPU. PyTorch calls both `cuda`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import psutil
import torch

from xbench.dtypes import fp8_of
from xbench.measure import advice
from xbench.measure.devices.accelerator import Accelerator, physical_index
from xbench.measure.devices.base import Conditions
from xbench.measure.devices.dependent_launch import DependentLaunch

# The runtime's L2 size leaves out the Infinity Cache, and an MI300X has reported one chiplet's L2.
# Each figure is the largest of its family: L2 and Infinity Cache together, in MiB.
_AMD_CACHE_MIB = {
    "gfx90a": 8,
    "gfx94": 32 + 256,
    "gfx95": 32 + 256,
    "gfx103": 4 + 128,
    "gfx11": 6 + 96,
    "gfx12": 8 + 64,
}
_CALIBRATION_CYCLES = 2_000_000


def amd_cache_bytes(architecture: str, l2_bytes: int) -> int:
    known = (mib << 20 for name, mib in _AMD_CACHE_MIB.items() if architecture.startswith(name))
    return max(l2_bytes, next(known, 0))


class Gpu(Accelerator):
    api = torch.cuda

    def __init__(self, host: str, index: int) -> None:
        properties = torch.cuda.get_device_properties(index)
        cache_bytes = properties.L2_cache_size
        self._monitor: Monitor | None = None
        # Not the compute capability: an MI300X reports 9.4.
        if torch.version.hip:
            vendor, software = "amd", {"hip": torch.version.hip}
            cache_bytes = amd_cache_bytes(properties.gcnArchName, cache_bytes)
            self.fp8 = fp8_of(properties.gcnArchName)
            number = physical_index(
                index, "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
            )
        else:
            self.capability = 10 * properties.major + properties.minor
            uuid = f"GPU-{properties.uuid}"
            with suppress(Exception):
                self._monitor = Monitor(uuid)
            vendor, software = "nvidia", {"cuda": str(torch.version.cuda)}
            software.update({"driver": self._monitor.driver} if self._monitor else {})
            number = physical_index(index, "CUDA_VISIBLE_DEVICES")
            if properties.major >= 9:
                self.dependent_launch = DependentLaunch(self)
        tensors = torch.device("cuda", index)
        super().__init__(host, f"cuda:{number}", properties.name, vendor, tensors, cache_bytes)
        self.record.software.update(software)

    def new_graph(self) -> Any:
        return torch.cuda.CUDAGraph()

    def stream(self) -> int:
        return int(torch._C._cuda_getCurrentRawStream(self.torch_device.index))

    def spin(self, duration_us: float) -> None:
        torch.cuda._sleep(int(duration_us * self._cycles_per_us))

    def empty_launch(self) -> None:
        torch.cuda._sleep(0)

    @contextmanager
    def profiling(self, name: str) -> Iterator[None]:
        # On ROCm, PyTorch's nvtx functions are ROCTX's.
        with torch.cuda.profiler.profile(), torch.cuda.nvtx.range("{}", name):
            yield
            self.synchronize()

    @contextmanager
    def watch(self) -> Iterator[Conditions]:
        conditions = Conditions()
        yield conditions
        if self._monitor is not None:
            self._monitor.read(conditions)
        elif torch.version.hip:
            # These need AMD's optional amdsmi package.
            with suppress(Exception):
                conditions.sensors["clock_mhz"] = torch.cuda.clock_rate(self.torch_device)
                conditions.sensors["temperature_c"] = torch.cuda.temperature(self.torch_device)

    def _abandon_capture(self, pool: Any) -> None:
        # A failed capture leaves the allocator and the random generator in capture mode.
        # The allocator is reset directly, and the generator by a capture that succeeds.
        for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
            with suppress(AttributeError, RuntimeError):
                getattr(torch._C, name)(self.torch_device.index, pool)
        super()._abandon_capture(pool)
        graph = self.new_graph()
        with torch.cuda.stream(self._capture_stream):
            graph.capture_begin()
            self.empty_launch()
            graph.capture_end()

    @cached_property
    def _cycles_per_us(self) -> float:
        elapsed_us = self._duration_us(lambda: torch.cuda._sleep(_CALIBRATION_CYCLES))
        return _CALIBRATION_CYCLES / elapsed_us


# nvmlClocksEventReasons. Idling and the user's own clock settings do not count as throttling.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}


class Monitor:
    """Reads an NVIDIA GPU's clocks, power and processes. It changes no setting."""

    def __init__(self, uuid: str) -> None:
        import pynvml

        pynvml.nvmlInit()
        self._nvml = pynvml
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self.driver = str(pynvml.nvmlSystemGetDriverVersion())

    def read(self, conditions: Conditions) -> None:
        nvml, handle = self._nvml, self._handle
        readers = {
            "clock_mhz": lambda: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": lambda: nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM),
            "temperature_c": lambda: nvml.nvmlDeviceGetTemperature(handle, 0),
            "power_w": lambda: nvml.nvmlDeviceGetPowerUsage(handle) / 1000,
        }
        for name, reader in readers.items():
            with suppress(nvml.NVMLError):
                conditions.sensors[name] = float(reader())  # type: ignore[no-untyped-call]
        with suppress(nvml.NVMLError):
            reasons = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
            if causes := sorted({cause for bit, cause in _THROTTLES.items() if reasons & bit}):
                conditions.warnings.append(advice.throttled(", ".join(causes)))
        with suppress(nvml.NVMLError):
            pids = [process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle)]
            if _has_other_processes(pids):
                conditions.warnings.append(advice.SHARED_DEVICE)


def _has_other_processes(pids: list[int]) -> bool:
    if len(pids) <= 1:
        return False
    me = psutil.Process()
    ours = {me.pid, *(child.pid for child in me.children(recursive=True))}
    # In a container the driver gives the host's PIDs, so only the counts can be compared.
    return bool(set(pids) - ours) if me.pid in pids else len(pids) > len(ours)
