"""A crash, a hang or Ctrl-C, through the real command."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import QUICK, compare
from tests.support.live_run import ended, started, wait_for_ends, wait_for_rows, wait_until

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
    # No other test has this width, so it tells our tensor files from those of tests beside us.
    width = 1237
    flags = ["--backends", "cpu_native,k.py:hangs_on_three_rows", "--device", "cpu", *QUICK]
    flags += ["--shape", f"2x{width},3x{width}", "--output", "run.json"]
    variables = {"TMPDIR": str(folder / "tmp")}
    with started("rmsnorm", *flags, cwd=folder, env=variables, start_new_session=True) as run:
        wait_until(lambda: (folder / "hanging").exists() or run.poll() is not None, "the hang")
        assert run.poll() is None, run.communicate()
        wait_for_rows(folder / "run.json", 2)
        shared = [each for each in Path("/dev/shm").glob("xbench-*") if _holds(each, 3 * width * 2)]
        assert shared
        os.killpg(run.pid, stop)
        if stop == signal.SIGINT:
            report = ended(run, status=130)
            rows = [(row["case"]["shape"], row["status"]) for row in report["results"]]
            assert rows == [([2, width], "ok")] * 2
            assert not next(iter(report["runs"].values()))["complete"]
        else:
            run.communicate(timeout=60)
            wait_for_ends(left_running(folder))
    assert left_running(folder) == []
    assert list((folder / "tmp").iterdir()) == []
    assert not any(path.exists() for path in shared)


def _holds(scratch, size):
    # Another test's folder can go at any moment.
    with suppress(OSError):
        return any(path.stat().st_size == size for path in scratch.glob("*/inputs/x.bin"))
    return False
