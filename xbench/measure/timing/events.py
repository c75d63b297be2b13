"""On an accelerator: a batch between two events, with the queue already busy."""

import math
import time
from collections.abc import Callable
from typing import Any

from xbench.errors import Wrong
from xbench.measure import advice
from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Accepts, Timer

_SPAN_US = 1000.0
_MAX_LAUNCHES = 128
# A gate is a spin kernel that keeps the device busy while the host queues the batch.
_GATE_US = 200.0
_ATTEMPTS = 4
_WALL_LAUNCHES = 32
# How much the host times of two syncs can differ when the device is already idle.
_SYNC_NOISE_US = 30.0
_SYNC_ATTEMPTS = 20


def batch_size(launch_us: float, copies: int, repeatable: bool) -> int:
    launches = min(math.ceil(_SPAN_US / max(launch_us, 1.0)), _MAX_LAUNCHES)
    if not repeatable:
        return min(launches, copies)
    return launches if launches < copies else math.ceil(launches / copies) * copies


class EventTimer(Timer):
    """Uses the first method that works for the kernel: `graph`, `gate` or `events`."""

    method = "gate"

    def __init__(self, rotation: Rotation, device: Accelerator) -> None:
        super().__init__(rotation)
        self._device = device
        self._start, self._stop = device.event(), device.event()
        self._graph: Any = None
        self._gate_us = _GATE_US

    def start_timing(self, accepts: Accepts | None) -> None:
        rotation = self.rotation
        rotation.clear_output_cache()
        launch_us, queued = self._gated(rotation.restore_if_in_place, self._batch)
        self._resize(batch_size(launch_us, rotation.copies, rotation.repeatable))
        if accepts is not None:
            self._measure_wall()
        if queued and self._capture(accepts):
            self.method = "graph"
            return
        if accepts is not None:
            self._check_order(accepts)
        if queued and self._fit_gate():
            self.warnings[advice.GATE] = None
            self._check_nothing_left_running()
        else:
            self.method = "events"
            self.warnings[advice.EVENTS] = None

    def sample(self) -> float:
        if self._graph is None:
            self.rotation.clear_output_cache()
        if self.method == "events":
            self._prepare_cache()
            self._device.synchronize()
            self._start.record()
            self.replay()
            self._stop.record()
            return self._elapsed_us() / self.launches
        elapsed_us, queued = self._gated(self._prepare_cache, self._batch)
        if not queued:
            self.warnings[advice.GATE_MISSED] = None
        return elapsed_us / self.launches

    def replay(self) -> None:
        self._batch()
        self._device.synchronize()

    def _resize(self, launches: int) -> None:
        self.launches, self.used = launches, range(min(launches, self.rotation.copies))

    def _batch(self) -> None:
        if self._graph is not None:
            self._graph.replay()
            return
        for step in range(self.launches):
            self.rotation.launch(step % self.rotation.copies)

    def _prepare_cache(self) -> None:
        rotation = self.rotation
        rotation.restore_if_in_place()
        if rotation.repeatable and self.launches >= rotation.copies:
            self._batch()
        elif rotation.cache == "cold":
            self._device.evict()

    def _gated(self, prepare: Callable[[], None], body: Callable[[], None]) -> tuple[float, bool]:
        """The body's time, and whether all of it was queued before the device reached it."""
        gate_us = self._gate_us
        for _ in range(_ATTEMPTS):
            began = time.perf_counter()
            self._device.spin(gate_us)
            prepare()
            self._start.record()
            body()
            self._stop.record()
            queued = not self._start.query()
            queuing_us = (time.perf_counter() - began) * 1e6
            elapsed_us = self._elapsed_us()
            if queued:
                break
            gate_us = 2 * max(gate_us, queuing_us)
        return elapsed_us, queued

    def _elapsed_us(self) -> float:
        self._stop.synchronize()
        return max(float(self._start.elapsed_time(self._stop)) * 1e3, 1e-3)

    def _measure_wall(self) -> None:
        launches = self.launches
        self._resize(min(launches, _WALL_LAUNCHES))
        times_us = []
        # The first pass allocates the outputs.
        for _ in range(2):
            self.rotation.restore_if_in_place()
            self._device.synchronize()
            began = time.perf_counter()
            self.replay()
            times_us.append((time.perf_counter() - began) * 1e6 / self.launches)
        self.wall_us = min(times_us)
        self._resize(launches)

    def _capture(self, accepts: Accepts | None) -> bool:
        """A launch on another stream is left out of a graph with no error, so try the replay."""
        rotation = self.rotation
        rotation.forget()
        if accepts is not None:
            rotation.poison_inputs()
        self._graph = self._device.capture(self._batch)
        self._device.synchronize()
        if accepts is None:
            return self._graph is not None
        if self._graph is not None:
            rotation.poison_outputs(self.used)
            rotation.restore()
            self.replay()
            if all(map(accepts, rotation.distinct_outputs(self.used, most=1))):
                return True
        self._graph = None
        rotation.forget()
        rotation.restore()
        return False

    def _check_order(self, accepts: Accepts) -> None:
        """Work that does not wait for the gate would run before the first event."""
        rotation = self.rotation
        rotation.poison_inputs()
        self._device.synchronize()
        self._device.spin(10_000 + 10 * (self.wall_us or 0))
        rotation.poison_outputs((0,))
        rotation.restore()
        rotation.launch(0)
        self._device.synchronize()
        if not all(map(accepts, rotation.distinct_outputs((0,), most=1))):
            raise Wrong(
                "it works on a side stream, outside the timer: it read its inputs before the "
                "current stream had written them. Launch on the current stream"
            )
        rotation.clear_output_cache()

    def _fit_gate(self) -> bool:
        """A queue holds only so many launches, so a batch of many-kernel calls may shrink."""
        while True:
            self._gate_us = _GATE_US + 4 * self.launches * (self.wall_us or 0)
            if self._gated(self._prepare_cache, self._batch)[1]:
                return True
            if self.launches == 1:
                return False
            self._resize(max(self.launches // 4, 1))

    def _check_nothing_left_running(self) -> None:
        """Work that the current stream does not wait for would run after the second event."""

        def sync_us() -> float:
            began = time.perf_counter()
            self._device.synchronize()
            return (time.perf_counter() - began) * 1e6

        # A busy host or a shared device can delay any sync, so each is compared with a sync after
        # an empty launch. One fast sync proves that no side-stream work is left.
        for _ in range(_SYNC_ATTEMPTS):
            elapsed_us, _queued = self._gated(self._prepare_cache, self._batch)
            own_us = sync_us()
            self._gated(lambda: None, self._device.empty_launch)
            if own_us < sync_us() + _SYNC_NOISE_US + 0.02 * elapsed_us:
                return
        raise Wrong(
            "it works on a side stream, outside the timer: the device was still busy after the "
            "current stream had finished. Make the current stream wait for the other"
        )
