"""The fixture `xbenchmark`, in real runs of pytest; and `check`, `ok` and `assert_ok`."""

import shlex
import subprocess
import sys

import pytest
import torch

import xbench
from tests.support import command

TESTS = """
import os, time, pytest, torch, xbench

QUICK = dict(shape=(4, 64), device="cpu", threads=1, warmup=0, iters=1, cache="hot")

def helper(x, weight, eps):
    with open("seen", "a") as file:
        print(os.getppid(), os.environ["PYTEST_XDIST_WORKER"], time.time(), file=file)
    return torch.rms_norm(x, [64], weight, eps)

def no_weight(x, weight, eps):
    return torch.rms_norm(x, [64], None, eps)

@pytest.mark.parametrize("factor", [1, 2, 1.0])
def test_closure(xbenchmark, factor):
    xbenchmark.compare("rmsnorm", [lambda x, weight, eps: helper(x, weight, eps) * factor], **QUICK)

def test_wrong(xbenchmark):
    xbenchmark.compare("rmsnorm", ["torch", no_weight], **QUICK)

def test_variable(xbenchmark, monkeypatch):
    monkeypatch.setenv("MINE", "1")
    xbenchmark.compare("rmsnorm", [no_weight], **QUICK)

def test_crash(xbenchmark):
    xbenchmark.compare("rmsnorm", [lambda x, weight: os.abort()], **QUICK)

def test_hang(xbenchmark):
    xbenchmark.compare("rmsnorm", [lambda x, weight: time.sleep(600)], timeout=2, **QUICK)

def test_never_runs(xbenchmark):
    xbenchmark.compare("rmsnorm", ["torch", lambda a, b: a], **QUICK)

def test_own_op(xbenchmark):
    op = xbench.op(lambda x: x.exp(), lambda n=8: [torch.rand(n)], name="exp")
    assert xbenchmark.compare(op, [lambda x: x.expm1() + 1], iters=1, device="cpu").ok
"""
IN_A_PROJECT = """
import os, torch
from pkg.api import through_operator

QUICK = dict(shape=(4, 64), device="cpu", threads=1, warmup=0, iters=1, cache="hot")

@torch.library.custom_op("here::norm", mutates_args=())
def operator(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return torch.rms_norm(x, [64], weight, eps)

def test_right(xbenchmark, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    def local(x, weight, eps):
        return torch.ops.pkg.norm(x, weight, eps)
    compiled = torch.compile(through_operator, backend="eager")
    kernels = [through_operator, operator, torch.ops.pkg.norm, local, compiled]
    xbenchmark.compare("rmsnorm", kernels, **QUICK)
"""
ONE_KERNEL = """
import importlib, os, pathlib, psutil, pytest, torch

def norm(x, weight, eps):
    pathlib.Path("pid").write_text(str(os.getpid()))
    factor = importlib.import_module("hel" + "per").FACTOR + (len(x) == 13)
    return torch.rms_norm(x, [64], weight, eps) * factor

def other(x, weight, eps):
    return norm(x, weight, eps)

def compiles(x, weight, eps):
    return torch.compile(torch.clone, backend="eager")(norm(x, weight, eps))

def test_all(xbenchmark):
    def pid(kernel, rows, **more):
        quick = dict(device="cpu", threads=1, warmup=0, iters=1, cache="hot")
        xbenchmark.compare("rmsnorm", [kernel], (rows, 64), **quick, **more)
        return int(pathlib.Path("pid").read_text())

    first = pid(norm, 1)
    assert pid(other, 2) != first == pid(norm, 3, dtype="float32") != pid(norm, 3, precision="tf32")
    with pytest.raises(AssertionError, match=r"(?s)wrong.*earlier"):
        pid(norm, 13)
    assert (second := pid(norm, 4)) != first
    psutil.Process(second).kill()
    assert pid(norm, 4) != second
    assert pid(compiles, 1) != pid(compiles, 2)
    assert pid("test_mine.py:norm", 1) != pid("test_mine.py:norm", 2)
    pathlib.Path("again.py").write_text("import test_mine\\ndef norm(x, weight, eps):\\n"
        "    return test_mine.norm(x, weight, eps)")
    again = importlib.import_module("again")
    assert pid(again.norm, 1) == pid(again.norm, 2) != pid(importlib.reload(again).norm, 2)
    pathlib.Path("helper.py").write_text("FACTOR = 2")
    with pytest.raises(AssertionError, match="wrong"):
        pid(norm, 4)
    pathlib.Path("helper.py").write_text("FACTOR = 1")
    assert sum(map(psutil.pid_exists, [pid(norm, 1, seed=seed) for seed in range(8)])) <= 5
"""
PACKAGE = """
import torch
library = torch.library.Library("pkg", "DEF")
library.define("norm(Tensor x, Tensor weight, float eps) -> Tensor")
library.impl("norm", lambda x, w, eps: torch.rms_norm(x, [64], w, eps), "CompositeImplicitAutograd")
"""
QUICK = {"shape": (4, 64), "device": "cpu", "threads": 1}


