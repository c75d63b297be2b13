"""`--ray`: a slot for each accelerator and for each node's CPUs, and a Plan for each vendor."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from pydantic import TypeAdapter
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from xbench.backends.native.launcher import Launcher, vendor_of
from xbench.backends.own.native import NativeDemo
from xbench.backends.registry import backend_of
from xbench.errors import UsageError
from xbench.processes import with_output
from xbench.protocol.bundle import FileBundle
from xbench.protocol.events import Event, Listener, Notice, Refused, Unreachable
from xbench.protocol.plan import Entry, Plan
from xbench.runner.connection import other_version
from xbench.runner.remote.assignments import Assignment, WorkerSlot
from xbench.runner.remote.hosts import enter_our_folder
from xbench.runner.remote.ray_node import Node
from xbench.runner.user_files import bundle_of, with_absolute_paths
from xbench.schema.report import Device
from xbench.version import __version__

_NOTICE_AFTER_S = 15.0
_STOP_S = 20.0


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


class RaySlot(WorkerSlot):
    """`claim` is the actor's resources, which Ray then gives to nobody else."""

    def __init__(
        self, name: str, node_id: str, claim: dict[str, Any], bundle: "ray.ObjectRef[FileBundle]"
    ) -> None:
        self.name, self._node_id, self._claim, self._bundle = name, node_id, claim, bundle
        self._actor: Any = None

    def acquire(self, wanted: Callable[[], bool], listener: Listener) -> Unreachable | None:
        # A second thread lets `stop` run while `next_line` waits.
        options = {"scheduling_strategy": on_node(self._node_id), "max_concurrency": 2}
        self._actor = ray.remote(Node).options(**options, **self._claim).remote()
        answer, notice_at = self._actor.version.remote(), time.monotonic() + _NOTICE_AFTER_S
        try:
            while not ray.wait([answer], timeout=0.2)[0]:
                if not wanted():
                    return None
                if time.monotonic() > notice_at:
                    listener(Notice(text=f"{self.name}: waiting for Ray to free a device."))
                    notice_at = float("inf")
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
            ray.get(actor.begin.remote(plan.model_dump_json(), self._bundle, enter_our_folder()))
            while (line := ray.get(actor.next_line.remote())) is not None:
                if isinstance(event := line and adapter.validate_json(line), Refused | Unreachable):
                    end = event
                elif event:
                    listener(event)
        except RayError as error:
            reason = with_output("Ray lost the worker", str(error))
            return Unreachable(status="failed", reason=reason)
        return end

    def release(self) -> None:
        if (actor := self._actor) is not None:
            self._actor = None
            ray.kill(actor)

    def stop(self) -> None:
        if (actor := self._actor) is not None:
            with suppress(RayError):
                ray.wait([actor.stop.remote()], timeout=_STOP_S)


_KINDS = {"nvidia": "cuda", "amd": "cuda", "ascend": "npu", "cpu": "cpu"}
_PROBE_S = 120.0


def assignments_of(plan: Plan) -> list[Assignment]:
    slots = _slots(ray.put(bundle_of(plan)))
    plans = divide(with_absolute_paths(plan), slots.keys())
    final = list(plans)[-1]

    def assignment(vendor: str) -> Assignment:
        def owns(device: Device) -> bool:
            return vendor == (device.vendor if device.vendor in plans else final)

        name = f"ray-{vendor}"
        return Assignment(name, plans[vendor], slots[vendor], owns, vendor, last=vendor == "cpu")

    return [assignment(vendor) for vendor in plans]


def divide(plan: Plan, present: Collection[str]) -> dict[str, Plan]:
    """By vendor. The CPUs take part if a backend needs them, and then run all that they can."""
    wanted = plan.settings.device
    if wanted is not None and ":" in wanted:
        raise UsageError(f"Ray chooses the device: use --device {wanted.partition(':')[0]}.")
    vendors = [each for each in _KINDS if each in present and wanted in (None, _KINDS[each])]
    if not vendors:
        raise UsageError(
            f"the Ray cluster has no {wanted or 'usable'} device. "
            f"It has: {', '.join(present) or 'none'}."
        )
    runs_on = {entry.label: _vendors_of(entry) for entry in plan.entries}
    accelerators = [vendor for vendor in vendors if vendor != "cpu"]
    if plan.entries:
        left = [each for each in runs_on.values() if not set(each) & set(accelerators)]
        used = [vendor for vendor in accelerators if any(vendor in v for v in runs_on.values())]
        on_cpu = "cpu" in present and any("cpu" in each for each in left)
        vendors = used + ["cpu"] * on_cpu or vendors[-1:]
    # A worker says why a backend that fits nowhere cannot run.
    unplaced = {label for label, each in runs_on.items() if not set(each) & set(vendors)}
    baseline = plan.settings.baseline or next(iter(runs_on), None)
    plans = {}
    for vendor in vendors:
        entries = [
            entry
            for entry in plan.entries
            if vendor in runs_on[entry.label] or (entry.label in unplaced and vendor == vendors[-1])
        ]
        settings = plan.settings.model_copy(update={"device": _KINDS[vendor], "baseline": baseline})
        plans[vendor] = plan.model_copy(update={"entries": entries, "settings": settings})
    return plans


def _vendors_of(entry: Entry) -> tuple[str, ...]:
    backend = backend_of(entry)
    if isinstance(backend, Launcher | NativeDemo):
        return (vendor_of(backend.target),)
    return backend.vendors


def _slots(bundle: "ray.ObjectRef[FileBundle]") -> dict[str, list[WorkerSlot]]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    uses = Counter(node["NodeManagerHostname"] for node in nodes)
    gpu_vendors = _gpu_vendors([node["NodeID"] for node in nodes if node["Resources"].get("GPU")])
    slots: dict[str, list[WorkerSlot]] = defaultdict(list)
    for node in nodes:
        name, node_id, has = node["NodeManagerHostname"], node["NodeID"], node["Resources"]
        name += f"-{node_id[:6]}" if uses[name] > 1 else ""
        claims: list[tuple[str, dict[str, Any]]] = []
        if node_id in gpu_vendors:
            claims += [(gpu_vendors[node_id], {"num_cpus": 0, "num_gpus": 1})] * int(has["GPU"])
        claims += [("ascend", {"num_cpus": 0, "resources": {"NPU": 1}})] * int(has.get("NPU", 0))
        if has.get("CPU"):
            claims.append(("cpu", {"num_cpus": has["CPU"]}))
        for vendor, claim in claims:
            slots[vendor].append(RaySlot(name, node_id, claim, bundle))
    return dict(slots)


def _gpu_vendors(node_ids: list[str]) -> dict[str, str]:
    """Ray calls every vendor's chip a GPU, so each node is asked which driver it has."""

    # Nested, so that Ray pickles its code and the node does not need xbench to answer.
    def driver() -> str | None:
        files = {"/dev/nvidiactl": "nvidia", "/dev/kfd": "amd", "/dev/dxg": "nvidia"}
        return next((vendor for file, vendor in files.items() if Path(file).exists()), None)

    task = ray.remote(driver)
    answers = {
        node_id: task.options(num_cpus=0, scheduling_strategy=on_node(node_id)).remote()
        for node_id in node_ids
    }
    vendors = {}
    for node_id, answer in answers.items():
        with suppress(RayError):
            if vendor := ray.get(answer, timeout=_PROBE_S):
                vendors[node_id] = vendor
    return vendors
