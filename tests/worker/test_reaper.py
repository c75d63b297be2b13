"""A reaper whose supervisor has gone without closing the pipe, as when a cable is pulled."""

import subprocess

import psutil

from tests.support.live_run import wait_for_ends, wait_until
from xbench.protocol.bundle import Request
from xbench.protocol.plan import Plan
from xbench.runner.connection import local_command


def test_it_runs_while_input_arrives_and_stops_its_worker_after_a_silence(tmp_path):
    (tmp_path / "op.py").write_text(
        f"open({str(tmp_path / 'up')!r}, 'w'); __import__('time').sleep(600)"
    )
    plan = Plan(run="r", cases=[], entries=[], op_files=[str(tmp_path / "op.py")])
    with subprocess.Popen(local_command(), stdin=subprocess.PIPE, bufsize=0) as reaper:
        reaper.stdin.write(Request(plan=plan, silence_s=1).model_dump_json().encode() + b"\n")
        wait_until(lambda: reaper.stdin.write(b"\n") and (tmp_path / "up").exists(), "the worker")
        (worker,) = psutil.Process(reaper.pid).children()
        wait_for_ends([worker, psutil.Process(reaper.pid)])
