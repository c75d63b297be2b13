"""NVIDIA GPUs, through nvcc."""

import functools
import os
import re
from pathlib import Path

from xbench.errors import Unavailable
from xbench.toolchain.programs import find_program, run, under
from xbench.toolchain.target import Target

# The oldest architecture that the kernels support. Its PTX runs on every later GPU.
_DEFAULT_ARCH = "80"


@functools.cache
def _capabilities() -> frozenset[int]:
    """Compute capabilities of the GPUs, such as 90. NVML makes no context, so fork is safe."""
    try:
        import pynvml
    except ImportError:
        return frozenset()
    try:
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            pairs = map(pynvml.nvmlDeviceGetCudaComputeCapability, handles)
            return frozenset(10 * major + minor for major, minor in pairs)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return frozenset()


class Cuda(Target):
    folders = ("gpu", "cuda")
    suffixes = (".cu",)
    arch_pattern = r"(sm_?)?[0-9]{2,3}[af]?|[0-9]{1,2}\.[0-9][af]?"
    variables = (
        "CUDAFLAGS",
        "CUDAHOSTCXX",
        "NVCC_CCBIN",
        "NVCC_PREPEND_FLAGS",
        "NVCC_APPEND_FLAGS",
    )

    def compiler(self) -> list[str]:
        chosen = under(["CUDA_HOME", "CUDA_PATH"], "bin/nvcc")
        nvcc = find_program("CUDACXX", [*chosen, "nvcc", "/usr/local/cuda/bin/nvcc"])
        if nvcc is None:
            raise Unavailable("No CUDA toolkit: put nvcc on PATH, or set CUDA_HOME.")
        return nvcc

    def require_device(self, run_mode: str) -> None:
        # A container can have the device without NVML.
        if not _capabilities() and not any(Path("/dev").glob("nvidia[0-9]*")):
            raise Unavailable(
                "No NVIDIA GPU: check the driver with nvidia-smi, "
                "or name a machine that has one with --hosts."
            )
        if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
            raise Unavailable("CUDA_VISIBLE_DEVICES hides every GPU: unset it.")

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        return {
            "CMAKE_CUDA_COMPILER": ";".join(self.compiler()),
            "CMAKE_CUDA_ARCHITECTURES": ";".join(self._numbers(archs)),
        }

    def source_command(self, source: Path, archs: list[str]) -> list[str]:
        codes = [
            f"-gencode=arch=compute_{number},code=[sm_{number},compute_{number}]"
            for number in self._numbers(archs)
        ]
        flags = ["-O3", "-std=c++17", "-lineinfo", "-shared", "-Xcompiler=-fPIC"]
        return [*self.compiler(), *flags, *codes]

    def _numbers(self, archs: list[str]) -> list[str]:
        if archs:
            return sorted({re.sub(r"sm_?|\.", "", arch) for arch in archs})
        if not _capabilities():
            return [_DEFAULT_ARCH]
        listed = run([*self.compiler(), "--list-gpu-arch"], "nvcc --list-gpu-arch")
        known = [int(number) for number in re.findall(r"compute_([0-9]+)", listed)]
        # A GPU newer than the toolkit runs the newest PTX that the toolkit can make.
        nearest = {max((k for k in known if k <= gpu), default=gpu) for gpu in _capabilities()}
        return [str(number) for number in sorted(nearest)]


TARGET = Cuda()
