"""The HIP demo, compiled and linked for real AMD targets, and what its code objects hold."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.command import ROOT, strict_json, xbench
from tests.support.needs import needs
from xbench.measure.devices.gpu import amd_cache_bytes
from xbench.toolchain.source import compile_source

WAVEFRONTS = {"gfx90a": 64, "gfx942": 64, "gfx1100": 32}
ROCM = Path(os.environ.get("ROCM_PATH") or ROOT / ".tools" / "rocm")
BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"


def tool(name, *args):
    command = [ROCM / "llvm" / "bin" / name, *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def demo():
    needs((ROCM / "llvm" / "bin" / "clang++").exists(), "ROCm")
    flags = ["--target", "hip", "--arch", ",".join(WAVEFRONTS), "--json"]
    env = {"ROCM_PATH": str(ROCM), "HIP_PLATFORM": "amd", "XBENCH_WERROR": "1"}
    done = xbench("build", "native", *flags, env=env, timeout=880)
    assert done.returncode == 0, done.stdout + done.stderr
    return Path(strict_json(done.stdout)[0]["demo"])


@pytest.fixture(scope="module", params=WAVEFRONTS)
def arch(request):
    return request.param


@pytest.fixture(scope="module")
def code_objects(demo, arch, tmp_path_factory):
    """One for each of the launcher's translation units that has kernels."""
    folder = tmp_path_factory.mktemp(arch)
    library = demo.with_name("libxbench_hip.so")
    tool("llvm-objcopy", "-O", "binary", "--only-section=.hip_fatbin", library, folder / "all")
    objects = []
    for index, bundle in enumerate((folder / "all").read_bytes().split(BUNDLE)[1:]):
        (folder / "bundle").write_bytes(BUNDLE + bundle)
        objects.append(folder / f"{index}.o")
        target = f"--targets=hipv4-amdgcn-amd-amdhsa--{arch}"
        files = [f"--input={folder / 'bundle'}", f"--output={objects[-1]}"]
        tool("clang-offload-bundler", "--unbundle", "--type=o", target, *files)
    return objects


def test_it_is_optimised_and_says_how_it_was_built(demo):
    described = strict_json(subprocess.check_output([demo, "--describe"], text=True))
    assert described["vendor"] == "amd"
    forward = ["rmsnorm", "layernorm", "softmax", "softmax_dropout"]
    assert described["ops"] == [*forward, "rmsnorm_backward", "layernorm_backward"]
    assert "-O3" in described["build"]["flags"].split()
    assert set(described["build"]["architecture"].split()) == set(WAVEFRONTS)
    assert described["device"] or described["reason"].startswith("No AMD GPU")


def test_the_launcher_exports_only_its_interface(demo):
    symbols = tool("llvm-nm", "-D", "--defined-only", "-j", demo.with_name("libxbench_hip.so"))
    assert symbols.split() == ["xbench_features", "xbench_launch"]


def test_no_kernel_uses_scratch_memory(code_objects, arch):
    notes = "".join(tool("llvm-readelf", "--notes", path) for path in code_objects)
    scratch = re.findall(r"\.name: +(\S+)\n +\.private_segment_fixed_size: (\d+)", notes)
    assert len(scratch) > 200
    assert [name for name, size in scratch if size != "0"] == []
    assert set(re.findall(r"\.wavefront_size: (\d+)", notes)) == {str(WAVEFRONTS[arch])}


def test_kernels_move_16_bytes_at_a_time(code_objects):
    code = "".join(tool("llvm-objdump", "-d", "--demangle", path) for path in code_objects)
    kernels = dict(re.findall(r"^[0-9a-f]+ <(void .*)>:\n((?:.+\n)+)", code, re.MULTILINE))
    # These load one or two columns per lane, load a short row as scalars, or touch no tensor.
    narrow = re.compile(r"(Columns|Backward)<[^,]+, [12],|Access\)0|MergePartials")
    wide = {name: body for name, body in kernels.items() if not narrow.search(name)}
    assert len(wide) > 200
    # A serving form shifts an unaligned float32 x into place from 8-byte loads, as it does weights.
    shifted = re.compile(r"Norm<float, [^<]*(Streamed<[^>]*|<float, [^,]*Access\)2[^>]*)>, true, ")
    for name, body in wide.items():
        load = "dwordx2|b64" if shifted.search(name) else "dwordx4|b128"
        assert re.search(rf"global_load_({load})", body), name
        # Quantised norms write int8, ReduceColumns only its partial results, and SumPartials
        # single elements.
        if not re.search(r"Norm<.*, true>\s*>\(|ReduceColumns|SumPartials", name):
            assert re.search(r"global_store_(dwordx4|b128)", body), name


def test_the_demo_and_the_harness_agree_on_cache_sizes():
    header = (ROOT / "native" / "hip" / "device_info.h").read_text()
    table = re.findall(r'\{"(gfx\w+)", ([0-9 +]+)\}', header)
    assert len(table) >= 6
    for family, mib in table:
        assert amd_cache_bytes(family, 0) == sum(map(int, mib.split("+"))) << 20


def test_a_users_single_source_file_compiles(tmp_path, monkeypatch):
    needs((ROCM / "llvm" / "bin" / "clang++").exists(), "ROCm")
    monkeypatch.setenv("ROCM_PATH", str(ROCM))
    monkeypatch.setenv("HIP_PLATFORM", "amd")
    library = compile_source(ROOT / "examples" / "rmsnorm.hip", {"BLOCK": "128"}, arch="gfx942")
    assert "xbench_launch" in tool("llvm-nm", "-D", "--defined-only", library)
    assert b"amdgcn-amd-amdhsa--gfx942" in library.read_bytes()
