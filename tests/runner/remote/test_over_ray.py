"""`--ray`, through the real command line and real clusters on loopback."""

import importlib.util
import signal
from collections import Counter

import psutil

from tests.support.command import QUICK, compare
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
)
from tests.support.needs import needs
from tests.support.ray_cluster import assert_loopback_only, ray_cluster

SWEEP = ("rmsnorm", "--num-tokens", 4, "--dtype", "float32", *QUICK)
WIDTHS = (8, 16, 24, 32, 40, 48)


def assert_each_case_once_on_one_device(report, widths):
    rows = rows_of(report, by_host=False)
    assert statuses(rows) == {(w, backend): "ok" for w in widths for backend in ("torch", "mine")}
    for width in widths:
        assert rows[width, "torch"]["device"] == rows[width, "mine"]["device"]
        assert rows[width, "mine"]["speedup"]["baseline"] == "torch"
    return Counter(rows[width, "torch"]["device"] for width in widths)


def test_the_cases_of_a_lost_worker_and_of_a_lost_node_run_again(tmp_path):
    # Each node takes every other case, so each meets one of these with a case behind it.
    backends = holding_backends(tmp_path, 24, 32)
    flags = (*SWEEP, "--hidden", ",".join(map(str, WIDTHS)), *backends, "--output", "run.json")
    with (
        ray_cluster(second=1) as cluster,
        started(*flags, "--ray", cluster.address, cwd=tmp_path, env=cluster.environment) as run,
    ):
        workers = [held_worker(tmp_path, width, run) for width in (24, 32)]
        wait_for_rows(tmp_path / "run.json", 4)
        assert_loopback_only([psutil.Process(run.pid), *cluster.processes()])
        actors, scratch = {}, held_scratch(tmp_path, 24)
        for worker in workers:
            actor = next(each for each in worker.parents() if each.name().startswith("ray::"))
            raylet = next(each for each in actor.parents() if each.name() == "raylet")
            actors["second" in " ".join(raylet.cmdline())] = actor
        assert len(actors) == 2
        cluster.remove_second_node()
        actors[False].kill()
        report = ended(run, status=0)
        wait_for_ends(workers)
        assert not scratch.exists()
    assert sorted(assert_each_case_once_on_one_device(report, WIDTHS).values()) == [1, 5]


# Each worker notes its device as it starts, and waits for the other.
OP = """
import os, pathlib, time
from xbench.ops.builtin.rmsnorm import OP

class Mine(type(OP)):
    name = "my_norm"

if device := os.environ.get("ASCEND_RT_VISIBLE_DEVICES"):
    folder = pathlib.Path({folder!r})
    (folder / f"device-{{device}}").touch(exist_ok=False)
    deadline = time.monotonic() + 60
    while len(list(folder.glob("device-*"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.02)
"""


def test_each_accelerator_has_one_worker_to_itself(tmp_path):
    """The node only claims to have NPUs, so this shows what Ray hands out, and nothing runs."""
    (tmp_path / "op.py").write_text(OP.format(folder=str(tmp_path)))
    flags = ("op.py", "--num-tokens", 4, "--hidden", "8,16,24", "--backends", "torch", *QUICK)
    with ray_cluster(NPU=2) as cluster:
        flags += ("--ray", cluster.address)
        report = compare(*flags, cwd=tmp_path, env=cluster.environment, status=3)
    assert sorted(path.name for path in tmp_path.glob("device-*")) == ["device-0", "device-1"]
    rows = rows_of(report)
    assert statuses(rows) == {(width, "torch", None): "unavailable" for width in (8, 16, 24)}
    assert all("Ascend NPU" in row["reason"] for row in rows.values())


def test_a_local_cluster_keeps_to_loopback_ends_with_ctrl_c_and_resumes(tmp_path):
    needs(importlib.util.find_spec("ray"), "Ray")
    backends = holding_backends(tmp_path, 16)
    flags = (*SWEEP, "--hidden", "8,16,24", *backends, "--device", "cpu")
    flags += ("--ray", "local", "--output", "run.json")
    with started(*flags, cwd=tmp_path) as run:
        held_worker(tmp_path, 16, run)
        family = psutil.Process(run.pid).children(recursive=True)
        assert_loopback_only([psutil.Process(run.pid), *family])
        wait_for_rows(tmp_path / "run.json", 2)
        run.send_signal(signal.SIGINT)
        before = ended(run, status=130)
    wait_for_ends(family)
    after = compare(*flags, "--resume", cwd=tmp_path)
    assert_each_case_once_on_one_device(after, (8, 16, 24))
    assert len(before["results"]) == 2 and after["results"][:2] == before["results"]
