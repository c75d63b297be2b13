"""Running the real command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "xbench"]
QUICK = ("--warmup", "0", "--iters", "6", "--cache", "hot")


def environment(**changes):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **changes}


def xbench(*args, cwd=None, env=None, timeout=600):
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**(env or {})),
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(text, parse_constant=refuse)


def compare(*args, status=0, **options):
    """The report of `xbench compare … --json`, which must exit with `status`."""
    done = xbench("compare", *args, "--json", **options)
    assert done.returncode == status, done.stderr + done.stdout[-3000:]
    return strict_json(done.stdout)


def by_backend(report):
    """The rows of a report of one case."""
    rows = {row["backend"]: row for row in report["results"]}
    assert len(rows) == len(report["results"])
    return rows


def refusal(*args, **options):
    """The message of a command that must be refused as bad usage."""
    done = xbench(*args, **options)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr + done.stdout
    return " ".join(done.stderr.split())
