"""The yardsticks that take their turn in every round: a tuned copy, and an empty launch."""

import functools
import statistics
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from xbench.measure.ceilings.native_copy import NativeCopy, NativeCopyTimer, native_copies
from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.base import LiveDevice
from xbench.measure.devices.cpu import Cpu
from xbench.measure.session import Kernel
from xbench.measure.timing import timer_for
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Timer
from xbench.ops.interface import Operand
from xbench.schema.result import Cache

Copy = Callable[[Tensor, Tensor], object]
# Whole 64-byte lines, so that no candidate falls back to narrow accesses for a ragged end.
_LINE_WORDS = 16
_TUNING_SAMPLES = 3


class CopyCeiling:
    """For one device. The ways to copy are ranked once for each power of two in size."""

    def __init__(self, device: LiveDevice) -> None:
        self._device = device
        self._ranked: dict[tuple[int, Cache], list[Copy]] = {}

    def copy(self, moved_bytes: int, cache: Cache) -> Timer:
        """An armed timer of a copy that reads half of `moved_bytes` and writes the other half."""
        words = max(round(moved_bytes / 8 / _LINE_WORDS), 1) * _LINE_WORDS
        size_class = words.bit_length(), cache
        # A runtime's own copy can change its mechanism at any size, and lose a third of its speed,
        # so the runner-up gets a try too.
        candidates = self._ranked.get(size_class, self._candidates)
        times_us = [self._time_us(copy, words, cache) for copy in candidates]
        ranked = [candidates[at] for at in sorted(range(len(times_us)), key=times_us.__getitem__)]
        self._ranked.setdefault(size_class, ranked[:2])
        return self._timer(ranked[0], words, cache)

    @functools.cached_property
    def empty(self) -> Timer:
        device = self._device
        launch = device.empty_launch if isinstance(device, Accelerator) else lambda: None
        timer = timer_for(Rotation(Kernel(lambda _: launch), {}, {}, device, "hot"), device)
        timer.start_timing(None)
        return timer

    def _time_us(self, copy: Copy, words: int, cache: Cache) -> float:
        timer = self._timer(copy, words, cache)
        return statistics.median(timer.sample() for _ in range(_TUNING_SAMPLES))

    def _timer(self, copy: Copy, words: int, cache: Cache) -> Timer:
        operand = Operand((words,), "float32")
        kernel = Kernel(lambda own: functools.partial(copy, own["x"], own["y"]), buffers=("y",))
        rotation = Rotation(kernel, {"x": operand}, {"y": operand}, self._device, cache)
        # Not zeros, which memory systems move more cheaply.
        counter = torch.arange(words, dtype=torch.float32, device=self._device.torch_device)
        rotation.load({"x": counter.sqrt_()})
        rotation.launch(0)
        timer = (
            NativeCopyTimer(rotation, self._device, copy)
            if isinstance(copy, NativeCopy)
            else timer_for(rotation, self._device)
        )
        timer.start_timing(None)
        return timer

    @functools.cached_property
    def _candidates(self) -> list[Copy]:
        candidates: list[Copy] = [lambda x, y: y.copy_(x), lambda x, y: torch.neg(x, out=y)]
        # The others need a compiler, which a machine may lack.
        with suppress(Exception):
            if isinstance(self._device, Cpu):
                candidates += native_copies(self._device.threads)
            elif self._device.torch_device.type == "cuda":
                candidates += _triton_copies(self._device.torch_device)
        return candidates


def _triton_copies(device: torch.device) -> list[Copy]:
    from xbench.measure.ceilings.triton_copy import copy

    copies: list[Copy] = [
        functools.partial(copy, block=block, warps=warps, policy=policy)
        for block, warps, policy in ((1024, 8, ""), (4096, 8, ""), (2048, 8, "evict_first"))
    ]
    for candidate in copies:
        candidate(*torch.zeros(2, 4096, device=device))
    return copies
