"""Opening each device once, by the name that PyTorch gives it."""

import torch

from xbench.errors import Unavailable
from xbench.measure.devices.base import DemoDevice, LiveDevice
from xbench.measure.devices.cpu import Cpu
from xbench.measure.devices.gpu import Gpu
from xbench.measure.devices.npu import Npu

KIND_OF_VENDOR = {"nvidia": "cuda", "amd": "cuda", "ascend": "npu", "cpu": "cpu"}
_NEEDS = {
    "nvidia": "an NVIDIA GPU and a CUDA build of PyTorch",
    "amd": "an AMD GPU and a ROCm build of PyTorch",
    "ascend": "an Ascend NPU, CANN and torch_npu",
    "cpu": "the CPU",
}


def _count(kind: str) -> int:
    if kind == "cuda":
        return torch.cuda.device_count() if torch.cuda.is_available() else 0
    if kind == "npu":
        try:
            import torch_npu

            return int(torch_npu.npu.device_count())
        except Exception:
            return 0
    return 1


class DevicePool:
    def __init__(self, host: str, wanted: str | None, threads: int) -> None:
        self._host, self._threads = host, threads
        self._wanted_kind, _, index = (wanted or "").partition(":")
        self._wanted_index = int(index or 0)
        self._open: dict[str, LiveDevice] = {}

    def index(self, vendor: str) -> int:
        """Which of this vendor's devices to use."""
        return self._wanted_index if KIND_OF_VENDOR.get(vendor) == self._wanted_kind else 0

    def sees(self, vendor: str) -> bool:
        built_for = ("amd" if torch.version.hip else "nvidia", "ascend", "cpu")
        return vendor in built_for and _count(KIND_OF_VENDOR[vendor]) > 0

    def of(self, *vendors: str) -> LiveDevice:
        """The device of the first of these vendors that PyTorch sees."""
        for vendor in vendors:
            if self.sees(vendor):
                return self._opened(KIND_OF_VENDOR[vendor], self.index(vendor))
        needs = ", or ".join(_NEEDS[vendor] for vendor in vendors)
        raise Unavailable(f"It needs {needs}, and PyTorch {torch.__version__} sees none here.")

    def chosen(self, *vendors: str) -> LiveDevice:
        """As `of`, for a backend that runs on several kinds of device: `--device` picks."""
        if not self._wanted_kind:
            return self.of(*vendors)
        matching = [vendor for vendor in vendors if KIND_OF_VENDOR[vendor] == self._wanted_kind]
        if not matching:
            raise Unavailable(f"It does not run on {self._wanted_kind}: change --device.")
        return self.of(*matching)

    def of_demo(self, vendor: str, name: str, *, emulated: bool = False) -> LiveDevice:
        """The device that a program says it runs on, whether or not PyTorch sees it."""
        if self.sees(vendor) and not emulated:
            return self.of(vendor)
        index = "emulated" if emulated else self.index(vendor)
        place = f"{KIND_OF_VENDOR.get(vendor, vendor)}:{index}"
        if place not in self._open:
            self._open[place] = DemoDevice(self._host, place, name, vendor)
        return self._open[place]

    def _opened(self, kind: str, index: int) -> LiveDevice:
        if index >= _count(kind):
            raise Unavailable(
                f"There is no {kind}:{index}, as PyTorch sees {_count(kind)}: change --device."
            )
        if kind not in self._open:
            if kind == "cpu":
                self._open[kind] = Cpu(self._host, self._threads)
            else:
                self._open[kind] = (Gpu if kind == "cuda" else Npu)(self._host, index)
        return self._open[kind]
