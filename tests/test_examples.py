"""Each example runs. The plugin's is in backends/test_plugins.py."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import QUICK, ROOT, by_backend, compare, xbench
from tests.support.needs import needs
from xbench.toolchain.source import compile_source

EXAMPLES = ROOT / "examples"
SMALL = ("--shape", "2x64x256", "--dtype", "float32", "--threads", 1, *QUICK)


def statuses(report):
    return [(row["status"], row["reason"]) for row in report["results"]]


def test_functions_in_a_path_with_a_space_and_a_comma(tmp_path):
    (folder := tmp_path / "a, b").mkdir()
    file = shutil.copy(EXAMPLES / "kernels.py", folder)
    backends = ",".join(f"{file}:{name}" for name in ("my_norm", "into_buffer", "fused_add"))
    assert statuses(compare("rmsnorm", *SMALL, "--backends", backends)) == [("ok", None)] * 3


def test_a_source_file_is_tuned_and_its_errors_are_shown():
    flags = ("--backends", EXAMPLES / "rmsnorm.cpp", "--set", "LANES=1,16,oops")
    done = xbench("compare", "rmsnorm", *SMALL, *flags)
    text = "".join(done.stdout.split())
    assert done.returncode == 1 and "error:" in text
    assert re.search(r"Winnerfor.*rmsnorm\.cpp:(LANES=(1|16),|nonecanberanked)", text)


def test_an_interpreted_triton_kernel_is_checked_and_not_timed():
    flags = ("--backends", f"{EXAMPLES}/triton_rmsnorm.py:rmsnorm", "--set", "BLOCK=64,256")
    env = {"TRITON_INTERPRET": "1"}
    report = compare("rmsnorm", "--shape", "3x100", "--device", "cpu", *flags, *QUICK, env=env)
    assert [(row["status"], row["timing"]) for row in report["results"]] == [("ok", None)] * 2


def test_the_cuda_example_compiles():
    needs(shutil.which("nvcc"), "nvcc")
    assert compile_source(EXAMPLES / "rmsnorm.cu", {"BLOCK": "128"}, arch="sm_90").is_file()


@pytest.mark.gpu
def test_the_gpu_examples():
    backends = f"{EXAMPLES}/rmsnorm.cu,{EXAMPLES}/triton_rmsnorm.py:rmsnorm"
    report = compare("rmsnorm", "--backends", backends, "--set", "BLOCK=256,1024")
    assert statuses(report) == [("ok", None)] * 4


def test_the_c_demo_meets_the_contract(tmp_path):
    subprocess.run(["cc", "-O2", EXAMPLES / "demo.c", "-o", tmp_path / "demo", "-lm"], check=True)
    (row,) = compare("rmsnorm", *SMALL, "--backends", "./demo", cwd=tmp_path)["results"]
    assert row["status"] == "ok" and any("not interleaved" in text for text in row["warnings"])
    done = xbench(
        "check", "rmsnorm", "--shape", "13x1001,0x8", "--backends", "./demo", cwd=tmp_path
    )
    assert done.returncode == 0 and "violates" not in done.stdout, done.stdout


def test_programs_that_know_nothing_of_xbench(tmp_path):
    needs(Path("/usr/include/benchmark/benchmark.h").exists(), "libbenchmark-dev")
    folder = shutil.copytree(EXAMPLES / "programs", tmp_path / "programs")
    for line in (folder / "xbench.toml").read_text().splitlines():
        if line.startswith(("#   cc ", "#   c++ ")):
            subprocess.run(line[1:].split(), cwd=folder, check=True)
    rows = by_backend(compare("rmsnorm", *SMALL, "--backends", "vendor,google", cwd=folder))
    found = [(row["status"], row["timing"]["method"]) for row in rows.values()]
    assert found == [("unchecked", "wall"), ("unchecked", "gbench")]


def test_a_new_op(tmp_path):
    op = EXAMPLES / "swiglu.py"
    report = compare(op, *SMALL, "--beta", "1.702", "--backends", f"torch,{op}:my_swiglu")
    assert statuses(report) == [("ok", None)] * 2
    assert report["results"][0]["bytes"] == 3 * 4 * 2 * 64 * 256
    done = xbench("check", op, "--shape", "13x33", "--backends", f"{op}:my_swiglu", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_a_callable_in_a_real_ipython_kernel(tmp_path, monkeypatch):
    from jupyter_client.manager import start_new_kernel

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel(cwd=ROOT)
    shown = []
    try:
        cell = (EXAMPLES / "notebook.py").read_text().replace("print(", "(")
        reply = client.execute_interactive(cell, output_hook=shown.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    (table,) = (
        m["content"]["data"]["text/plain"] for m in shown if m["msg_type"] == "execute_result"
    )
    assert any(line.startswith("my_softmax") and line.endswith("ok") for line in table.splitlines())
