"""Reading an NVIDIA GPU's clocks, power and tenants. Nothing here changes a setting."""

from contextlib import suppress
from typing import Any

import psutil

from xbench.measure import advice
from xbench.measure.devices.base import Conditions

# nvmlClocksEventReasons. Idling and the user's own clock settings are no throttling.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}


class Monitor:
    def __init__(self, library: Any, uuid: str) -> None:
        library.nvmlInit()
        self._nvml = library
        self._handle = library.nvmlDeviceGetHandleByUUID(uuid)
        self.driver = str(library.nvmlSystemGetDriverVersion())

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
            if _has_other_processes(
                [p.pid for p in nvml.nvmlDeviceGetComputeRunningProcesses(handle)]
            ):
                conditions.warnings.append(advice.SHARED_DEVICE)


def _has_other_processes(pids: list[int]) -> bool:
    if len(pids) <= 1:
        return False
    me = psutil.Process()
    ours = {me.pid, *(child.pid for child in me.children(recursive=True))}
    # In a container the driver gives the host's process numbers, and only counting is left.
    return bool(set(pids) - ours) if me.pid in pids else len(pids) > len(ours)


def monitor(uuid: str) -> Monitor | None:
    try:
        import pynvml

        return Monitor(pynvml, uuid)
    except Exception:
        return None
