"""A row that says what pyasc's launcher adds to its time."""

from xbench.measure import advice
from xbench.measure.kernel_session import KernelSession
from xbench.measure.session import Method

HOST_TIME = (
    "Its time includes the host's: on every call pyasc registers the binary, waits for the device "
    "and unregisters it. Use --profile under msprof for the kernel's own time."
)


class HostTimedSession(KernelSession):
    def method(self) -> Method:
        method = super().method()
        # The usual advice is to remove the wait, which is not ours to remove.
        method.warnings = [HOST_TIME, *(it for it in method.warnings if it != advice.EVENTS)]
        return method
