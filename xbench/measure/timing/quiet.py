"""Waiting for thread pools to stop spinning, so that one backend's does not slow the next."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

_MAX_WAIT_S = 0.5
_POLL_S = 0.0005


def _running(pid: int) -> bool:
    me = str(threading.get_native_id())
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            if task.name != me and (task / "stat").read_bytes().rpartition(b") ")[2][:1] == b"R":
                return True
    return False


def wait_until_quiet(pid: int | None = None) -> bool:
    """Whether every other thread of the process, by default this one, went to sleep."""
    deadline = time.monotonic() + _MAX_WAIT_S
    while True:
        # Sleeping first also lets the supervisor finish reading the last Turn event.
        time.sleep(_POLL_S)
        if not _running(pid or os.getpid()):
            return True
        if time.monotonic() > deadline:
            return False
