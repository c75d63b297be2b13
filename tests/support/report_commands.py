"""Running the commands that read reports, as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from xbench.storage.reports import save

XBENCH = str(Path(sys.executable).with_name("xbench"))


def xbench(*arguments, stdout=subprocess.PIPE, **environment):
    command = [XBENCH, *map(str, arguments)]
    return subprocess.run(
        command,
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | environment,
        check=False,
    )


def saved(folder, *reports):
    paths = [folder / f"{number}.json" for number in range(len(reports))]
    for report, path in zip(reports, paths, strict=True):
        save(report, path)
    return paths
