"""NVIDIA GPUs, through nvcc."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from xbench.errors import Unavailable
from xbench.toolchain.nvidia_gpus import listed_gpus, visible_capabilities
from xbench.toolchain.programs import find_program, run, under
from xbench.toolchain.target import Target

# The oldest architecture that our kernels support. Its PTX runs on every later GPU.
_OLDEST_ARCH = 80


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
        if not listed_gpus() and not any(Path("/dev").glob("nvidia[0-9]*")):
            raise Unavailable(
                "No NVIDIA GPU: check the driver with nvidia-smi, "
                "or name a machine that has one with --hosts."
            )
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
        if hidden or (listed_gpus() and not visible_capabilities()):
            raise Unavailable("CUDA_VISIBLE_DEVICES hides every GPU: fix or unset it.")

    def require_own_kernels(self, capability: int | None) -> None:
        _usable(_gpus(capability), _OLDEST_ARCH, "Our kernels need")

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        # --arch may also name older GPUs, for a user's source file in the same command.
        named = _numbers(archs)
        numbers = [number for number in named if int(number.rstrip("af")) >= _OLDEST_ARCH]
        if named and not numbers:
            raise Unavailable(f"Our kernels need sm_{_OLDEST_ARCH} or later: change --arch.")
        numbers = numbers or self._nearest(_usable(_gpus(None), _OLDEST_ARCH, "Our kernels need"))
        return {
            "CMAKE_CUDA_COMPILER": ";".join(self.compiler()),
            "CMAKE_CUDA_ARCHITECTURES": ";".join(numbers),
        }

    def source_command(self, source: Path, archs: list[str], capability: int | None) -> list[str]:
        codes = [
            f"-gencode=arch=compute_{number},code=[sm_{number},compute_{number}]"
            for number in _numbers(archs) or self._nearest(_gpus(capability))
        ]
        flags = ["-O3", "-std=c++17", "-lineinfo", "-shared", "-Xcompiler=-fPIC"]
        return [*self.compiler(), *flags, *codes]

    def _nearest(self, gpus: set[int]) -> list[str]:
        """The toolkit's architectures for these GPUs."""
        if not gpus:
            return [str(_OLDEST_ARCH)]
        listed = run([*self.compiler(), "--list-gpu-arch"], "nvcc --list-gpu-arch")
        known = [int(number) for number in re.findall(r"compute_([0-9]+)", listed)]
        usable = _usable(gpus, min(known, default=0), "This CUDA toolkit needs")
        # A GPU newer than the toolkit runs the newest PTX that the toolkit can make.
        nearest = {max((k for k in known if k <= gpu), default=gpu) for gpu in usable}
        return [str(number) for number in sorted(nearest)]


def _numbers(archs: Iterable[str]) -> list[str]:
    return sorted({re.sub(r"sm_?|\.", "", arch) for arch in archs})


def _gpus(capability: int | None) -> set[int]:
    return visible_capabilities() if capability is None else {capability}


def _usable(gpus: set[int], oldest: int, who_needs: str) -> set[int]:
    """Leaves out the GPUs that are too old, and raises Unavailable if all are."""
    if gpus and max(gpus) < oldest:
        raise Unavailable(
            f"{who_needs} sm_{oldest} or later, and this GPU is sm_{max(gpus)}: "
            "choose another with --device, CUDA_VISIBLE_DEVICES or --hosts."
        )
    return {gpu for gpu in gpus if gpu >= oldest}


TARGET = Cuda()
