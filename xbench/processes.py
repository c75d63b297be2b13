"""Running other programs: with bounded output, a timeout, and a readable exit status."""

import ctypes
import errno
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from xbench import snapshot
from xbench.errors import Failed, TimedOut

MOST_OUTPUT_BYTES = 16 << 20
_REASON_CHARACTERS = 600
_PR_SET_PDEATHSIG = 1
_EXIT_S = 5.0
_WAIT_STEP_S = 0.2
_START_HINTS: dict[int | None, str] = {
    errno.ENOEXEC: ". Is it built for this machine? A script needs a #! line",
    errno.EACCES: ". Make it executable, with chmod +x",
}


class Tail:
    """Drains a pipe on a thread, so that the writer never blocks, and keeps the last bytes."""

    def __init__(self, pipe: IO[bytes], max_bytes: int = 1 << 16) -> None:
        self._kept = bytearray()
        self._thread = threading.Thread(target=self._drain, args=(pipe, max_bytes), daemon=True)
        self._thread.start()

    def _drain(self, pipe: IO[bytes], max_bytes: int) -> None:
        with pipe, suppress(OSError, ValueError):
            while chunk := pipe.read1(1 << 20):  # type: ignore[attr-defined]
                self._kept += chunk
                del self._kept[:-max_bytes]

    def text(self, wait_s: float = 1.0) -> str:
        """A child that outlives the program can hold the pipe open, so the wait is short."""
        self._thread.join(wait_s)
        return bytes(self._kept).decode(errors="replace")


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        name = signal.Signals(-status).name
        return f"was killed by {name}" + (" (out of memory?)" if name == "SIGKILL" else "")
    return f"was killed by signal {-status}"


def with_output(reason: str, output: str) -> str:
    output = output.strip()
    if len(output) > _REASON_CHARACTERS:
        output = "…" + output[-_REASON_CHARACTERS:]
    return f"{reason}. Its output ended:\n{output}" if output else reason


def _kill_all(find: Callable[[], list[psutil.Process]], wait_s: float) -> None:
    """Kill until no new process is found, as one may fork between being listed and being killed.

    A killed process runs no more code, but a GPU's driver takes a while to free what it held.
    """
    killed: set[psutil.Process] = set()
    deadline = time.monotonic() + wait_s
    while True:
        alive = set()
        for process in find():
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    alive.add(process)
        if not alive or (alive <= killed and time.monotonic() > deadline):
            return
        killed |= alive
        time.sleep(0.002)


def kill_descendants(pid: int, wait_s: float = _EXIT_S) -> None:
    with suppress(psutil.Error):
        _kill_all(lambda: psutil.Process(pid).children(recursive=True), wait_s)


def _session_members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                members.append(psutil.Process(pid))
    return members


def kill_session(leader: int, wait_s: float = _EXIT_S) -> None:
    """End a process that leads its own session, and everything that it started."""
    with suppress(OSError):
        # Stopped first, or a script would go on to its next line as each child is killed.
        os.kill(leader, signal.SIGSTOP)
        kill_descendants(leader, wait_s)
        os.kill(leader, signal.SIGKILL)
    _kill_all(lambda: _session_members(leader), wait_s)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def last_output(tail: Tail) -> str:
    """What a Python process printed; of a fatal error's traceback, only the innermost frame."""
    before, marker, dump = tail.text(wait_s=0.2).partition("Fatal Python error:")
    lines = dump.splitlines()
    current = next((at for at, line in enumerate(lines) if line.startswith("Current thread")), 0)
    return before + marker + "\n".join(lines[:1] + lines[current + 1 : current + 2])


def kill_tree(process: "subprocess.Popen[Any]") -> None:
    """Kill a program that was started in a session of its own, and everything that it started."""
    if process.poll() is None:
        kill_session(process.pid)
    # A child whose parent has ended is no longer a descendant, but stays in the session. Killing
    # the process group would not do: ninja gives each compiler its own.
    _kill_all(lambda: _session_members(process.pid), _EXIT_S)
    process.wait()


Found = TypeVar("Found")


def wait_while_running(wait: Callable[[float], Found], timeout_s: float) -> tuple[Found, float]:
    """Calls `wait(seconds)` until its result is true, and returns that and the seconds waited.

    Time in which this process was suspended (Ctrl-Z, SIGSTOP, a frozen container) is not counted.
    No clock leaves that time out, so the wait is in short steps, and a long step counts as short.
    """
    waited_s = 0.0
    while True:
        began = time.monotonic()
        found = wait(max(min(timeout_s - waited_s, _WAIT_STEP_S), 0))
        waited_s += min(time.monotonic() - began, 2 * _WAIT_STEP_S)
        if found or waited_s >= timeout_s:
            return found, waited_s


class TimeBudget:
    """What is left of `--timeout` for a program's runs on one case.

    It expires just before the supervisor's timeout, which cannot report the program's output.
    """

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._left_s = timeout_s - min(timeout_s / 4, max(timeout_s / 20, 1.0))
        self._expired = False

    @contextmanager
    def watching(self, process: "subprocess.Popen[bytes]") -> Iterator[None]:
        """Kills the program when the budget runs out. A wait with a timeout would poll."""
        done = threading.Event()

        def watch() -> None:
            in_time, waited_s = wait_while_running(done.wait, self._left_s)
            self._left_s -= waited_s
            if not in_time:
                self._expired = True
                kill_tree(process)

        watchdog = threading.Thread(target=watch, daemon=True)
        watchdog.start()
        try:
            yield
        finally:
            done.set()
            watchdog.join()

    def check(self, output: str) -> None:
        if self._expired:
            fix = "If it is only slow, raise --timeout"
            raise TimedOut(with_output(f"It did not finish in {self.timeout_s:g} s. {fix}", output))


@dataclass(frozen=True)
class ProgramRun:
    """A finished run, with the last part of its standard output and standard error."""

    status: int
    output: str
    errors: str
    elapsed_s: float

    @property
    def tail(self) -> str:
        """The last part of each stream, as either may show the cause of a failure."""
        texts = [text for text in (self.output.strip(), self.errors.strip()) if text]
        limit = _REASON_CHARACTERS // len(texts or [""]) - 2
        return "\n".join(text if len(text) <= limit else "…" + text[-limit:] for text in texts)

    def failure(self, reason: str) -> Failed:
        return Failed(with_output(reason, self.tail))


@dataclass(frozen=True)
class Program:
    """A command is an argument list, and never passes through a shell."""

    command: tuple[str, ...]
    folder: Path | None = None
    environment: Mapping[str, str] | None = None

    def start(self, arguments: Sequence[str], stdin: int) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                [
                    *(snapshot.command_word(w, self.folder or Path()) for w in self.command),
                    *arguments,
                ],
                cwd=self.folder,
                env=self.environment,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            hint = _START_HINTS.get(error.errno, "")
            raise Failed(f"{self.command[0]} could not start: {error.strerror}{hint}") from None

    def run(self, arguments: Sequence[str], budget: TimeBudget) -> ProgramRun:
        began = time.perf_counter()
        process = self.start(arguments, subprocess.DEVNULL)
        assert process.stdout is not None and process.stderr is not None
        streams = [Tail(pipe, MOST_OUTPUT_BYTES) for pipe in (process.stdout, process.stderr)]
        try:
            with budget.watching(process):
                status = process.wait()
                elapsed_s = time.perf_counter() - began
        finally:
            kill_tree(process)
        run = ProgramRun(status, streams[0].text(), streams[1].text(), elapsed_s)
        budget.check(run.tail)
        return run
