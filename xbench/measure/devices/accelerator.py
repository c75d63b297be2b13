"""A device with a queue, events and graphs, behind a module like `torch.cuda`."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from xbench.measure.devices.base import LiveDevice
from xbench.measure.devices.dependent_launch import DependentLaunch


def physical_index(index: int, *variables: str) -> str:
    """The device's number on its host, where a variable has renumbered the visible ones."""
    for variable in variables:
        visible = os.environ.get(variable, "").split(",")
        if visible != [""] and index < len(visible):
            return visible[index].strip()
    return str(index)


class Accelerator(LiveDevice):
    api: Any
    dependent_launch: DependentLaunch | None = None
    """None where a kernel cannot start before the previous one on its stream has ended."""

    @abstractmethod
    def new_graph(self) -> Any: ...

    @abstractmethod
    def spin(self, duration_us: float) -> None:
        """Queue work that keeps the device busy for about this long."""

    @abstractmethod
    def empty_launch(self) -> None: ...

    def free_bytes(self) -> int:
        return int(self.api.mem_get_info(self.torch_device)[0])

    def select(self) -> None:
        self.api.set_device(self.torch_device)

    def synchronize(self) -> None:
        self.api.synchronize(self.torch_device)

    def release(self) -> None:
        # Each graph has its own memory pool, which only empty_cache frees.
        self.api.empty_cache()

    def event(self) -> Any:
        return self.api.Event(enable_timing=True)

    def capture(self, launches: Callable[[], None]) -> Any | None:
        """A graph of the launches, or None if they cannot be captured."""
        self.synchronize()
        graph, pool = self.new_graph(), self.api.graph_pool_handle()
        # Not `api.graph`, which collects garbage and empties the allocator's cache each time.
        with self.api.stream(self._capture_stream), warnings.catch_warnings():
            # The caller detects an empty graph itself, and gives a more useful warning.
            warnings.filterwarnings("ignore", ".*Graph is empty")
            try:
                graph.capture_begin(pool=pool)
                try:
                    launches()
                finally:
                    graph.capture_end()
            except Exception:
                self._abandon_capture(pool)
                return None
        return graph

    def _abandon_capture(self, pool: Any) -> None:
        # A stream that was part of a failed capture may not be usable again.
        del self._capture_stream
        with suppress(Exception):
            self.synchronize()

    @cached_property
    def _capture_stream(self) -> Any:
        return self.api.Stream(self.torch_device)

    def _duration_us(self, work: Callable[[], object]) -> float:
        start, stop = self.event(), self.event()
        work()
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3
