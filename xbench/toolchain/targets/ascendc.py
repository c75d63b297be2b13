"""Ascend NPUs, through the CANN toolkit."""

import os
from pathlib import Path

from xbench.schema.errors import Unavailable, UsageError
from xbench.toolchain.programs import host_compiler
from xbench.toolchain.target import Target

_DEFAULT_ARCH = "Ascend910B4"
_ELSEWHERE = "or name an Ascend machine with --hosts."


class AscendC(Target):
    folders = ("ascendc",)
    arch_pattern = r"Ascend[0-9]{3}[0-9A-Za-z_-]*"
    variables = ("ASCEND_HOME_PATH",)

    def compiler(self) -> list[str]:
        home = os.environ.get("ASCEND_HOME_PATH")
        if not home or not Path(home).is_dir():
            raise Unavailable(f"No CANN toolkit: set ASCEND_HOME_PATH, {_ELSEWHERE}")
        # CANN's CMake package finds the kernels' compiler by itself.
        return host_compiler()

    def require_device(self, run_mode: str) -> None:
        if run_mode == "npu" and not any(Path("/dev").glob("davinci[0-9]*")):
            raise Unavailable(f"No Ascend NPU: use --run-mode sim, {_ELSEWHERE}")

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        if len(archs) > 1:
            raise UsageError(f"--arch takes one Ascend chip, not {', '.join(archs)}.")
        return {"SOC_VERSION": archs[0] if archs else _DEFAULT_ARCH, "CMAKE_ASC_RUN_MODE": run_mode}


TARGET = AscendC()
