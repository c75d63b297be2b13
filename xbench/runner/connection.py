"""The command that starts a worker, and the supervisor's end of the pipes to it."""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from xbench.processes import Tail, describe_exit, kill_tree, with_output
from xbench.protocol.bundle import FileBundle, Request
from xbench.protocol.events import Crashed, Event, Idle, Unreachable
from xbench.protocol.plan import Plan
from xbench.version import __version__

_STOP_S = 15.0
_SILENCE_S = 60.0
_VERSION_LINE = b"xbench-reaper "
# Not `-m`, which would let a file in the working folder shadow a library. The version line is
# printed here so that any release gives it, and starts a line in case a login script left one open.
# No quote or backslash in it means anything to sh, csh or fish once it is in single quotes.
_BOOT = (
    "import sys; sys.path[:] = [*filter(None, sys.path), *sys.argv[1:]]; del sys.argv[1:]; "
    'import xbench; print(); print("xbench-reaper", getattr(xbench, "__version__", "?"), '
    "flush=True); from xbench.worker.reaper import main; main()"
)


def reaper_command(python: str) -> list[str]:
    return [python, "-c", _BOOT]


def local_command() -> list[str]:
    return [*reaper_command(sys.executable), str(Path(__file__).parents[2])]


def other_version(version: str) -> Unreachable:
    reason = f"It has xbench {version}, and this machine has {__version__}: install the same one."
    return Unreachable(status="unavailable", reason=reason)


class WorkerConnection(AbstractContextManager["WorkerConnection"]):
    """`command` starts a reaper. Leaving the block ends it and all that it started.

    If the reaper is on another machine, no backend is blamed for a disconnect.
    """

    def __init__(
        self, command: Sequence[str], plan: Plan, bundle: FileBundle, serves: bool = False
    ) -> None:
        """One that `serves` is left running if its worker is idle, for `submit`."""
        self._serves, self.is_idle = serves, False
        self._requests: queue.SimpleQueue[tuple[Plan, FileBundle] | None] = queue.SimpleQueue()
        self.submit(plan, bundle)
        self.remote, self._program = bundle.origin is not None, command[0]
        # A session of its own keeps Ctrl-C from reaching it before we have decided what to do.
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert process.stdin is not None and process.stderr is not None
        self._stdin = process.stdin
        self.output = Tail(process.stderr)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._started, self._closing = threading.Event(), threading.Event()
        threading.Thread(target=self._send, daemon=True).start()
        threading.Thread(target=self._receive, args=(process.stdout,), daemon=True).start()

    def submit(self, plan: Plan, bundle: FileBundle) -> None:
        self.is_idle = False
        self._requests.put((plan, bundle))

    def _send(self) -> None:
        """Only this thread touches the pipe, as a write to a stalled machine can block."""
        with suppress(OSError, ValueError), self._stdin as pipe:
            silence_s = _SILENCE_S if self.remote else None
            self._started.wait()
            while not self._closing.is_set():
                try:
                    if (waiting := self._requests.get(timeout=silence_s and silence_s / 6)) is None:
                        return
                    plan, (origin, files, contents) = waiting
                    request = Request(
                        plan=plan,
                        origin=origin,
                        files=files,
                        serves=self._serves,
                        silence_s=silence_s,
                    )
                    pipe.writelines([request.model_dump_json().encode() + b"\n", *contents])
                except queue.Empty:
                    pipe.write(b"\n")
                pipe.flush()

    def _receive(self, lines: IO[bytes]) -> None:
        adapter: TypeAdapter[Event] = TypeAdapter(Event)
        with lines:
            version_line = next((line for line in lines if line.startswith(_VERSION_LINE)), b"")
            version = version_line.removeprefix(_VERSION_LINE).decode(errors="replace").strip()
            if self.remote and version_line and version != __version__:
                self._events.put(other_version(version))
                return
            self._started.set()
            for line in lines:
                with suppress(ValidationError):
                    self._events.put(adapter.validate_json(line))
        self._events.put(self._last_event(describe_exit(self._process.wait()), bool(version_line)))

    def _last_event(self, how: str, started: bool) -> Crashed | Unreachable:
        if not self.remote:
            return Crashed(reason=f"the worker's reaper {how}")
        output = self.output.text(wait_s=0.2)
        if "No module named 'xbench" in output:
            reason = (
                "xbench is not installed there, or is older: install xbench-harness "
                f"{__version__}, or name the Python that has it in the host's table of xbench.toml."
            )
        elif started:
            reason = with_output(f"The connection dropped: its command {how}", output)
            return Unreachable(status="failed", reason=reason)
        elif self._program == "ssh" and self._process.returncode == 255:
            reason = with_output("It is unreachable: ssh could not connect or log in", output)
        else:
            reason = with_output(f"No worker could start: its command {how}", output)
        return Unreachable(status="unavailable", reason=reason)

    def next_event(self, timeout_s: float) -> Event | None:
        """None if none came in time. The last is always a Crashed or an Unreachable."""
        try:
            event = self._events.get(timeout=timeout_s)
        except queue.Empty:
            return None
        self.is_idle = isinstance(event, Idle)
        return event

    @property
    def can_serve(self) -> bool:
        """An idle worker says nothing, unless it has died."""
        return self.is_idle and self._events.empty() and not self._closing.is_set()

    def close(self) -> None:
        """Any thread may call it, at any time."""
        self._closing.set()
        self._requests.put(None)
        if not self._started.is_set():
            self._started.set()
            # Still connecting, or waiting in a batch queue: nothing is reading the pipe.
            if self._process.poll() is None:
                with suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGTERM)
        try:
            self._process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            kill_tree(self._process)

    def __exit__(self, *exception: object) -> None:
        if not self.is_idle:
            self.close()
