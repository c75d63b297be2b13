"""The command's own process never imports torch, which would cost seconds at every start."""

import subprocess
import sys

from tests.support.command import environment

SCRIPT = """
import importlib, pkgutil, sys
import xbench.cli, xbench.runner

for package in (xbench.runner, xbench.cli):
    for found in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if ".ray_" not in found.name:
            importlib.import_module(found.name)
flags = ["rmsnorm", "--shape", "2x8", "--dtype", "float32", "--backends", "torch,k.py:zeros"]
for command in (["compare", *flags, "--iters", "1", "--output", "r.json"], ["check", *flags]):
    assert xbench.cli.main(command, standalone_mode=False) == 1
assert xbench.compare("softmax", ["torch"], (2, 8), iters=1).results[0].status == "ok"
assert "torch" not in sys.modules
"""


def test_no_command_imports_torch(tmp_path):
    (tmp_path / "k.py").write_text("import torch\nzeros = lambda x, weight: torch.zeros_like(x)")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment(), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
