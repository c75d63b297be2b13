"""One of our own demos, built from native/ when it is missing or stale."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from xbench.backends import abi
from xbench.backends.context import Context
from xbench.backends.demo_backend import DemoBackend
from xbench.schema.errors import Unavailable

if TYPE_CHECKING:
    from xbench.processes import Program


class NativeDemo(DemoBackend):
    target: str
    ops: tuple[str, ...] | None = tuple(abi.OPS)

    def require(self, context: Context) -> None:
        from xbench.toolchain.targets import require

        if self._prebuilt() is None:
            require(self.target, run_mode=context.settings.run_mode)

    def program(self, context: Context) -> Program:
        from xbench.processes import Program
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
