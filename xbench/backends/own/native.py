"""Our demos and their launchers, built from native/ when they are missing or out of date."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from xbench.backends.base import Context
from xbench.backends.native import abi
from xbench.backends.native.demo import DemoBackend
from xbench.backends.native.launcher import Launcher, vendor_of
from xbench.errors import Unavailable
from xbench.processes import Program
from xbench.toolchain import targets

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice


class NativeDemo(DemoBackend):
    target: str
    ops: tuple[str, ...] | None = tuple(abi.OPS)

    def require(self, context: Context) -> None:
        if self._prebuilt() is None:
            targets.require(self.target, run_mode=context.settings.run_mode)
            _require_own_kernels(self.target, context)

    @property
    def in_process_twin(self) -> str | None:
        twins = (each for each in BACKENDS if isinstance(each, NativeLauncher))
        return next((each.name for each in twins if each.target == self.target), None)

    def program(self, context: Context) -> Program:
        from xbench.toolchain.build import build

        self.require(context)
        if (demo := self._prebuilt()) is None:
            arch, run_mode = context.settings.arch, context.settings.run_mode
            with context.building() as progress:
                demo = build(self.target, arch=arch, run_mode=run_mode, progress=progress).demo
        return Program((str(demo),))

    def _prebuilt(self) -> Path | None:
        variable = f"XBENCH_{self.target.upper()}_DEMO"
        if not (chosen := os.environ.get(variable)):
            return None
        if not Path(chosen).is_file():
            raise Unavailable(f"{variable} is {chosen!r}, which is not a file: fix or unset it.")
        return Path(chosen).absolute()


class NativeLauncher(Launcher):
    def device(self, context: Context) -> LiveDevice:
        device = super().device(context)
        _require_own_kernels(self.target, context)
        return device


def _require_own_kernels(target: str, context: Context) -> None:
    # A demo also runs where PyTorch does not see its device.
    is_seen = vendor_of(target) == "nvidia" and context.devices.sees("nvidia")
    capability = context.devices.of("nvidia").capability if is_seen else None
    targets.find_target(target).require_own_kernels(capability)


BACKENDS = [
    NativeDemo(name="cpu_native", target="cpu", description="our CPU demo", verified="hardware"),
    NativeDemo(name="cuda_native", target="cuda", description="our CUDA demo", verified="hardware"),
    NativeDemo(name="hip_native", target="hip", description="our HIP demo", verified="emulated"),
    NativeDemo(
        name="ascendc",
        target="ascendc",
        description="our Ascend C demo",
        ops=("rmsnorm", "layernorm", "softmax"),
        vendors=("ascend",),
        verified="emulated",
    ),
    NativeLauncher(
        name="cpu_launcher",
        target="cpu",
        description="the CPU demo's kernels, in process",
        verified="hardware",
    ),
    NativeLauncher(
        name="cuda_launcher",
        target="cuda",
        description="the CUDA demo's kernels, in process",
        verified="hardware",
    ),
    NativeLauncher(
        name="hip_launcher",
        target="hip",
        description="the HIP demo's kernels, in process",
        verified="emulated",
    ),
]
