"""Timing a kernel that remembers results, and so does no work on the rotation's equal copies."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from xbench.measure import advice
from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.base import LiveDevice
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Accepts, Timer
from xbench.ops.bits import as_integers
from xbench.ops.interface import Tensors

# A launch on new inputs counts as slower than its repeat from this factor and this margin.
_FACTOR, _MARGIN_US = 1.15, 3.0
# Each pair scores 1 if it is slower and -1 if not, until the score reaches one of these.
_HONEST, _REMEMBERS = -3, 12
_GATE_US = 500.0
_SAMPLE_ELEMENTS = 4096
# Multiples of the golden ratio give factors that never repeat.
_GOLDEN, _MOST_SHRINKING = 0.6180339887, 1 / 8


def shifted(tensor: Tensor, shift: int) -> Tensor:
    """Shifted values keep their distribution, and the order that a branch predictor learns.

    They also shrink a little, or a sum of them would still identify them.
    """
    moved = as_integers(tensor).roll(shift).view(tensor.dtype)
    values = moved.float() if tensor.element_size() == 1 else moved
    sample = values.flatten()[:: values.numel() // _SAMPLE_ELEMENTS + 1]
    # Whole numbers may be a mask, or indices.
    if torch.equal(sample.round(), sample):
        return moved
    return values.mul_(1 - shift * _GOLDEN % 1 * _MOST_SHRINKING).to(tensor.dtype)


class NewInputTimer(Timer):
    """Each sample is one launch, on inputs that the kernel has not seen."""

    def __init__(self, rotation: Rotation, device: LiveDevice, inputs: Tensors) -> None:
        super().__init__(rotation)
        self._device, self._inputs, self._shift = device, inputs, 0
        self.method = "events" if isinstance(device, Accelerator) else "clock"
        self.warnings[advice.NEW_INPUTS] = None

    def is_needed(self, op_accepts: Callable[[Tensors], bool]) -> bool:
        """Whether a launch on new inputs is slower, again and again, than the same one repeated."""
        score = 0
        while _HONEST < score < _REMEMBERS:
            self._shift += 1
            try:
                new_us, repeated_us = self._launch_us(evict=False), self._launch_us(evict=False)
            except Exception:
                if op_accepts(dict(self._shifted())):
                    raise
                break
            score += 1 if new_us > _FACTOR * repeated_us + _MARGIN_US else -1
        self.replay_first()
        return score == _REMEMBERS

    def start_timing(self, accepts: Accepts | None) -> None:
        """There is no batch to size."""

    def sample(self) -> float:
        self._shift += 1
        time_us = self._launch_us(evict=self.rotation.cache == "cold")
        self.replay_first()
        return time_us

    def replay_first(self) -> None:
        """Leave the case's own inputs and outputs in place, for the checks."""
        self.rotation.write_first_copy(self._inputs)
        # A dependent launch may read its weights while the kernel before it still runs.
        self._device.synchronize()
        self.replay()

    def replay(self) -> None:
        self.rotation.launch(0)
        self._device.synchronize()

    def _shifted(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in self._inputs.items():
            moves = tensor.is_floating_point() and tensor.dim() and name not in self.rotation.fixed
            yield name, shifted(tensor, self._shift) if moves else tensor

    def _launch_us(self, evict: bool) -> float:
        device, rotation = self._device, self.rotation
        for name, tensor in self._shifted():
            rotation.write_first_copy({name: tensor})
        rotation.forget(0)
        rotation.run_forwards((0,))
        if not isinstance(device, Accelerator):
            if evict:
                device.evict()
            began = time.perf_counter_ns()
            rotation.launch(0)
            return max(time.perf_counter_ns() - began, 1) / 1e3
        start, stop = device.event(), device.event()
        device.spin(_GATE_US)
        if evict:
            device.evict()
        start.record()
        rotation.launch(0)
        stop.record()
        device.synchronize()
        return max(float(start.elapsed_time(stop)) * 1e3, 1e-3)
