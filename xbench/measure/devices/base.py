"""A device that this process has opened."""

import platform
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property

import psutil
import torch

from xbench.dtypes import FP8, FP8_FNUZ
from xbench.schema.report import Device

ROTATION_CACHES = 4
"""A cold rotation, and an eviction, go through this many times the last-level cache."""


@dataclass
class Conditions:
    """A device's sensor readings and warnings during a case's rounds."""

    sensors: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class LiveDevice(ABC):
    capability: int | None = None
    """An NVIDIA GPU's compute capability, such as 90."""
    fp8 = FP8
    """The variant of e4m3 that it computes with."""

    def __init__(
        self, host: str, place: str, name: str, vendor: str, tensors: torch.device, cache_bytes: int
    ) -> None:
        self.id = f"{host}/{place}"
        self.torch_device = tensors
        """Where this device's inputs are made and its outputs are checked."""
        self.cache_bytes = cache_bytes
        software = {"python": platform.python_version(), "torch": str(torch.__version__)}
        self.record = Device(
            name=name, vendor=vendor, host=host, software=software, cache_bytes=cache_bytes or None
        )

    @abstractmethod
    def free_bytes(self) -> int: ...

    def select(self) -> None:  # noqa: B027
        """Make it the device that launches go to."""

    def synchronize(self) -> None:
        return None

    def stream(self) -> int:
        """The handle of PyTorch's current stream."""
        return 0

    def release(self) -> None:  # noqa: B027
        """Free the memory of a finished case."""

    def profiling(self, name: str) -> AbstractContextManager[object]:
        """Between the vendor's profiler start and stop, inside a range of this name."""
        return nullcontext()

    @contextmanager
    def watch(self) -> Iterator[Conditions]:
        """Filled in when the block ends."""
        yield Conditions()

    def evict(self) -> None:
        """Evicts by reading: after writing, the next sample would pay for the write-backs."""
        self._eviction_buffer.sum()

    @cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        return torch.ones(
            ROTATION_CACHES * self.cache_bytes // 4, dtype=torch.float32, device=self.torch_device
        )


class DemoDevice(LiveDevice):
    """A device that a demo can use and PyTorch cannot. Its tensors stay on the host."""

    def __init__(self, host: str, place: str, name: str, vendor: str) -> None:
        super().__init__(host, place, name, vendor, torch.device("cpu"), cache_bytes=0)
        if vendor == "amd" and re.search(r"gfx94|MI3[0-2]\d", name):
            self.fp8 = FP8_FNUZ

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available
