"""One timer for every backend on a device: docs/method.md. `native/common` has the same rules."""

from xbench.measure.devices.accelerator import Accelerator
from xbench.measure.devices.base import LiveDevice
from xbench.measure.timing.backward import BackwardEventTimer
from xbench.measure.timing.clock import ClockTimer
from xbench.measure.timing.events import EventTimer
from xbench.measure.timing.rotation import Rotation
from xbench.measure.timing.timer import Timer


def timer_for(rotation: Rotation, device: LiveDevice) -> Timer:
    if isinstance(device, Accelerator):
        kind = BackwardEventTimer if rotation.kernel.bind_runs_forward else EventTimer
        return kind(rotation, device)
    return ClockTimer(rotation, device)
