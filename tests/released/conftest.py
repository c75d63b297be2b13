import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy of the frozen files, with the demo built and the `python` that xbench.toml names."""
    copy = tmp_path_factory.mktemp("released") / "f1cddf5"
    shutil.copytree(Path(__file__).with_name("f1cddf5"), copy)
    subprocess.run(["cc", "-O2", "demo.c", "-o", "demo", "-lm"], cwd=copy, check=True)
    (copy / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (copy / "python").chmod(0o755)
    return copy
