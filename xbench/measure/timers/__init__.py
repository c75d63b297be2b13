"""One timer for every backend on a device: docs/method.md. `native/common` has the same rules."""

from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.base import LiveDevice
from xbench.measure.rotation import Rotation
from xbench.measure.timers.base import Timer
from xbench.measure.timers.clock import ClockTimer
from xbench.measure.timers.events import EventTimer


def timer_for(rotation: Rotation, device: LiveDevice) -> Timer:
    if isinstance(device, Accelerator):
        return EventTimer(rotation, device)
    return ClockTimer(rotation, device)
