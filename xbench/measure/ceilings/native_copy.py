"""A CPU's copy, looped over in C: a call from Python costs more than a small copy does."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from xbench.measure.devices.base import LiveDevice
from xbench.measure.timing.clock import ClockTimer
from xbench.measure.timing.rotation import Rotation
from xbench.toolchain.source import compile_source
from xbench.toolchain.target import sources_root

# Less than this is not worth handing to another thread.
_BYTES_A_THREAD = 16 << 10


@dataclass(frozen=True)
class NativeCopy:
    entry: Callable[..., None]
    threads: int
    streams: bool

    def __call__(self, x: Tensor, y: Tensor) -> None:
        self.batch([x], [y])(0, 1)

    def batch(self, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> Callable[[int, int], None]:
        """A function of the first copy and the number of launches."""
        to, source = ((ctypes.c_void_p * len(ts))(*(t.data_ptr() for t in ts)) for ts in (ys, xs))
        threads = max(min(self.threads, xs[0].nbytes // _BYTES_A_THREAD), 1)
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
