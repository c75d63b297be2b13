"""`--hosts`, through the real command line and a real sshd."""

import json
import signal
import sys

import pytest
import torch
from safetensors.torch import save_file

import xbench
from tests.support.command import QUICK, ROOT, compare
from tests.support.live_run import (
    ended,
    held_scratch,
    held_worker,
    holding_backends,
    rows_of,
    started,
    statuses,
    wait_for_ends,
    wait_for_rows,
    wait_until,
)
from tests.support.sshd import Sshd

SWEEP = ("rmsnorm", "--num-tokens", 4, "--dtype", "float32", "--device", "cpu", *QUICK)


@pytest.fixture
def sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    yield server
    server.close()


def configure(folder, **tables):
    lines = []
    for name, table in tables.items():
        lines += [f"[hosts.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
    (folder / "xbench.toml").write_text("\n".join(lines))


def test_each_host_gives_its_rows_or_its_reason(sshd, tmp_path):
    (tmp_path / "old" / "xbench").mkdir(parents=True)
    (tmp_path / "old" / "xbench" / "__init__.py").write_text('__version__ = "0.0.1"')
    (tmp_path / "old.sh").write_text(f"export PYTHONPATH={tmp_path}/old")
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"')
    (tmp_path / "bare").chmod(0o755)
    (tmp_path / "small").mkdir()
    (tmp_path / "small" / "sitecustomize.py").write_text(
        "import psutil\nreal = psutil.virtual_memory\n"
        "psutil.virtual_memory = lambda: real()._replace(available=500_000)"
    )
    (tmp_path / "small.sh").write_text(
        f'printf "a banner with no line end"; cat; export PYTHONPATH={tmp_path}/small:$PYTHONPATH'
    )
    configure(
        tmp_path,
        small={"destination": "alpha", "setup": "small.sh", "launcher": ["env", "A=b c"]},
        old={"setup": "old.sh"},
        bare={"python": "./bare"},
        unset={"setup": "absent.sh"},
        unlaunched={"launcher": ["no-such-launcher"]},
    )
    reasons = {
        "closed": "Connection refused",
        "unknown-key": "Host key verification failed",
        "old": f"It has xbench 0.0.1, and this machine has {xbench.__version__}",
        "bare": "xbench is not installed there",
        "unset": "absent.sh: No such file",
        "unlaunched": "no-such-launcher could not start",
    }
    hosts = ["local", "alpha", "small", *reasons]
    backends = ["torch", "torch_eager", "torch_npu"]
    flags = ("--hidden", "64,16384", "--backends", ",".join(backends), "--hosts", ",".join(hosts))
    rows = rows_of(compare(*SWEEP, *flags, cwd=tmp_path, env=sshd.environment))

    assert list(rows) == [(w, b, host) for w in (64, 16384) for host in hosts for b in backends]
    for (width, backend, host), row in rows.items():
        if host in reasons:
            assert row["status"] == "unavailable" and reasons[host] in row["reason"]
        elif (width, host) == (16384, "small"):
            assert row["status"] == "unsupported" and "too large" in row["reason"]
        elif backend == "torch_npu":
            assert row["status"] == "unavailable"
        else:
            assert (row["status"], row["device"]) == ("ok", f"{host}/cpu")
            pairs = rows[width, "torch", host]["timing"]["samples_us"], row["timing"]["samples_us"]
            ratios = torch.tensor(pairs[0]) / torch.tensor(pairs[1])
            assert row["speedup"]["ratio"] == pytest.approx(ratios.quantile(0.5).item(), rel=0.02)
    assert len({rows[64, "torch", host]["check"]["inputs_digest"] for host in hosts[:3]}) == 1
    wait_until(lambda: not sshd.running(), "the sessions to end")


OP = """
import xbench
from xbench.ops.builtin.rmsnorm import OP

class Mine(type(OP)):
    name = "my_norm"
"""
KERNEL = """
from parts.norm import normed

def norm(x, weight, eps):
    return normed(x, eps) * weight
"""


def test_the_users_files_are_sent_with_the_plan(sshd, tmp_path):
    files = {
        "my op.py": OP,
        "it's.py": KERNEL,
        "parts/__init__.py": "",
        "parts/norm.py": "from .scale import scale\ndef normed(x, eps): return x * scale(x, eps)",
        "parts/scale.py": "def scale(x, eps): return (x.square().mean(-1, True) + eps).rsqrt()",
    }
    home, there = tmp_path / "mine", tmp_path / "there"
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    save_file({"x": torch.randn(3, 40), "weight": torch.randn(40)}, home / "in.safetensors")
    there.mkdir()
    (there / "demo").write_text("#!/bin/sh\necho time: 12.5 us")
    (there / "demo").chmod(0o755)
    # Both ends share a disk, so the host takes the originals away before its worker starts.
    (there / "setup.sh").write_text(f"rm -rf {home}/*")
    configure(home, far={"folder": str(there), "setup": "setup.sh"})
    with (home / "xbench.toml").open("a") as config:
        config.write(
            '\n[backends.theirs]\ncommand = ["./demo", "{batch}", "{seq}", "{hidden}", "{dtype}"]\n'
            "device = 'cpu'\nreads = 'regex'\npattern = 'time: (?P<time>\\S+) (?P<unit>\\w+)'\n"
        )
    flags = ("--inputs", "in.safetensors", "--backends", "it's.py:norm,theirs", "--hosts", "far")
    report = compare("my op.py", *flags, *QUICK, cwd=home, env=sshd.environment)
    rows = rows_of(report)
    assert statuses(rows) == {(40, "it's.py:norm", "far"): "ok", (40, "theirs", "far"): "unchecked"}
    assert rows[40, "theirs", "far"]["timing"]["median_us"] == 12.5
    assert not list(home.iterdir())


def test_a_source_file_is_sent_with_its_headers(sshd, tmp_path):
    for name, text in {
        "src/k.cpp": '#include "../include/outer.h"',
        "include/outer.h": '#include "inner.h"',
        "include/inner.h": (ROOT / "examples" / "rmsnorm.cpp").read_text(),
        "setup.sh": "rm -r src include",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    configure(tmp_path, far={"setup": "setup.sh"})
    flags = ("--hidden", 64, "--backends", "src/k.cpp", "--hosts", "far")
    rows = rows_of(compare(*SWEEP, *flags, cwd=tmp_path, env=sshd.environment))
    assert statuses(rows) == {(64, "src/k.cpp", "far"): "ok"}
    assert not (tmp_path / "src").exists()


def test_a_killed_worker_costs_a_row_and_a_killed_connection_none(sshd, tmp_path):
    backends = holding_backends(tmp_path, 16, 32)
    flags = ("--hidden", "8,16,32,64", *backends, "--hosts", "alpha", "--output", "run.json")
    with started(*SWEEP, *flags, cwd=tmp_path, env=sshd.environment) as run:
        held_worker(tmp_path, 16, run).kill()
        worker = held_worker(tmp_path, 32, run)
        wait_for_rows(tmp_path / "run.json", 4)
        scratch = held_scratch(tmp_path, 32)
        family = [worker, worker.parent()]
        next(each for each in worker.parents() if each.name().startswith("sshd")).kill()
        rows = rows_of(ended(run, status=1))
    expected = {(w, b, "alpha"): "ok" for w in (8, 16, 32, 64) for b in ("torch", "mine")}
    assert statuses(rows) == expected | {(16, "mine", "alpha"): "failed"}
    assert "SIGKILL" in rows[16, "mine", "alpha"]["reason"]
    wait_for_ends(family)
    assert not scratch.exists()


def test_a_host_that_drops_gives_its_reason_and_resume_fills_in(sshd, tmp_path, tmp_path_factory):
    backends = holding_backends(tmp_path, 16)
    flags = (*SWEEP, "--hidden", "8,16,32", *backends, "--output", "run.json")
    flags += ("--hosts", "alpha,closed")
    with started(*flags, cwd=tmp_path, env=sshd.environment) as run:
        held_worker(tmp_path, 16, run)
        wait_for_rows(tmp_path / "run.json", 2, "ok")
        family = sshd.running()
        sshd.cut()
        before = rows_of(ended(run, status=1))
    wait_for_ends(family)
    assert len(before) == 12
    for (width, _, host), row in before.items():
        if host == "alpha" and width > 8:
            assert row["status"] == "failed"
            assert "connection dropped" in row["reason"] and "unreachable" in row["reason"]

    again = Sshd(tmp_path_factory.mktemp("sshd"))
    try:
        (tmp_path / "hold-32").touch()
        with started(*flags, "--resume", cwd=tmp_path, env=again.environment) as run:
            held_worker(tmp_path, 32, run)
            family = again.running()
            wait_for_rows(tmp_path / "run.json", 4, "ok")
            run.send_signal(signal.SIGKILL)
        wait_for_ends(family)
        after = rows_of(compare(*flags, "--resume", cwd=tmp_path, env=again.environment))
    finally:
        again.close()
    assert statuses(after) == {k: "ok" if k[2] == "alpha" else "unavailable" for k in before}
    assert after[8, "mine", "alpha"] == before[8, "mine", "alpha"]
