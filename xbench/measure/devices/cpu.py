"""The host's processors."""

import ctypes
import math
import os
import platform
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
import torch

from xbench.measure import advice
from xbench.measure.devices.base import Conditions, LiveDevice

_UNKNOWN_CACHE_BYTES = 32 << 20
_TICK_S = 0.01
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
# glibc raises both thresholds by itself as large blocks are freed, up to these values. Any mallopt
# turns that off for good, so going back to its starting values would slow the caller's allocations.
_GLIBC_SETTLED = {
    _M_TRIM_THRESHOLD: ("TRIM_THRESHOLD", 64 << 20),
    _M_MMAP_THRESHOLD: ("MMAP_THRESHOLD", 32 << 20),
    _M_MMAP_MAX: ("MMAP_MAX", 65536),
}


class Cpu(LiveDevice):
    def __init__(self, host: str, threads: int) -> None:
        super().__init__(host, "cpu", _name(), "cpu", torch.device("cpu"), _cache_bytes())
        self.record.threads = self.threads = threads

    def free_bytes(self) -> int:
        free = psutil.virtual_memory().available
        with suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        return free

    def release(self) -> None:
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)

    def profiling(self, name: str) -> AbstractContextManager[object]:
        return torch.profiler.record_function(name)

    @contextmanager
    def watch(self) -> Iterator[Conditions]:
        cpus = os.sched_getaffinity(0)
        conditions, began, before_s = Conditions(), time.monotonic(), _others_s(cpus)
        yield conditions
        elapsed_s, others_s = time.monotonic() - began, _others_s(cpus) - before_s
        spare_s = max(len(cpus) - self.threads, 0) * elapsed_s
        # Linux rounds each CPU's time to ticks, so in a short span only heavy work can be seen.
        if others_s - spare_s > max(0.25 * elapsed_s, 2 * _TICK_S * math.sqrt(len(cpus))):
            conditions.warnings.append(advice.BUSY_CPUS)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Otherwise glibc unmaps each large output, and the next launch pays for the page faults."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)
    mallopt(_M_TRIM_THRESHOLD, -1)
    mallopt(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        for option, (name, value) in _GLIBC_SETTLED.items():
            chosen = os.environ.get(f"MALLOC_{name}_", "")
            mallopt(option, min(int(chosen), 2**31 - 1) if chosen.isdecimal() else value)


def _others_s(cpus: set[int]) -> float:
    """Those CPUs' time outside this process and its children, the hypervisor's included."""
    busy_s: float = sum(
        times.user + times.nice + times.system + times.steal
        for cpu, times in enumerate(psutil.cpu_times(percpu=True))
        if cpu in cpus
    )
    me = psutil.Process()
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.Error):
            busy_s -= sum(process.cpu_times()[:4])
    return busy_s


def _name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return f"{platform.machine()} CPU"


def _cache_bytes() -> int:
    """The sum of the distinct outermost caches of the CPUs that this process may use."""
    caches: dict[tuple[int, str], int] = {}
    for cpu in os.sched_getaffinity(0):
        for index in Path(f"/sys/devices/system/cpu/cpu{cpu}/cache").glob("index*"):
            with suppress(OSError, ValueError, KeyError):
                level, sharers, size = (
                    (index / name).read_text().strip()
                    for name in ("level", "shared_cpu_list", "size")
                )
                caches[int(level), sharers] = int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    outermost = max((level for level, _ in caches), default=0)
    total = sum(size for (level, _), size in caches.items() if level == outermost)
    return total or _UNKNOWN_CACHE_BYTES
