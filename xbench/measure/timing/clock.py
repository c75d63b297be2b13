"""On a CPU: a monotonic clock around a batch."""

import gc
import math
import resource
import time

from xbench.measure import advice
from xbench.measure.devices.base import LiveDevice
from xbench.measure.timing.quiet import wait_until_quiet
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Accepts, Timer

_SPAN_US = 4000.0
_MAX_LAUNCHES = 10_000
_WARMUP_S = 1.0
# About what a minor fault costs. A sample is taken again when faults may be over 1% of it.
_FAULT_US = 1.0
_NEGLIGIBLE_FAULTS = 8
_ATTEMPTS = 4


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


class ClockTimer(Timer):
    method = "clock"

    def __init__(self, rotation: Rotation, device: LiveDevice) -> None:
        super().__init__(rotation)
        self._device = device
        self._next = 0
        rotation.upcoming = ()
        # Samples with page faults minus samples without. From 0 up, faults affect the median.
        self._fault_balance = 0

    def start_timing(self, accepts: Accepts | None) -> None:
        rotation, deadline = self.rotation, time.monotonic() + _WARMUP_S
        rotation.clear_output_cache()
        # The heap grows until it has room for the outputs that a rotation keeps alive, and for the
        # temporaries between them, so go on until a whole rotation has touched no new page.
        times_us: list[float] = []
        clean = 0
        while clean <= rotation.copies and (not times_us or time.monotonic() < deadline):
            if rotation.in_place and len(times_us) == rotation.copies:
                break
            faults = page_faults()
            times_us.append(self._batch(1))
            clean = clean + 1 if page_faults() - faults < _NEGLIGIBLE_FAULTS else 0
        most = _MAX_LAUNCHES if rotation.repeatable else rotation.copies - 1
        self.launches = min(math.ceil(_SPAN_US / min(times_us)), most)

    def sample(self) -> float:
        rotation = self.rotation
        rotation.clear_output_cache()
        # If the kernel takes page faults in most samples, trying again only wastes time.
        for _ in range(1 if self._fault_balance >= _ATTEMPTS else _ATTEMPTS):
            rotation.restore_if_in_place()
            rotation.run_forwards(self._order(1 + self.launches))
            if not rotation.repeatable and rotation.cache == "cold":
                self._device.evict()
            if advice.BUSY_THREADS not in self.warnings and not wait_until_quiet():
                self.warnings[advice.BUSY_THREADS] = None
            self._batch(1)
            faults = page_faults()
            elapsed_us = self._batch(self.launches)
            if (page_faults() - faults) * _FAULT_US < 0.01 * max(elapsed_us, _SPAN_US):
                self._fault_balance -= 1
                break
        else:
            self._fault_balance += 1
        self.warnings.pop(advice.PAGE_FAULTS, None)
        if self._fault_balance >= 0:
            self.warnings[advice.PAGE_FAULTS] = None
        return elapsed_us / self.launches

    def replay(self) -> None:
        self.rotation.clear_output_cache()
        self._batch(self.launches)

    def _launch_all(self, order: list[int]) -> None:
        launch = self.rotation.launch
        for copy in order:
            launch(copy)

    def _order(self, launches: int) -> list[int]:
        return [(self._next + step) % self.rotation.copies for step in range(launches)]

    def _batch(self, launches: int) -> float:
        copies, order = self.rotation.copies, self._order(launches)
        self.rotation.run_forwards(order)
        self._next, self.used = (order[-1] + 1) % copies, order[: -copies - 1 : -1]
        collecting = gc.isenabled()
        gc.disable()
        try:
            began = time.perf_counter_ns()
            self._launch_all(order)
            return max(time.perf_counter_ns() - began, 1) / 1e3
        finally:
            if collecting:
                gc.enable()
