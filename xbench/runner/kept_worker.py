"""A worker that runs one Plan after another, so that only the first waits for it to start."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from xbench.protocol.events import Listener
from xbench.protocol.plan import LOADING_S, Plan
from xbench.runner.connection import WorkerConnection, local_command
from xbench.runner.supervisor import supervise
from xbench.runner.user_files import bundle_of

# pytest changes it for each test.
_IGNORED_VARIABLE = "PYTEST_CURRENT_TEST"


class KeptWorker(AbstractContextManager["KeptWorker"]):
    """A user's kernel still gets a new process each time, unless it is in `Plan.objects`."""

    def __init__(self, loading_s: float = LOADING_S) -> None:
        self._loading_s = loading_s
        # A worker sets its threads up for timing or for checking as it starts.
        self._by_timed: dict[bool, tuple[object, WorkerConnection]] = {}
        self._objects: dict[int, object] = {}

    def identity_of(self, kernel: object) -> int:
        """It is held, so that no other object gets the number."""
        self._objects[id(kernel)] = kernel
        return id(kernel)

    def run(self, plan: Plan, listener: Listener) -> None:
        """As `supervise`."""
        bundle, timed = bundle_of(plan, remote=False), plan.settings.timed
        place = Path.cwd(), {k: v for k, v in os.environ.items() if k != _IGNORED_VARIABLE}

        def start(remaining: Plan) -> WorkerConnection:
            if (kept := self._by_timed.get(timed)) is not None:
                if kept[0] == place and kept[1].can_serve:
                    kept[1].submit(remaining, bundle)
                    return kept[1]
                kept[1].close()
            connection = WorkerConnection(local_command(), remaining, bundle, serves=True)
            self._by_timed[timed] = place, connection
            return connection

        supervise(plan, listener, start, self._loading_s)

    def __exit__(self, *exception: object) -> None:
        for _, connection in self._by_timed.values():
            connection.close()
