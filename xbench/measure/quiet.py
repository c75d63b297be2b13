"""Waiting for thread pools to stop spinning, so that one backend's does not slow the next."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

_PATIENCE_S = 0.5
_POLL_S = 0.0005
_SAMPLE_S = 0.02


def _running(pid: int) -> bool:
    tasks = Path(f"/proc/{pid}/task")
    if not tasks.is_dir():
        with suppress(psutil.Error):
            return psutil.Process(pid).cpu_percent(_SAMPLE_S) > 25
        return False
    me = str(threading.get_native_id())
    for task in tasks.iterdir():
        with suppress(OSError):
            if task.name != me and (task / "stat").read_bytes().rpartition(b") ")[2][:1] == b"R":
                return True
    return False


def wait_until_quiet(pid: int | None = None) -> bool:
    """Whether every other thread of the process, by default this one, went to sleep."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        # Sleeping first also lets the supervisor take in the event that announced this turn.
        time.sleep(_POLL_S)
        if not _running(pid or os.getpid()):
            return True
        if time.monotonic() > deadline:
            return False