def run_pytest(*args, cwd):
    words = [sys.executable, "-m", "pytest", "-q", "-rA", "-p", "no:cacheprovider", *map(str, args)]
    variables = {k: v for k, v in command.environment().items() if not k.startswith("PYTEST_")}
    return subprocess.run(
        words, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600
    )


def test_each_failure_is_its_own_tests_and_all_write_one_report(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    done = run_pytest("-n", 2, "--xbench-output", "run.json", cwd=tmp_path)
    lines = [
        line.split() for line in done.stdout.splitlines() if line.startswith(("PASSED", "FAILED"))
    ]
    assert {words[1].partition("::test_")[2] for words in lines if words[0] == "PASSED"} == {
        "closure[1]",
        "closure[1.0]",
        "own_op",
    }, done.stdout
    assert len(lines) == 9
    for text in (
        "SIGABRT",
        "did not finish in 2 s",
        "ran on no case",
        "pytest 'test_mine.py::test_closure[2]'",
        "pytest test_mine.py::test_variable",
    ):
        assert text in done.stdout
    repeat = next(line for line in done.stdout.splitlines() if "xbench compare" in line)
    words = shlex.split(repeat.partition("xbench ")[2])
    assert command.xbench(*words, "--iters", 1, cwd=tmp_path).returncode == 1
    report = xbench.load(tmp_path / "run.json")
    assert (len(report.runs), len(report.results), report.ok) == (9, 11, False)
    assert "test_mine.py::test_wrong" in {run.settings["test"] for run in report.runs.values()}


def test_the_worker_imports_as_pytest_does_and_takes_operators(tmp_path):
    (tmp_path / "src/pkg").mkdir(parents=True)
    (tmp_path / "src/pkg/__init__.py").write_text(PACKAGE)
    (tmp_path / "src/pkg/api.py").write_text(
        "import torch\ndef through_operator(x, weight, eps):\n"
        "    return torch.ops.pkg.norm(x, weight, eps)"
    )
    (tmp_path / "test_mine.py").write_text(IN_A_PROJECT)
    done = run_pytest("-o", "pythonpath=src", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_a_kernel_keeps_its_process_until_it_fails_or_changes(tmp_path):
    (tmp_path / "helper.py").write_text("FACTOR = 1")
    (tmp_path / "test_mine.py").write_text(ONE_KERNEL)
    done = run_pytest(cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_the_example_shares_its_workers(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import psutil, pytest\n@pytest.fixture(autouse=True)\ndef reapers():\n"
        "    yield\n    print('reapers', sorted(c.pid for c in psutil.Process().children()))"
    )
    (tmp_path / "test_norm.py").write_text((command.ROOT / "examples/test_norm.py").read_text())
    done = run_pytest(cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    first, second, third = (line for line in done.stdout.splitlines() if line.startswith("reapers"))
    assert first == second and third.count(",") == 1


def positive_only(x):
    return x.clamp_min(-1e4).float().softmax(-1).to(x.dtype)


def test_check_in_python_and_its_message(tmp_path):
    report = xbench.check(
        "softmax", ["torch", positive_only], dtype="fp16", save_inputs=tmp_path, **QUICK
    )
    assert [row.status for row in report.results] == ["ok", "wrong"] and not report.ok
    with pytest.raises(
        AssertionError,
        match=r"(?s)positive_only: wrong on .*xbench check softmax .*py:positive_only",
    ):
        report.assert_ok()
    with pytest.raises(AssertionError, match="check times nothing"):
        report.assert_ok("5%")
    row = report.rows()[0]
    assert (row["num_tokens"], row["hidden"], row["elements"]) == (4, 64, 256)
    assert 0 < row["error_share"] <= 1


def test_assert_ok_gates_on_speed_and_takes_a_suite(tmp_path):
    def slow(x):
        return [torch.softmax(x, -1) for _ in range(50)][-1]

    (suite := tmp_path / "own.toml").write_text('[[sweeps]]\nop = "softmax"\nshapes = "4x64"')
    report = xbench.compare(
        suite=suite, backends=["torch", slow], device="cpu", threads=1, iters=12
    )
    assert report.ok
    report.assert_ok("100000%")
    for limit in ("50%", 0.5, 50):
        with pytest.raises(AssertionError, match="50% is allowed"):
            report.assert_ok(fail_slower=limit)
