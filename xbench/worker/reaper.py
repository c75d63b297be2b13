"""The worker's parent, on the worker's machine.

It reads a Request from standard input and forks the worker. When the worker ends, or standard
input does, it kills whatever is left and removes the temporary files. So a supervisor stops a
worker by closing a pipe, wherever it runs and however stuck it is, and one that is itself killed
leaves nothing behind.
"""

import ctypes
import os
import select
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

import psutil

from xbench.processes import describe_exit, die_with_parent, kill_descendants
from xbench.protocol.bundle import Request, unpack
from xbench.protocol.events import Crashed
from xbench.protocol.plan import Plan
from xbench.worker.main import run_worker, write_event
from xbench.worker.scratch import scratch_folders

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 1.0
# Enough for a killed process to end, unless a GPU's driver is freeing dozens of contexts in turn.
_EXIT_S = 0.3
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    request = Request.model_validate_json(line)
    events = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Orphans of a crashed worker then become our children, and can be found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with scratch_folders() as scratch:
        try:
            plan, files = unpack(request, sys.stdin.buffer, scratch[-1] / "files")
        except EOFError:
            return
        except OSError as error:
            reason = f"your files cannot be written in {scratch[-1].parent}: {error.strerror}"
            write_event(events, Crashed(reason=reason))
            return
        if request.origin is not None:
            # The copy of the sender's working folder, from which a kernel may import.
            sys.path.append(str(scratch[-1] / "files" / request.origin.lstrip("/")))
        requests, to_worker = os.pipe()
        finished, finishing = os.pipe()
        if (pid := os.fork()) == 0:
            _run_child(
                plan, files, events, scratch, requests if request.serves else None, finishing
            )
        try:
            status = _wait(pid, request.silence_s, to_worker if request.serves else None, finished)
        finally:
            kill_descendants(os.getpid(), _EXIT_S)
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
            # LLVM's OpenMP runtime removes its file only at an orderly exit.
            for left in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_{pid}_*"):
                left.unlink(missing_ok=True)
    if status is not None:
        with suppress(OSError):
            # The worker may have died in the middle of a line.
            events.write(b"\n")
            write_event(events, Crashed(reason=f"the worker {describe_exit(status)}"))


def _run_child(
    plan: Plan,
    files: dict[str, bytes],
    events: IO[bytes],
    scratch: list[Path],
    requests: int | None,
    finishing: int,
) -> NoReturn:
    status = 1
    try:
        os.setsid()
        # If the reaper is killed, nothing else would stop the worker.
        die_with_parent()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run_worker(
            plan, files, events, scratch, None if requests is None else os.fdopen(requests, "rb")
        )
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        if plan.settings.profile:
            # A profiler writes its trace from the C library's exit handlers.
            ctypes.PyDLL(None).exit(status)
        if status == 0:
            # Its exit can take seconds, while a GPU's driver frees its rows' contexts too.
            os.write(finishing, b".")
        os._exit(status)


def _wait(pid: int, silence_s: float | None, to_worker: int | None, finished: int) -> int | None:
    """The worker's exit status, or None if we were told to stop it. It gets any later Request."""

    def pass_on() -> bool:
        data = os.read(0, 1 << 16)
        if to_worker is not None:
            os.write(to_worker, data)
        return bool(data)

    signalled, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end)
    for number in (*_STOPS, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    while (ended := os.waitpid(pid, os.WNOHANG))[0] == 0:
        readable = select.select([0, signalled, finished], [], [], silence_s)[0]
        if finished in readable:
            return 0
        if (
            not readable
            or (0 in readable and not pass_on())
            or (signalled in readable and set(os.read(signalled, 4096)) & set(_STOPS))
        ):
            # An interrupt first, so that a build in progress removes its folder.
            with suppress(psutil.Error):
                psutil.Process(pid).send_signal(signal.SIGINT)
                psutil.Process(pid).wait(_GRACE_S)
            return None
    return os.waitstatus_to_exitcode(ended[1])
