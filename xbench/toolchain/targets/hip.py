"""AMD GPUs, through ROCm's clang."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from xbench.schema.errors import Unavailable
from xbench.toolchain.programs import find_program
from xbench.toolchain.target import Target

_DEFAULT_ARCH = "gfx942"
_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def _archs_present() -> list[str]:
    """From the kernel driver, which writes gfx90a as 90010 and gives a CPU's node 0."""
    archs = set()
    for properties in _NODES.glob("*/properties"):
        with suppress(OSError):
            found = re.search(r"^gfx_target_version ([0-9]+)", properties.read_text(), re.MULTILINE)
            if found and (version := int(found[1])):
                archs.add(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return sorted(archs)


def _rocm_root() -> Path:
    if chosen := os.environ.get("ROCM_PATH"):
        return Path(chosen)
    hipcc = shutil.which("hipcc")
    return Path(hipcc).resolve().parents[1] if hipcc else Path("/opt/rocm")


class Hip(Target):
    folders = ("gpu", "hip")
    suffixes = (".hip",)
    arch_pattern = r"gfx[0-9a-f]{3,4}(:(xnack|sramecc)[+-])*"
    variables = ("HIPFLAGS", "HIP_PLATFORM", "ROCM_PATH")

    def compiler(self) -> list[str]:
        # CMake's HIP language takes clang itself, and refuses the hipcc wrapper.
        folders = ["llvm/bin", "lib/llvm/bin"]
        clang = find_program("HIPCXX", [_rocm_root() / folder / "clang++" for folder in folders])
        if clang is None:
            raise Unavailable(
                "No ROCm toolkit: set ROCM_PATH, or name an AMD machine with --hosts."
            )
        return clang

    def require_device(self, run_mode: str) -> None:
        if not _archs_present():
            raise Unavailable(
                "No AMD GPU: check the driver with rocminfo, or name an AMD machine with --hosts."
            )

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        return {
            "CMAKE_HIP_COMPILER": ";".join(self.compiler()),
            "CMAKE_HIP_ARCHITECTURES": ";".join(self._archs(archs)),
        }

    def source_command(self, source: Path, archs: list[str]) -> list[str]:
        offloads = [f"--offload-arch={arch}" for arch in self._archs(archs)]
        flags = ["-O3", "-std=c++17", "-shared", "-fPIC", f"--rocm-path={_rocm_root()}"]
        return [*self.compiler(), *flags, *offloads, "--hip-link", "-x", "hip"]

    def _archs(self, archs: list[str]) -> list[str]:
        return archs or _archs_present() or [_DEFAULT_ARCH]


TARGET = Hip()
