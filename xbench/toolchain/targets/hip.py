"""AMD GPUs, through ROCm's clang; or with HIP_PLATFORM=nvidia, the same sources through nvcc."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from xbench.errors import Unavailable
from xbench.toolchain.programs import find_program, under
from xbench.toolchain.target import Target
from xbench.toolchain.targets.cuda import TARGET as CUDA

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


def _on_nvidia() -> bool:
    return os.environ.get("HIP_PLATFORM") == "nvidia"


def _headers() -> Path:
    for folder in (*under(["HIP_PATH"], "include"), _rocm_root() / "include"):
        if (folder / "hip" / "hip_runtime.h").is_file():
            return folder.absolute()
    raise Unavailable("No HIP headers: set HIP_PATH to the folder that holds include/hip.")


def _flags() -> list[str]:
    """ROCm's own clang finds all this by itself, but a distribution's does not."""
    root = _rocm_root().absolute()
    flags = []
    if root != Path("/usr") and (root / "include" / "hip").is_dir():
        flags += [f"--rocm-path={root}", "-isystem", f"{root}/include", f"-L{root}/lib"]
        flags += [f"-Wl,-rpath,{root}/lib", "-Wno-unused-command-line-argument"]
    return flags + _user_flags()


def _user_flags() -> list[str]:
    try:
        return shlex.split(os.environ.get("HIPFLAGS", ""))
    except ValueError as error:
        raise Unavailable(f"HIPFLAGS cannot be read ({error}): fix or unset it.") from None


class Hip(Target):
    # On NVIDIA's platform it uses sources from native/cuda.
    folders = ("gpu", "hip", "cuda")
    suffixes = (".hip",)
    arch_pattern = r"gfx[0-9a-f]{3,4}(:(xnack|sramecc)[+-])*"
    variables = ("HIPFLAGS", "HIP_PLATFORM", "HIP_PATH", "ROCM_PATH", *CUDA.variables)

    def compiler(self) -> list[str]:
        if _on_nvidia():
            _headers()
            return CUDA.compiler()
        # CMake's HIP language takes clang itself, and refuses the hipcc wrapper.
        folders = ["llvm/bin", "lib/llvm/bin"]
        clang = find_program("HIPCXX", [_rocm_root() / folder / "clang++" for folder in folders])
        if clang is None:
            raise Unavailable(
                "No ROCm toolkit: set ROCM_PATH, or name an AMD machine with --hosts."
            )
        return clang

    def require_device(self, run_mode: str) -> None:
        if _on_nvidia():
            CUDA.require_device(run_mode)
        elif not _archs_present():
            raise Unavailable(
                "No AMD GPU: check the driver with rocminfo, or name an AMD machine with --hosts."
            )

    def require_own_kernels(self, capability: int | None) -> None:
        if _on_nvidia():
            CUDA.require_own_kernels(capability)

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        if _on_nvidia():
            platform = {"XBENCH_HIP_PLATFORM": "nvidia", "XBENCH_HIP_INCLUDE": str(_headers())}
            return {**CUDA.cmake_definitions([], run_mode), **platform}
        return {
            "CMAKE_HIP_COMPILER": ";".join(self.compiler()),
            "CMAKE_HIP_ARCHITECTURES": ";".join(self._archs(archs)),
            "CMAKE_HIP_FLAGS": shlex.join(_flags()),
        }

    def source_command(self, source: Path, archs: list[str], capability: int | None) -> list[str]:
        if _on_nvidia():
            platform = ["-D__HIP_PLATFORM_NVIDIA__", "-isystem", str(_headers()), *_user_flags()]
            return [*CUDA.source_command(source, [], capability), *platform, "-x", "cu"]
        offloads = [f"--offload-arch={arch}" for arch in self._archs(archs)]
        flags = ["-O3", "-std=c++17", "-shared", "-fPIC", *_flags()]
        return [*self.compiler(), *flags, *offloads, "--hip-link", "-x", "hip"]

    def _archs(self, archs: list[str]) -> list[str]:
        return archs or _archs_present() or [_DEFAULT_ARCH]


TARGET = Hip()
