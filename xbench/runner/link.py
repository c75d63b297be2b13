"""The supervisor's end of the pipes to one worker."""

import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from xbench.backends.process import Tail, ending, kill_tree
from xbench.schema.events import Died, Event
from xbench.schema.plan import Plan

_STOP_S = 15.0
# Not `-m`, which would let a file in the working folder shadow a library.
_BOOT = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop()]; "
    "from xbench.runner.keeper import main; main()"
)


def local_command() -> list[str]:
    return [sys.executable, "-c", _BOOT, str(Path(__file__).parents[2])]


class Link(AbstractContextManager["Link"]):
    """`command` starts a keeper. Leaving the block ends it and all that it started."""

    def __init__(self, command: Sequence[str], plan: Plan) -> None:
        # A session of its own keeps Ctrl-C from reaching it before we have decided what to do.
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert process.stdin is not None and process.stderr is not None
        self._stdin = process.stdin
        self.output = Tail(process.stderr)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        threading.Thread(target=self._pump, args=(plan, process.stdout), daemon=True).start()

    def _pump(self, plan: Plan, lines: IO[bytes]) -> None:
        with suppress(OSError, ValueError):
            self._stdin.write(plan.model_dump_json().encode() + b"\n")
            self._stdin.flush()
        adapter: TypeAdapter[Event] = TypeAdapter(Event)
        with lines:
            for line in lines:
                with suppress(ValidationError):
                    self._events.put(adapter.validate_json(line))
        self._events.put(Died(reason=f"the worker's keeper {ending(self._process.wait())}"))

    def next_event(self, timeout_s: float | None) -> Event | None:
        """None if none came in time. The last is always a Died."""
        try:
            return self._events.get(timeout=None if timeout_s is None else max(timeout_s, 0))
        except queue.Empty:
            return None

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._stdin.close()
        try:
            self._process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            kill_tree(self._process)
