"""An Ascend NPU, through torch_npu. This has not run on one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch

from xbench.measure.devices.accelerator import Accelerator, physical_index


class Npu(Accelerator):
    def __init__(self, host: str, index: int) -> None:
        import torch_npu

        self.api = torch_npu.npu
        properties = self.api.get_device_properties(index)
        place = f"npu:{physical_index(index, 'ASCEND_RT_VISIBLE_DEVICES')}"
        tensors = torch.device("npu", index)
        super().__init__(host, place, properties.name, "ascend", tensors, properties.L2_cache_size)
        self.record.software["torch_npu"] = str(torch_npu.__version__)

    def new_graph(self) -> Any:
        return self.api.NPUGraph()

    def event(self) -> Any:
        flush = self.stream

        class Event(self.api.Event):  # type: ignore[misc, name-defined]
            def query(self) -> bool:
                # torch_npu submits work from its own thread, and reports an event still queued
                # there as not reached. The gate would then seem to work while the device is idle.
                flush()
                return bool(super().query())

        return Event(enable_timing=True)

    def stream(self) -> int:
        """Reading the handle also waits until torch_npu's thread has submitted all its work."""
        return int(self.api.current_stream(self.torch_device).npu_stream)

    def spin(self, duration_us: float) -> None:
        # There is no spin kernel. Evicting is harmless, as the cache is prepared afterwards.
        for _ in range(math.ceil(duration_us / self._evict_us)):
            self.evict()

    def empty_launch(self) -> None:
        self._scalar.zero_()

    @contextmanager
    def profiling(self, name: str) -> Iterator[None]:
        handle = self.api.mstx.range_start(name, self.api.current_stream(self.torch_device))
        try:
            yield
        finally:
            self.api.mstx.range_end(handle)
            self.synchronize()

    @cached_property
    def _scalar(self) -> torch.Tensor:
        return torch.zeros(1, device=self.torch_device)

    @cached_property
    def _evict_us(self) -> float:
        return self._duration_us(self.evict)
