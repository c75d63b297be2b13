"""The ceilings that are timed in every round: a tuned copy, read or write, and an empty launch."""

import ctypes
import functools
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.base import LiveDevice
from xbench.measure.devices.cpu import Cpu
from xbench.measure.session import Kernel
from xbench.measure.timing import timer_for
from xbench.measure.timing.clock import ClockTimer
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Timer
from xbench.ops.interface import Operand
from xbench.schema.result import Cache
from xbench.toolchain.source import compile_source
from xbench.toolchain.target import sources_root

Copy = Callable[[Tensor, Tensor], object]
Traffic = Literal["copy", "read", "write"]
Ranking = dict[tuple[int, Cache, Traffic], list[Copy]]
# Whole 64-byte lines, so that no candidate falls back to narrow accesses for a partial line.
_LINE_WORDS = 16
_TUNING_SAMPLES = 3


class CopyCeiling:
    """For one device. The ways to copy are ranked once for each power of two in size."""

    def __init__(self, device: LiveDevice, ranking: Ranking | None = None) -> None:
        self._device, self._ranked = device, {} if ranking is None else ranking

    def copy(self, moved_bytes: int, cache: Cache, traffic: Traffic = "copy") -> Timer:
        """A started timer. A copy reads half of `moved_bytes`, and writes the other half."""
        tensors = 2 if traffic == "copy" else 1
        words = max(round(moved_bytes / 4 / tensors / _LINE_WORDS), 1) * _LINE_WORDS
        size_class = words.bit_length(), cache, traffic
        # A runtime's own copy can change its mechanism at any size, and lose a third of its speed,
        # so the second fastest is timed again too.
        candidates = self._ranked.get(size_class) or self._ways(traffic)
        ranked = sorted(candidates, key=lambda copy: self._time_us(copy, words, cache, traffic))
        self._ranked.setdefault(size_class, ranked[:2])
        return self._timer(ranked[0], words, cache, traffic)

    @functools.cached_property
    def empty(self) -> Timer:
        device = self._device
        launch = device.empty_launch if isinstance(device, Accelerator) else lambda: None
        timer = timer_for(Rotation(Kernel(lambda _: launch), {}, {}, device, "hot"), device)
        timer.start_timing(None)
        return timer

    def _time_us(self, copy: Copy, words: int, cache: Cache, traffic: Traffic) -> float:
        timer = self._timer(copy, words, cache, traffic)
        return statistics.median(timer.sample() for _ in range(_TUNING_SAMPLES))

    def _timer(self, copy: Copy, words: int, cache: Cache, traffic: Traffic) -> Timer:
        x, y = (Operand((words,) if traffic != no else (), "float32") for no in ("write", "read"))
        kernel = Kernel(lambda own: functools.partial(copy, own["x"], own["y"]), buffers=("y",))
        rotation = Rotation(kernel, {"x": x}, {"y": y}, self._device, cache)
        # Not zeros, which memory systems move more cheaply.
        counter = torch.arange(words, dtype=torch.float32, device=self._device.torch_device)
        counter = counter[-1] if traffic == "write" else counter
        rotation.load({"x": counter.sqrt_()})
        rotation.launch(0)
        timer = (
            NativeCopyTimer(rotation, self._device, copy)
            if isinstance(copy, NativeCopy)
            else timer_for(rotation, self._device)
        )
        timer.start_timing(None)
        return timer

    def _ways(self, traffic: Traffic) -> list[Copy]:
        if traffic == "copy":
            return self._candidates
        if traffic == "write":
            return [lambda x, y: y.fill_(1.5), lambda x, y: y.zero_()]
        return [lambda x, y: torch.sum(x, 0, out=y), *self._triton_reads]

    @functools.cached_property
    def _triton_reads(self) -> list[Copy]:
        with suppress(Exception):
            if self._device.torch_device.type == "cuda":
                from xbench.measure.ceilings.triton_copy import read

                return _compiled(read, self._device.torch_device)
        return []

    @functools.cached_property
    def _candidates(self) -> list[Copy]:
        candidates: list[Copy] = [lambda x, y: y.copy_(x), lambda x, y: torch.neg(x, out=y)]
        # The others need a compiler, which a machine may lack.
        with suppress(Exception):
            if isinstance(self._device, Cpu):
                candidates += native_copies(self._device.threads)
            elif self._device.torch_device.type == "cuda":
                from xbench.measure.ceilings.triton_copy import copy

                candidates += _compiled(copy, self._device.torch_device)
        return candidates


def _compiled(kernel: Callable[..., None], device: torch.device) -> list[Copy]:
    copies: list[Copy] = [
        functools.partial(kernel, block=block, warps=warps, policy=policy)
        for block, warps, policy in ((1024, 8, ""), (4096, 8, ""), (2048, 8, "evict_first"))
    ]
    for candidate in copies:
        candidate(*torch.zeros(2, 4096, device=device))
    return copies


# Less than this is not worth handing to another thread.
_MIN_BYTES_PER_THREAD = 16 << 10


@dataclass(frozen=True)
class NativeCopy:
    """A CPU's copy, looped over in C: a call from Python costs more than a small copy does."""

    entry: Callable[..., None]
    threads: int
    streams: bool

    def __call__(self, x: Tensor, y: Tensor) -> None:
        self.batch([x], [y])(0, 1)

    def batch(self, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> Callable[[int, int], None]:
        """Returns a function that takes the index of the first buffer and a launch count."""
        to, source = ((ctypes.c_void_p * len(ts))(*(t.data_ptr() for t in ts)) for ts in (ys, xs))
        threads = max(min(self.threads, xs[0].nbytes // _MIN_BYTES_PER_THREAD), 1)
        how = ctypes.c_size_t(xs[0].nbytes), threads, self.streams
        return lambda first, launches: self.entry(to, source, len(xs), first, launches, *how)


class NativeCopyTimer(ClockTimer):
    def __init__(self, rotation: Rotation, device: LiveDevice, copy: NativeCopy) -> None:
        super().__init__(rotation, device)
        self._copy_batch = copy.batch(rotation.copies_of("x"), rotation.copies_of("y"))

    def _launch_all(self, order: list[int]) -> None:
        self._copy_batch(order[0], len(order))


def native_copies(threads: int) -> list[NativeCopy]:
    library = compile_source(sources_root() / "native" / "ceiling" / "copy.cpp", {})
    entry = ctypes.CDLL(str(library)).xbench_copy_batch
    return [NativeCopy(entry, threads, streams) for streams in (False, True)]
