"""Each GPU kernel's local memory, which a profiler's trace lacks, from its compiler."""

import gc
import importlib.util
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from xbench.toolchain.cache import cache_dir

_WORD_BYTES = 4


def local_bytes() -> dict[str, int]:
    """By the name that the profiler gives: Triton's kernels, and those that xbench has built."""
    found = {}
    if (compiler := sys.modules.get("triton.compiler")) is not None:
        for each in gc.get_objects():
            if type(each) is compiler.CompiledKernel and getattr(each, "n_spills", None):
                found[each.name] = each.n_spills * _WORD_BYTES
    mapped = {Path(each.path) for each in psutil.Process().memory_maps()}
    for library in mapped:
        if library.is_relative_to(cache_dir() / "builds"):
            found |= of_library(library)
    return found


def of_library(library: Path) -> dict[str, int]:
    """Empty without cuobjdump, which the CUDA toolkit has, and so has Triton."""
    triton = getattr(importlib.util.find_spec("triton"), "origin", None) or ""
    program = shutil.which("cuobjdump") or Path(triton).parent / "backends/nvidia/bin/cuobjdump"
    with suppress(OSError, subprocess.SubprocessError):
        command = [program, "--dump-resource-usage", library]
        text = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
        usage = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", text)
        return {torch._C._demangle(name): int(stack) + int(local) for name, stack, local in usage}
    return {}
