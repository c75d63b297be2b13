"""Timing a backward pass that autograd runs. Before each batch, every launch gets its forward."""

import itertools
from collections.abc import Callable
from typing import Any

from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.timing.events import EventTimer
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Accepts

# Each attempt to queue a batch gets a gate this much longer than the last.
_GATE_GROWTH = 4


class BackwardEventTimer(EventTimer):
    """A graph of the backward passes has one of their forwards, as in make_graphed_callables.

    Autograd launches a backward on the stream of its forward, so only such a one can be captured.
    Replaying the forwards then writes what they save where the backward passes read it.
    """

    def __init__(self, rotation: Rotation, device: Accelerator) -> None:
        super().__init__(rotation, device)
        self._forward_graphs: list[Any] = []

    def replay(self) -> None:
        self._replay_forwards()
        super().replay()

    def _replay_forwards(self) -> None:
        for graph in self._forward_graphs:
            graph.replay()

    def _resize(self, launches: int) -> None:
        super()._resize(launches)
        self.rotation.upcoming = self.used

    def _prepare_cache(self) -> None:
        self.rotation.restore_if_in_place()
        self._replay_forwards()
        if self.rotation.cache == "cold":
            self._device.evict()

    def _gated(self, prepare: Callable[[], None], body: Callable[[], None]) -> tuple[float, bool]:
        """Forwards that fill the queue, or that wait for the device, use up the first gate."""
        attempts = itertools.count()

        def prepare_and_gate() -> None:
            prepare()
            self._device.spin(self._gate_us * _GATE_GROWTH ** next(attempts))

        return super()._gated(prepare if self._forward_graphs else prepare_and_gate, body)

    def _capture(self, accepts: Accepts | None) -> bool:
        captured = super()._capture(accepts)
        if captured:
            self.rotation.upcoming = ()
        else:
            self._forward_graphs.clear()
        return captured

    def _capture_calls(self, separate: bool) -> tuple[Any, bool]:
        self.rotation.drop_forwards()
        forwards = self._device.capture(lambda: self.rotation.run_forwards(self.used))
        if forwards is None:
            return None, False
        self._forward_graphs.append(forwards)
        return super()._capture_calls(separate)
