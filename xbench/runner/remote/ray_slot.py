"""One accelerator of a Ray cluster, or all the CPUs of one node."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from pydantic import TypeAdapter
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from xbench.processes import with_output
from xbench.protocol.bundle import FileBundle
from xbench.protocol.events import Event, Listener, Notice, Refused, Unreachable
from xbench.protocol.plan import Plan
from xbench.runner.connection import other_version
from xbench.runner.remote.hosts import enter_our_folder
from xbench.runner.remote.ray_node import Node
from xbench.runner.remote.slots import WorkerSlot
from xbench.version import __version__

_MOST_WAIT_S = 15.0
_STOP_S = 20.0


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


class RaySlot(WorkerSlot):
    """`claim` is the actor's resources, which Ray then gives to nobody else."""

    def __init__(
        self, name: str, node_id: str, claim: dict[str, Any], bundle: "ray.ObjectRef[FileBundle]"
    ) -> None:
        self.name, self._node_id, self._claim, self._parcel = name, node_id, claim, bundle
        self._actor: Any = None

    def acquire(self, wanted: Callable[[], bool], listener: Listener) -> Unreachable | None:
        # A second thread lets `stop` in while `next_line` waits.
        options = {"scheduling_strategy": on_node(self._node_id), "max_concurrency": 2}
        self._actor = ray.remote(Node).options(**options, **self._claim).remote()
        answer, tell_at = self._actor.version.remote(), time.monotonic() + _MOST_WAIT_S
        try:
            while not ray.wait([answer], timeout=0.2)[0]:
                if not wanted():
                    return None
                if time.monotonic() > tell_at:
                    listener(Notice(text=f"{self.name}: waiting for Ray to free a device."))
                    tell_at = float("inf")
            version = ray.get(answer)
        except RayError as error:
            reason = with_output("Ray could not start a worker", str(error))
            if "No module named" in str(error):
                missing = str(error).rpartition("No module named")[2].split()[0]
                reason = f"Its Python lacks {missing}: install xbench-harness {__version__} there."
            return Unreachable(status="unavailable", reason=reason)
        return None if version == __version__ else other_version(version)

    def run(self, plan: Plan, listener: Listener) -> Refused | Unreachable | None:
        adapter: TypeAdapter[Event] = TypeAdapter(Event)
        actor, end = self._actor, None
        try:
            ray.get(actor.begin.remote(plan.model_dump_json(), self._parcel, enter_our_folder()))
            while (line := ray.get(actor.next_line.remote())) is not None:
                if isinstance(event := line and adapter.validate_json(line), Refused | Unreachable):
                    end = event
                elif event:
                    listener(event)
        except RayError as error:
            return Unreachable(
                status="failed", reason=with_output("Ray lost the worker", str(error))
            )
        return end

    def release(self) -> None:
        if (actor := self._actor) is not None:
            self._actor = None
            ray.kill(actor)

    def stop(self) -> None:
        if (actor := self._actor) is not None:
            with suppress(RayError):
                ray.wait([actor.stop.remote()], timeout=_STOP_S)
