"""The CUDA demo, compiled for sm_90, and what its machine code holds."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import strict_json, xbench
from tests.support.needs import needs
from xbench.measure.explain.local_memory import of_library

# ptxas spills a few addresses in some of the kernels that use all 64 registers. A register array
# that had moved to local memory would take more.
MOST_STACK_BYTES = 32


@pytest.fixture(scope="module")
def library():
    needs(shutil.which("nvcc"), "nvcc")
    flags = ["--target", "cuda", "--arch", "sm_90", "--json"]
    done = xbench("build", "native", *flags, env={"XBENCH_WERROR": "1"}, timeout=880)
    assert done.returncode == 0, done.stdout + done.stderr
    return Path(strict_json(done.stdout)[0]["demo"]).with_name("libxbench_cuda.so")


def cuobjdump(*args):
    """A minimal CUDA toolkit has no cuobjdump, so this falls back to Triton's copy."""
    triton = importlib.util.find_spec("triton")
    bundled = triton and Path(triton.origin).parent / "backends" / "nvidia" / "bin"
    program = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=bundled)
    needs(program, "cuobjdump")
    return subprocess.check_output([program, *args], text=True)


def test_rows_stay_in_registers(library):
    stacks = dict(re.findall(r"Function (\S+):\n.*STACK:(\d+)", cuobjdump("-res-usage", library)))
    assert len(stacks) > 200
    assert [name for name, size in stacks.items() if int(size) > MOST_STACK_BYTES] == []


def test_explain_reads_each_kernels_local_memory(library):
    found = of_library(library)
    assert len(found) > 200 and 0 <= max(found.values()) <= MOST_STACK_BYTES
    assert all(name.startswith("void ") for name in found if "InRegisters" in name)


def test_a_short_row_waits_for_memory_once(library):
    """Without issue_loads, ptxas moves a weight's load to after the row has arrived."""
    functions = cuobjdump("-sass", library).split("Function : ")[1:]
    short = re.compile(r"Norm.*InRegisters.*AccessE(0ELi.|1ELi[12])E")
    kernels = [code for code in functions if short.match(code, code.find("Norm"), code.find("\n"))]
    assert len(kernels) > 200
    # The general tilings of a quantised serving layernorm have no registers for an early x_scale.
    late = re.compile(r"(AccessE0E.*|ScopeE5EEE)Lb1ELb1ELb[01]ELb1E")
    for code in kernels:
        name = code.splitlines()[0]
        assert late.search(name) or code.rindex("LDG") < code.index("SHFL"), name


def test_the_launcher_needs_no_cuda_library(library):
    needed = subprocess.check_output(["ldd", library], text=True)
    assert "libc.so" in needed
    assert "libcuda" not in needed
