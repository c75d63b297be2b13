"""The Ray actor that holds a device. It supervises a worker on its node, as the CLI does."""

import queue
import threading

from xbench.protocol.bundle import FileBundle
from xbench.protocol.events import Event, Turn, Unreachable
from xbench.protocol.plan import Plan
from xbench.runner.connection import local_command
from xbench.runner.remote.assignments import CommandSlot
from xbench.user_code import describe
from xbench.version import __version__

_POLL_S = 30.0


class Node:
    """Models are sent as JSON, so that the two ends need not have the same pydantic."""

    def __init__(self) -> None:
        self._slot: CommandSlot | None = None
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def version(self) -> str:
        return __version__

    def begin(self, plan_json: str, bundle: FileBundle, prelude: str) -> None:
        # Ray kills an actor's children along with it. Under a shell, the reaper outlives the
        # actor for long enough to see its pipe close, and to clean up.
        command = ["sh", "-c", f'{prelude}; "$@"; exit $?', "sh", *local_command()]
        self._slot = slot = CommandSlot("", command, bundle)
        plan = Plan.model_validate_json(plan_json)
        threading.Thread(target=self._run, args=(slot, plan), daemon=True).start()

    def _run(self, slot: CommandSlot, plan: Plan) -> None:
        try:
            if (end := slot.run(plan, self._forward)) is not None:
                self._forward(end)
        except Exception as error:
            self._forward(Unreachable(status="failed", reason=describe(error)))
        self._lines.put(None)

    def _forward(self, event: Event) -> None:
        # Turn events are frequent, and sending them would use a core during timing.
        if not isinstance(event, Turn):
            self._lines.put(event.model_dump_json())

    def next_line(self) -> str | None:
        """Empty if there is nothing yet, and None at the end."""
        try:
            return self._lines.get(timeout=_POLL_S)
        except queue.Empty:
            return ""

    def stop(self) -> None:
        if self._slot is not None:
            self._slot.stop()
