"""Ascend NPUs, through the CANN toolkit."""

import os
import platform
import shutil
from pathlib import Path

from xbench.errors import Unavailable, UsageError
from xbench.toolchain.target import Target

CHIPS = (
    *(f"Ascend910B{model}" for model in ("1", "2", "2C", "3", "4", "4-1")),
    *(f"Ascend910_93{model}" for model in ("62", "72", "81", "82", "91", "92")),
)
"""The Atlas A2 and A3 chips, which share the one architecture that the kernels are written for."""
_DEFAULT_CHIP = "Ascend910B4"
_ELSEWHERE = "or name an Ascend machine with --hosts."


def chosen_chip(archs: list[str]) -> str:
    if len(archs) > 1:
        raise UsageError(f"--arch takes one Ascend chip, not {', '.join(archs)}.")
    if archs and archs[0] not in CHIPS:
        raise UsageError(f"there are no kernels for {archs[0]}. --arch takes {', '.join(CHIPS)}.")
    return archs[0] if archs else _DEFAULT_CHIP


class AscendC(Target):
    folders = ("ascendc",)
    arch_pattern = r"Ascend[0-9]{3}[0-9A-Za-z_-]*"
    variables = ("ASCEND_HOME_PATH", "ASCFLAGS")

    def compiler(self) -> list[str]:
        home = os.environ.get("ASCEND_HOME_PATH")
        if not home or not Path(home).is_dir():
            raise Unavailable(f"No CANN toolkit: set ASCEND_HOME_PATH, {_ELSEWHERE}")
        # Where CANN's CMake package looks. An install of the runtime alone has no compiler.
        own = Path(home, f"{platform.machine()}-linux", "ccec_compiler", "bin", "bisheng")
        if not (found := shutil.which("bisheng") or shutil.which(str(own))):
            raise Unavailable(f"No bisheng compiler in {home}: install the whole CANN toolkit.")
        return [found]

    def require_device(self, run_mode: str) -> None:
        if run_mode == "npu" and not any(Path("/dev").glob("davinci[0-9]*")):
            raise Unavailable(f"No Ascend NPU: use --run-mode sim, {_ELSEWHERE}")

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        return {"SOC_VERSION": chosen_chip(archs), "CMAKE_ASC_RUN_MODE": run_mode}


TARGET = AscendC()
