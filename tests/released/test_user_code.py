"""Programs, hosts, plugins, ops and scripts that were written for f1cddf5 still run."""

import os
import subprocess
import sys

import pytest

from tests.support.command import ROOT, compare, environment

PROGRAMS = "contract,with_files,text,bare,google,nvidia,silent"
PLUGINS = "by_class,by_instance,released-plugin.torch"
FOR_GATE = "torch,torch_eager,launcher.c,gate.py:as_tuple,gate.py:as_dict"


@pytest.fixture(scope="module")
def rows(folder):
    """By op and backend. All share one run, because each run takes seconds to import PyTorch."""
    report = compare(
        *("--suite", "extensions.toml", "--hosts", "launched"),
        *("--backends", f"{FOR_GATE},{PLUGINS},needs_library,{PROGRAMS}"),
        *("--device", "cpu", "--threads", 1, "--warmup", 0, "--iters", 2, "--cache", "hot"),
        cwd=folder,
        env={"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder / "site")])},
    )
    assert {device["host"] for device in report["devices"].values()} == {"launched"}
    return {(row["case"]["op"], row["backend"]): row for row in report["results"]}


def not_ok(rows, op, backends):
    chosen = [rows[op, name] for name in backends.split(",")]
    return [(row["backend"], row["reason"]) for row in chosen if row["status"] != "ok"]


def test_an_op_in_a_file(rows):
    assert not_ok(rows, "gate", FOR_GATE) == []
    row = rows["gate", "torch"]
    assert row["case"]["params"] == {"factor": 1.5, "negate": True, "mode": "absolute"}
    assert row["bytes"] == 12345 and row["check"]["outputs"].keys() == {"y", "doubled"}


def test_a_plugin(rows):
    assert not_ok(rows, "unit_rows", f"torch,torch_eager,{PLUGINS}") == []
    assert rows["gate", "by_class"]["status"] == "unsupported"
    missing = rows["unit_rows", "needs_library"]
    assert missing["status"] == "unavailable" and "released-missing-package" in missing["reason"]


def test_programs_that_give_outputs_are_checked(rows):
    assert not_ok(rows, "rmsnorm", "contract,with_files") == []


@pytest.mark.parametrize(
    ("name", "method", "printed_us"),
    [
        ("text", "regex", 250),
        ("bare", "regex", 1.5),
        ("google", "gbench", 7),
        ("nvidia", "nvbench", 9),
        ("silent", "wall", None),
    ],
)
def test_a_reader(rows, name, method, printed_us):
    row = rows["rmsnorm", name]
    assert row["status"] == "unchecked", row["reason"]
    assert row["timing"]["method"] == method
    assert printed_us is None or row["timing"]["median_us"] == pytest.approx(printed_us)


def test_placeholders(rows, folder):
    expected = "rmsnorm float32 2x4x64 2 4 64 hidden 8 64 8 512 1e-06 0 none 3 2 hot 0 1 0 {text}\n"
    assert (folder / "arguments_rmsnorm.txt").read_text() == expected


def test_a_host_runs_its_setup_inside_its_launcher(rows, folder):
    assert (folder / "setup_ran.txt").read_text() == "yes\n"


def test_a_python_script(folder):
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr
