"""Our demos and their launchers, built from native/ when they are missing or out of date."""

import os
from pathlib import Path

from xbench.backends.base import Context
from xbench.backends.native import abi
from xbench.backends.native.demo import DemoBackend
from xbench.backends.native.launcher import Launcher
from xbench.errors import Unavailable
from xbench.processes import Program
from xbench.toolchain import targets


class NativeDemo(DemoBackend):
    target: str
    ops: tuple[str, ...] | None = tuple(abi.OPS)

    def require(self, context: Context) -> None:
        if self._prebuilt() is None:
            targets.require(self.target, run_mode=context.settings.run_mode)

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
    Launcher(
        name="cpu_launcher",
        target="cpu",
        description="the CPU demo's kernels, in process",
        verified="hardware",
    ),
    Launcher(
        name="cuda_launcher",
        target="cuda",
        description="the CUDA demo's kernels, in process",
        verified="hardware",
    ),
    Launcher(
        name="hip_launcher",
        target="hip",
        description="the HIP demo's kernels, in process",
        verified="emulated",
    ),
]
