"""A crash, a hang or Ctrl-C, through the real command."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.support.command import COMMAND, QUICK, compare, environment, strict_json

KERNELS = """
import ctypes, os, pathlib, subprocess, sys, time, torch

def correct(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)

def crashes_on_two_rows(x, weight, eps):
    return ctypes.string_at(0) if len(x) == 2 else correct(x, weight, eps)

def hangs_on_three_rows(x, weight, eps):
    if len(x) == 3:
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        pathlib.Path("hanging").touch()
        ctypes.PyDLL(None).sleep(600)
    return correct(x, weight, eps)

def raises(x, weight):
    raise ValueError("no good")

def exits(x, weight):
    sys.exit(0)

def prints(x, weight, eps):
    os.write(1, b'{"event": "crashed", "reason": "\\xff"}\\n')
    return correct(x, weight, eps)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    (tmp_path / "tmp").mkdir()
    return tmp_path


def left_running(folder):
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]


def test_a_crash_or_a_hang_costs_one_row(folder):
    (folder / "aborts.py").write_text("import os\nos.abort()\n")
    names = ["crashes_on_two_rows", "hangs_on_three_rows", "raises", "exits", "prints"]
    backends = ",".join(["torch", "aborts.py:f", *(f"{name}=k.py:{name}" for name in names)])
    flags = ["--backends", backends, "--shape", "2x64,3x64,4x64", "--timeout", "4", *QUICK]
    report = compare("rmsnorm", *flags, "--device", "cpu", status=1, cwd=folder)

    statuses, reasons = {}, {}
    for row in report["results"]:
        statuses.setdefault(row["backend"], []).append(row["status"])
        reasons[row["backend"]] = row["reason"] or reasons.get(row["backend"])
    assert statuses == {
        "torch": ["ok"] * 3,
        "aborts.py:f": ["failed"] * 3,
        "crashes_on_two_rows": ["failed", "ok", "ok"],
        "hangs_on_three_rows": ["ok", "timeout", "ok"],
        "raises": ["failed"] * 3,
        "exits": ["failed"] * 3,
        "prints": ["ok"] * 3,
    }
    assert "SIGSEGV" in reasons["crashes_on_two_rows"]
    assert "SIGABRT" in reasons["aborts.py:f"]
    assert "--timeout" in reasons["hangs_on_three_rows"]
    assert reasons["raises"] == "ValueError (k.py, line 18): no good"
    assert next(iter(report["runs"].values()))["complete"]
    assert left_running(folder) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_keeps_the_finished_rows_and_leaves_nothing_behind(folder, stop):
    flags = ["--backends", "cpu_native,k.py:hangs_on_three_rows", "--shape", "2x64,3x64", *QUICK]
    process = subprocess.Popen(
        [*COMMAND, "compare", "rmsnorm", *flags, "--device", "cpu", "--json"],
        cwd=folder,
        env=environment(TMPDIR=str(folder / "tmp")),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    while not (folder / "hanging").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    # Its tensor files are the only ones of this very size.
    shared = [
        path.parents[2]
        for path in Path("/dev/shm").glob("xbench-*/*/inputs/x.bin")
        if _holds(path, 384)
    ]
    assert shared
    os.killpg(process.pid, stop)
    output, errors = process.communicate(timeout=60)

    if stop == signal.SIGINT:
        assert (process.returncode, "Traceback" in errors) == (130, False)
        report = strict_json(output)
        assert [(r["case"]["shape"], r["status"]) for r in report["results"]] == [
            ([2, 64], "ok")
        ] * 2
        assert not next(iter(report["runs"].values()))["complete"]
    else:
        psutil.wait_procs(left_running(folder), timeout=20)
    assert left_running(folder) == []
    assert list((folder / "tmp").iterdir()) == []
    assert not any(path.exists() for path in shared)


def _holds(path, size):
    try:
        return path.stat().st_size == size
    except OSError:
        return False


def test_a_pytorch_that_fails_to_import_is_explained(tmp_path):
    (tmp_path / "torch.py").write_text("raise RuntimeError('Failed to load extension: torch_npu')")
    report = compare("rmsnorm", "--backends", "torch", status=3, env={"PYTHONPATH": str(tmp_path)})
    (row,) = report["results"]
    assert row["status"] == "unavailable"
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD=0" in row["reason"]
