"""The host's processors."""

import ctypes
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
        conditions, began, others_s = Conditions(), time.monotonic(), _others_s()
        yield conditions
        elapsed_s = time.monotonic() - began
        spare_cores = max((os.cpu_count() or 1) - self.threads, 0)
        # Linux counts CPU time in ticks, which are too coarse for a short span.
        if elapsed_s > 0.3 and (_others_s() - others_s) / elapsed_s > spare_cores + 0.25:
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


def _others_s() -> float:
    """Processor time spent outside this process and its children, the hypervisor's included."""
    times = psutil.cpu_times()
    busy_s: float = times.user + times.nice + times.system + times.steal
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
