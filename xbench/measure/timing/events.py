"""On an accelerator: a batch between two events, with the queue already busy."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

from xbench.errors import Wrong
from xbench.measure import advice
from xbench.measure.check.checker import Checker
from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.timing.late_producer import early_access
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
# Calls overlap if separating them costs this much a launch, in all but a few pairs of batches.
# However noisy an ordinary kernel is, that happens to it at most once in 750 cases.
_OVERLAP_US, _OVERLAP_PAIRS, _OVERLAP_MISSES = 0.25, 20, 3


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
        self._separator: Callable[[], None] | None = None
        self._overlapped_batch: Callable[[], None] | None = None
        self._overlapped_samples_us: list[float] = []

    def check_waits(self, checker: Checker) -> None:
        rotation, device, dependent = self.rotation, self._device, self._device.dependent_launch
        if dependent is None or rotation.kernel.emulated:
            return
        if dependent.problem is not None:
            self.warnings[advice.no_producer(dependent.problem)] = None
            return
        inputs = checker.reference.op_case.inputs
        access = early_access(rotation, device, inputs, lambda: self._is_right(checker.accepts))
        if access is None:
            return
        # Two other faults look the same: being wrong on some calls, and a side stream.
        rotation.poison_outputs((0,))
        rotation.restore()
        device.synchronize()
        rotation.launch(0)
        device.synchronize()
        checker.accept(next(rotation.distinct_outputs((0,), most=1)))
        self._check_order(checker.accepts)
        raise Wrong(
            f"it does not wait for its producer: it {access} while the kernel before it was still "
            "running. With programmatic dependent launch, call cudaGridDependencySynchronize() "
            "before any access but a read of the weights"
        )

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
        dependent = self._device.dependent_launch if accepts is not None else None
        self._separator = dependent.wait_for_mark if dependent else None
        if queued and self._fit_gate():
            self._find_overlap()
            self.warnings[advice.GATE] = None
            self._check_nothing_left_running()
        else:
            self.method = "events"
            self._separator = dependent.separate if dependent and self._ends_busy() else None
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
        # This comes first, so that the outputs that get checked are those of the true sample.
        if self._overlapped_batch is not None:
            elapsed_us, _queued = self._gated(self._prepare_cache, self._overlapped_batch)
            self._overlapped_samples_us.append(elapsed_us / self.launches)
            self.overlapped_us = statistics.median(self._overlapped_samples_us)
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
        else:
            self._launch_all(self._separator)

    def _launch_all(self, between: Callable[[], None] | None = None) -> None:
        for step in range(self.launches):
            if step and between is not None:
                between()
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
            if self._separator is not None and self._device.dependent_launch is not None:
                self._device.dependent_launch.mark()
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
        if accepts is None:
            self._graph = self._device.capture(self._launch_all)
            self._device.synchronize()
            return self._graph is not None
        rotation.poison_inputs()
        self._graph, overlaps = self._capture_calls(separate=False)
        if self._graph is not None and overlaps:
            self._overlapped_batch = self._graph.replay
            rotation.forget()
            self._graph, _overlaps = self._capture_calls(separate=True)
        self._device.synchronize()
        if self._graph is not None:
            rotation.poison_outputs(self.used)
            rotation.restore()
            self.replay()
            if all(map(accepts, rotation.distinct_outputs(self.used, most=1))):
                return True
        self._graph = self._overlapped_batch = None
        rotation.forget()
        rotation.restore()
        return False

    def _capture_calls(self, separate: bool) -> tuple[Any, bool]:
        """The graph or None, and whether the calls overlap unless they are separated."""
        dependent, overlaps = self._device.dependent_launch, False
        if dependent is None:
            return self._device.capture(self._launch_all), False

        def launches() -> None:
            nonlocal overlaps
            calls = dependent.captured_calls()
            self._launch_all(between=calls.end_call)
            overlaps = calls.overlap()
            if separate:
                calls.separate()

        graph = self._device.capture(launches)
        return graph, overlaps

    def _find_overlap(self) -> None:
        """With no graph only the time shows it. A kernel that gains nothing needs no separator."""
        if self._separator is None or self.launches == 1:
            return
        gains_us: list[float] = []
        while sum(gain < _OVERLAP_US for gain in gains_us) <= _OVERLAP_MISSES:
            if len(gains_us) == _OVERLAP_PAIRS:
                self._overlapped_batch = self._launch_all
                return
            apart_us, _queued = self._gated(self._prepare_cache, self._batch)
            together_us, _queued = self._gated(self._prepare_cache, self._launch_all)
            gains_us.append((apart_us - together_us) / self.launches)
        if statistics.median(gains_us) < _OVERLAP_US:
            self._separator = None

    def _ends_busy(self) -> bool:
        """Whether a call can leave a kernel running, which the next call could overlap."""
        stream, idle = self._device.api.current_stream(), []
        self.rotation.restore_if_in_place()
        self._launch_all(between=lambda: idle.append(stream.query()))
        return not all(idle)

    def _is_right(self, accepts: Accepts) -> bool:
        return all(map(accepts, self.rotation.distinct_outputs((0,), most=1)))

    def _check_order(self, accepts: Accepts) -> None:
        """Work that does not wait for the gate would run before the first event."""
        rotation = self.rotation
        rotation.poison_inputs()
        self._device.synchronize()
        self._device.spin(10_000 + 10 * (self.wall_us or 0))
        rotation.poison_outputs((0,))
        rotation.restore()
        # A dependent launch may read its weights while the kernel before it still runs.
        self._device.empty_launch()
        rotation.launch(0)
        self._device.synchronize()
        if not self._is_right(accepts):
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
