"""Running other programs: their output is kept within bounds, and their ends are put in words."""

import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from xbench.schema.errors import Failed

MOST_OUTPUT_BYTES = 16 << 20
_REASON_CHARACTERS = 600


class Tail:
    """Drains a pipe on a thread, so that the writer never blocks, and keeps only its end."""

    def __init__(self, pipe: IO[bytes], most_bytes: int = 1 << 16) -> None:
        self._kept = bytearray()
        self._thread = threading.Thread(target=self._drain, args=(pipe, most_bytes), daemon=True)
        self._thread.start()

    def _drain(self, pipe: IO[bytes], most_bytes: int) -> None:
        with pipe, suppress(OSError, ValueError):
            while chunk := pipe.read1(1 << 20):  # type: ignore[attr-defined]
                self._kept += chunk
                del self._kept[:-most_bytes]

    def clear(self) -> None:
        self._kept.clear()

    def text(self, wait_s: float = 1.0) -> str:
        """A child that outlives the program can hold the pipe open, so the wait is short."""
        self._thread.join(wait_s)
        return bytes(self._kept).decode(errors="replace")


def ending(status: int) -> str:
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


def kill_descendants(process: psutil.Process) -> None:
    # A child may fork while the others are being killed.
    for _ in range(100):
        try:
            children = process.children(recursive=True)
        except psutil.Error:
            return
        alive = False
        for child in children:
            with suppress(psutil.Error):
                if child.status() != psutil.STATUS_ZOMBIE:
                    child.kill()
                    alive = True
        if not alive:
            return
        psutil.wait_procs(children, timeout=0.05)


def kill_tree(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            kill_descendants(psutil.Process(process.pid))
        process.kill()
    process.wait()


@dataclass(frozen=True)
class Program:
    """A command is an argument list, and never passes through a shell."""

    command: tuple[str, ...]
    folder: Path | None = None
    environment: Mapping[str, str] | None = None

    def start(self, arguments: Sequence[str], stdin: int) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                [*self.command, *arguments],
                cwd=self.folder,
                env=self.environment,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise Failed(f"{self.command[0]} could not start: {error.strerror}") from None

    def run(self, arguments: Sequence[str] = ()) -> tuple[int, str, str]:
        """The exit status, and the ends of standard output and standard error."""
        process = self.start(arguments, subprocess.DEVNULL)
        assert process.stdout is not None and process.stderr is not None
        output, errors = Tail(process.stdout, MOST_OUTPUT_BYTES), Tail(process.stderr)
        try:
            return process.wait(), output.text(), errors.text()
        finally:
            kill_tree(process)
