"""`check` and `xbench.compare` save, resume and use hosts as `compare` does."""

import shlex

import pytest

import xbench
from tests.support.command import refusal, strict_json
from tests.support.command import xbench as run_xbench

KERNELS = """
import os, pathlib, signal, time, psutil

def no_maximum(x):
    with open("widths", "a") as log:
        print(x.shape[-1], file=log)
    if x.shape[-1] == 9 and not pathlib.Path("interrupted").exists():
        pathlib.Path("interrupted").touch()
        command = next(p for p in psutil.Process().parents() if "check" in p.cmdline())
        command.send_signal(signal.SIGINT)
        time.sleep(60)
    return x.exp() / x.exp().sum(-1, keepdim=True)
"""
CHECK = ("check", "softmax", "--dtype", "fp32", "--backends", "k.py:no_maximum", "--device", "cpu")


def test_an_interrupted_check_resumes(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    command = (*CHECK, "--shape", "4x8,4x9", "--output", "r.json", "--resume")
    assert run_xbench(*command, cwd=tmp_path).returncode == 130
    (tmp_path / "widths").unlink()
    assert run_xbench(*command, cwd=tmp_path).returncode == 1
    assert "8" not in (tmp_path / "widths").read_text().split()
    rows = strict_json((tmp_path / "r.json").read_text())["results"]
    assert [(row["case"]["shape"], row["status"]) for row in rows] == [
        ([4, 8], "wrong"),
        ([4, 9], "wrong"),
    ]
    assert "--inputs" in rows[0]["repeat"]["command"]
    assert "`xbench check` made it" in refusal("compare", *command[1:], cwd=tmp_path)


def test_a_failure_on_a_host_is_saved_here_and_repeats_there(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    (tmp_path / "there").mkdir()
    (tmp_path / "xbench.toml").write_text('[hosts.far]\ndestination = "local"\nfolder = "there"')
    done = run_xbench(*CHECK, "--shape", "4x8", "--hosts", "far", cwd=tmp_path)
    assert done.returncode == 1 and "k.py:no_maximum on far: wrong" in done.stdout
    assert [path.name for path in (tmp_path / "there").iterdir()] == ["widths"]
    command = shlex.split(done.stdout.splitlines()[-1])
    assert command[-2:] == ["--hosts", "far"] and "--inputs" in command
    assert run_xbench(*command[1:], cwd=tmp_path).returncode == 1


def test_python_saves_resumes_and_takes_hosts(tmp_path):
    options = {"shape": (2, 8), "iters": 1, "device": "cpu", "output": tmp_path / "r.json"}
    first = xbench.compare("softmax", ["torch"], hosts=["local"], **options)
    assert [(row["host"], row["status"]) for row in first.rows()] == [("local", "ok")]
    assert xbench.load(tmp_path / "r.json").rows() == first.rows()
    again = xbench.compare("softmax", ["torch"], hosts="local", resume=True, **options)
    assert again.rows() == first.rows()

    xbench.compare("softmax", {"mine": lambda x: x.softmax(-1)}, **options)
    assert xbench.load(tmp_path / "r.json").results[0].backend == "mine"
    with pytest.raises(ValueError, match="need code that is in a file"):
        xbench.compare("softmax", {"mine": lambda x: x}, resume=True, **options)
