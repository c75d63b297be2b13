"""Interfering with a run of the real command line while it is under way."""

import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import xbench
from tests.support.command import COMMAND, environment, strict_json

# On a width for which there is a file `hold-WIDTH`, the first worker to come says who it is in
# `held-WIDTH`, and waits to be killed.
_KERNEL = """
import os, pathlib, time
import torch

FOLDER = pathlib.Path({folder!r})

def norm(x, weight, eps):
    width = x.shape[-1]
    try:
        (FOLDER / f"hold-{{width}}").unlink()
    except FileNotFoundError:
        return torch.nn.functional.rms_norm(x, (width,), weight, eps)
    (FOLDER / f"scratch-{{width}}").write_text(os.environ["TMPDIR"])
    (FOLDER / f"held-{{width}}").write_text(f"{{os.getpid()}}\\n")
    time.sleep(600)
"""


def wait_until(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return found


def wait_for_rows(path, count, status=None):
    """A worker begins its next case at once, so that does not show that its rows have arrived."""

    def on_disk():
        rows = xbench.load(path).results if path.exists() else []
        return sum(status in (None, row.status) for row in rows)

    wait_until(lambda: on_disk() >= count, f"{count} rows in {path.name}")


def holding_backends(folder, *widths):
    """The flags for `torch` and `mine`."""
    (folder / "holding.py").write_text(_KERNEL.format(folder=str(folder)))
    for width in widths:
        (folder / f"hold-{width}").touch()
    return "--backends", "torch", "--backends", "mine=holding.py:norm"


def held_worker(folder, width, run):
    def pid():
        assert run.poll() is None, run.communicate()
        with suppress(FileNotFoundError):
            return (folder / f"held-{width}").read_text().strip()

    return psutil.Process(int(wait_until(pid, f"a worker to reach width {width}")))


def held_scratch(folder, width):
    scratch = Path((folder / f"scratch-{width}").read_text())
    assert scratch.is_dir()
    return scratch


@contextmanager
def started(*args, cwd, env=None, verb="compare", as_table=False, **options):
    command = [*COMMAND, verb, *map(str, args), *["--json"] * (not as_table)]
    pipe, variables = subprocess.PIPE, environment(**(env or {}))
    errors = subprocess.STDOUT if as_table else pipe
    with subprocess.Popen(
        command, cwd=cwd, env=variables, stdout=pipe, stderr=errors, text=True, **options
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def ended(run, status):
    """Its report."""
    output, errors = run.communicate(timeout=300)
    assert run.returncode == status and "Traceback" not in errors, errors + output[-3000:]
    return strict_json(output)


def wait_for_ends(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(is_alive, processes)), f"{processes} to end", timeout_s=40)


def rows_of(report, by_host=True):
    """By width, backend and host. No two rows may share them, nor the schema's own identity."""
    rows, results = {}, report["results"]
    for row in results:
        host = row["device"] and report["devices"][row["device"]]["host"]
        rows[(row["case"]["shape"][-1], row["backend"], host)[: 2 + by_host]] = row
    identities = {(row["run"], str(row["case"]), row["backend"], row["device"]) for row in results}
    assert len(rows) == len(identities) == len(results)
    return rows


def statuses(rows):
    return {key: row["status"] for key, row in rows.items()}
