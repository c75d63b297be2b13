"""The demo's host code, against Huawei's real ACL headers, and its build."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cann import ROOT, succeed
from tests.support.command import xbench
from tests.support.demo import run_demo
from xbench.toolchain.programs import build_tool

SOURCES = ROOT / "native/ascendc"
BUILD = ("build", "native", "--target", "ascendc")


def test_the_calls_of_a_timed_run(toolkit, tmp_path):
    """As built for a device, which the simulator's build never reaches."""
    flags = ["-DXBENCH_ASCEND_SIMULATED=false", '-DXBENCH_ASCEND_CHIP=""']
    program = toolkit.program(
        tmp_path / "timer",
        Path(__file__).with_name("timer_calls.cpp"),
        SOURCES / "device.cpp",
        SOURCES / "timing_kernels.asc",
        ROOT / "native/common/device.cpp",
        flags=[*flags, '-DXBENCH_ASCEND_COMPILER=""'],
    )
    assert {k: int(v) for k, v in map(str.split, succeed(program).splitlines())} == {
        "emulated": 0,
        "cache_mib": 96,
        "reached_early": 0,
        "gate_us": 250,
        "reached_late": 1,
        "too_large": 1,
        "copied_by_capture": 0,
        "copied_by_replay": 1,
        "eviction_reads_to_the_end": 1,
    }


def test_every_tiling_fits_the_unified_buffer(toolkit, tmp_path):
    source = Path(__file__).with_name("fullest_tiles.asc")
    program = toolkit.program(tmp_path / "tiles", source, SOURCES / "tiling.cpp")
    assert int(succeed(program)) > 3000


def test_a_simulated_demo_says_so_and_gives_no_time(model_demo):
    status, about = run_demo(model_demo, "--describe")
    assert (status, about["vendor"], about["emulated"]) == (0, "ascend", True)
    assert about["ops"] == ["rmsnorm", "layernorm", "softmax"]
    assert (about["build"]["architecture"], about["build"]["run_mode"]) == ("Ascend910B4", "sim")
    status, answer = run_demo(model_demo)
    assert (status, answer["samples_us"], answer["method"]) == (0, [], "emulated")
    assert "wall_us" not in answer


def test_canns_package_does_not_leave_the_build_unoptimised(toolkit, tmp_path):
    variables = {**os.environ, "ASCEND_HOME_PATH": str(toolkit.home)}
    flags = ["-DXBENCH_TARGETS=ascendc", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-GNinja"]
    flags.append(f"-DCMAKE_MAKE_PROGRAM={build_tool('ninja')}")
    succeed(build_tool("cmake"), "-S", ROOT, "-B", tmp_path, *flags, env=variables)
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    optimised = {Path(each["file"]).name: "-O3" in each["command"].split() for each in commands}
    assert optimised["kernels.asc"] and optimised["tiling.cpp"] and all(optimised.values())


def test_the_chips_simulator_comes_before_the_architectures(model_demo):
    dynamic = succeed("readelf", "--dynamic", model_demo)
    assert re.findall(r"simulator/(\w+)/lib", dynamic)[:2] == ["Ascend910B4", "dav_2201"]


def test_profile_marks_a_range(model_demo):
    done = subprocess.run([model_demo, "--profile"], capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == ["mstx range 1 starts: xbench rmsnorm", "mstx range 1 ends"]


@pytest.mark.parametrize("size", [2, 62, 1026, 2 * 40 * 32768 + 2])
def test_the_ceilings_copy_moves_every_byte_and_no_more(model_demo, tmp_path, size):
    data = bytes(range(251)) * (size // 2 // 251 + 1)
    (tmp_path / "x.bin").write_bytes(data[: size // 2])
    flags = ["--op", "copy", "--bytes", str(size), "--inputs", tmp_path, "--outputs", tmp_path]
    status, answer = run_demo(model_demo, *flags)
    assert status == 0, answer
    assert (tmp_path / "y.bin").read_bytes() == data[: size // 2]


@pytest.mark.parametrize(
    ("flags", "words", "unsupported"),
    [
        (["--device", "3"], "there is no NPU 3, as ACL sees 1", False),
        (["--op", "softmax_dropout"], "no softmax_dropout kernel", True),
        (["--seq", "1000000"], "use a smaller shape", True),
    ],
)
def test_what_the_demo_refuses(model_demo, flags, words, unsupported):
    status, answer = run_demo(model_demo, *flags)
    assert status != 0
    assert words in answer["error"]
    assert answer.get("unsupported", False) == unsupported


@pytest.mark.parametrize(
    ("arch", "words"),
    [("Ascend310P3", "no kernels for Ascend310P3"), ("Ascend910B1,Ascend910B4", "one Ascend chip")],
)
def test_a_bad_arch_is_bad_usage(toolkit, arch, words):
    done = toolkit.xbench(*BUILD, "--arch", arch)
    assert done.returncode == 2
    assert words in done.stderr


def test_arch_picks_the_simulator(toolkit):
    done = toolkit.xbench(*BUILD, "--arch", "Ascend910B1", "--run-mode", "sim", "--json")
    assert done.returncode == 1
    assert "no simulator of Ascend910B1" in " ".join(json.loads(done.stdout)[0]["reason"].split())


def test_a_toolkit_without_its_compiler_is_skipped(tmp_path):
    done = xbench(*BUILD, "--json", env={"ASCEND_HOME_PATH": str(tmp_path), "PATH": ""})
    (outcome,) = json.loads(done.stdout)
    assert (done.returncode, outcome["status"]) == (3, "skipped")
    assert "install the whole CANN toolkit" in outcome["reason"]
