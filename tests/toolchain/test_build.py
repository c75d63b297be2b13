"""The real CMakeLists.txt and compiler, around sources that take no time to compile."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner

from xbench.cli.build import command
from xbench.errors import Failed, Unavailable, UsageError
from xbench.toolchain.build import build
from xbench.toolchain.programs import run
from xbench.toolchain.target import sources_root
from xbench.toolchain.targets import archs_for, find_target, require, target_names

KERNEL = "#include <xbench.h>\nint xbench_launch(const xbench_args*) { %s }\n"


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "the sources"
    files = {
        "common/CMakeLists.txt": "add_library(xbench_common INTERFACE)",
        "cpu/CMakeLists.txt": "xbench_add_target(cpu KERNELS kernel.cpp DEVICE main.cpp)",
        "cpu/main.cpp": "#include <xbench.h>\nint main() { return xbench_launch(nullptr); }",
        "cpu/kernel.cpp": KERNEL % "return 1;",
        "cuda/kernel.cu": "",
    }
    for name, text in files.items():
        (root / "native" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "native" / name).write_text(text)
    for name in ["CMakeLists.txt", "native/include/xbench.h", "native/common/exports.map"]:
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copy(sources_root() / name, root / name)
    monkeypatch.setattr("xbench.toolchain.build.sources_root", lambda: root)
    return root


def set_kernel(root, body):
    (root / "native/cpu/kernel.cpp").write_text(KERNEL % body)


def returned(built):
    return subprocess.run([built.demo]).returncode


def test_a_damaged_demo_is_rebuilt(root):
    build("cpu").demo.write_bytes(b"")
    assert returned(build("cpu")) == 1


def test_the_cache_follows_the_sources_that_the_target_uses(root, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    first = build("cpu")
    assert returned(first) == 1

    (root / "native/cuda/kernel.cu").write_text("another vendor's change")
    moved = root.rename(root.with_name("moved"))
    monkeypatch.setattr("xbench.toolchain.build.sources_root", lambda: moved)
    assert build("cpu", arch="sm_90", progress=pytest.fail) == first

    set_kernel(moved, "return 2;")
    second = build("cpu")
    assert returned(second) == 2
    second.library.unlink()
    assert build("cpu").library.is_file()


def test_two_builds_at_once_compile_once(root):
    messages = []
    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(lambda _: build("cpu", progress=messages.append), range(2))
    assert one == two and returned(one) == 1
    assert sum("which is then cached" in message for message in messages) == 1


def test_an_interrupted_build_leaves_nothing(root, cache):
    def interrupt(message):
        if "step 1" in message:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build("cpu", progress=interrupt)
    assert not list(cache.rglob("xbench_cpu_demo"))
    assert returned(build("cpu")) == 1
    assert not list(cache.rglob("*partial*"))


def test_a_source_saved_during_a_build_is_not_cached_under_the_old_key(root):
    assert returned(build("cpu", progress=lambda _: set_kernel(root, "return 2;"))) == 2
    set_kernel(root, "return 1;")
    assert returned(build("cpu")) == 1


def test_warnings_are_errors_on_request(root, monkeypatch):
    set_kernel(root, "int forgotten; return 0;")
    monkeypatch.delenv("XBENCH_WERROR", raising=False)
    assert returned(build("cpu")) == 0
    monkeypatch.setenv("XBENCH_WERROR", "1")
    with pytest.raises(Failed, match=r"kernel\.cpp:2:.*error.*forgotten"):
        build("cpu")


def test_an_unwritable_cache_names_the_fix(root, cache):
    cache.write_text("a file")
    with pytest.raises(Failed, match="Set XBENCH_CACHE_DIR"):
        build("cpu")


def native(*flags):
    result = CliRunner().invoke(command, ["native", *flags], catch_exceptions=False)
    return result.exit_code, result.stdout


def test_the_command_reports_the_result_of_each_target(root, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    status, text = native("--target", "cpu,ascendc", "--json")
    cpu, ascendc = json.loads(text)
    assert (status, cpu["status"], cpu["demo"]) == (0, "built", str(build("cpu").demo))
    assert (ascendc["status"], ascendc["demo"]) == ("skipped", None)

    status, text = native("--target", "ascendc")
    assert status == 3
    assert "ascendc: skipped. No CANN toolkit: set ASCEND_HOME_PATH" in text

    set_kernel(root, "return misspelt;")
    status, text = native("--target", "cpu")
    assert status == 1
    assert "cpu: failed" in text and "misspelt" in text and "-std=" not in text


def test_bad_names_are_refused_before_any_build(root, cache):
    with pytest.raises(UsageError, match="Did you mean 'cuda'"):
        native("--target", "cpu,cdua")
    with pytest.raises(UsageError, match="unknown architecture 'hopper'"):
        native("--arch", "hopper")
    assert not cache.exists()


def test_each_target_takes_its_own_architectures():
    arch = "sm_90a, gfx90a:xnack-;80,Ascend910B4"
    assert {name: archs_for(find_target(name), arch) for name in target_names()} == {
        "cpu": [],
        "ascendc": ["Ascend910B4"],
        "cuda": ["80", "sm_90a"],
        "hip": ["gfx90a:xnack-"],
    }


def test_require_names_what_is_missing(monkeypatch, cache):
    require("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(Unavailable, match=r"No CUDA toolkit|No NVIDIA GPU|hides every GPU"):
        require("cuda")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(Unavailable, match="CXX is 'no-such-compiler'"):
        require("cpu")
    assert not cache.exists()


def test_an_interrupted_command_leaves_no_orphan_running(tmp_path):
    # `set -m` gives the orphan a process group of its own, as ninja does for each compiler.
    script = "set -m; (sleep 600 & echo $!); sleep 600"
    orphans = []

    def interrupt(line):
        orphans.append(psutil.Process(int(line)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(["bash", "-c", script], "it", folder=tmp_path, consume=interrupt)
    with suppress(psutil.NoSuchProcess):
        assert orphans[0].status() == psutil.STATUS_ZOMBIE
