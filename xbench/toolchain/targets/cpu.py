"""The host's own processor."""

import platform
import re
from pathlib import Path

from xbench.toolchain.programs import host_compiler
from xbench.toolchain.target import Target


class Cpu(Target):
    folders = ("cpu",)
    suffixes = (".cpp", ".cc", ".cxx", ".c")

    def compiler(self) -> list[str]:
        return host_compiler()

    def require_device(self, run_mode: str) -> None:
        """There always is one."""

    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        # One build holds every instruction set, and picks among them when it runs.
        return {}

    def source_command(self, source: Path, archs: list[str], capability: int | None) -> list[str]:
        language = ["-x", "c"] if source.suffix == ".c" else ["-std=c++17"]
        x86 = platform.machine().lower() in ("x86_64", "amd64")
        flags = ["-O3", "-march=native" if x86 else "-mcpu=native", "-shared", "-fPIC", "-pthread"]
        # Only on request, as clang is often installed without an OpenMP runtime.
        if re.search(rb"pragma\s+omp|<omp\.h>", source.read_bytes()):
            flags.append("-fopenmp")
        return [*self.compiler(), *flags, *language]


TARGET = Cpu()
