"""The wheel, installed away from the checkout, builds its demo and compares."""

import json
import os
import subprocess
import sys
import sysconfig

from tests.support.command import QUICK, ROOT


def test_the_wheel_builds_and_compares(tmp_path):
    def run(*words, **options):
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("xbench_harness-*.whl")
    home = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    python = home / "bin" / "python"
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, are not.
    (site,) = home.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    options = {"cwd": tmp_path, "env": {**environment, "XBENCH_CACHE_DIR": str(tmp_path / "cache")}}
    assert run(python, "-c", "import xbench; print(xbench.__file__)", **options).startswith(
        str(site)
    )
    flags = ["--suite", "ascend-rmsnorm", "--backends", "cpu_native", "--json", *QUICK]
    (row,) = json.loads(run(home / "bin" / "xbench", "compare", *flags, **options))["results"]
    assert row["status"] == "ok"
    assert row["ceiling_share"] > 0
    assert list((tmp_path / "cache").glob("builds/cpu-*/xbench_cpu_demo"))
