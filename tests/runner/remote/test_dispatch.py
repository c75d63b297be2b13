"""Dividing a run among vendors that no test machine has together, and gathering its rows."""

import importlib.util
import random
from collections import Counter

import pytest

from tests.support.needs import needs
from xbench.errors import UsageError
from xbench.protocol.events import CaseFinished, DeviceOpened, Ready, Unreachable
from xbench.protocol.plan import Entry, Plan, Settings
from xbench.runner.remote.assignments import Assignment, WorkerSlot, sort_and_prune
from xbench.runner.remote.dispatch import dispatch
from xbench.runner.run import Runner
from xbench.schema.case import Case
from xbench.schema.report import Device
from xbench.schema.result import Result

DISCONNECTED = Unreachable(status="failed", reason="gone")


def plan_of(backends, cases=1, **settings):
    return Plan(
        run="r",
        cases=[Case(op="rmsnorm", shape=(n,), dtype="float16") for n in range(cases)],
        entries=[Entry(label=name, spec=name) for name in backends],
        settings=Settings(**settings),
    )


class Scripted(WorkerSlot):
    """It runs the backends in `can`, and disconnects where `fails` is true. None means at start."""

    def __init__(self, name, vendor, can, fails=lambda case: False):
        self.name, self._can, self._fails = name, can, fails
        self._device = Device(name=vendor, vendor=vendor, host=name)

    def run(self, plan, listener):
        if self._fails(None):
            return DISCONNECTED
        listener(DeviceOpened(id=self.name, device=self._device))
        listener(Ready(entries=plan.entries))
        for case in plan.cases:
            if self._fails(case):
                return DISCONNECTED
            rows = [
                Result(run="r", case=case, backend=entry.label, status="ok", device=self.name)
                if entry.label in self._can
                else Result(run="r", case=case, backend=entry.label, status="unavailable")
                for entry in plan.entries
            ]
            listener(CaseFinished(results=rows))
        return None

    def stop(self):
        pass


def gathered(plan, assignments):
    runner = Runner(plan)
    dispatch(assignments, runner.record)
    sort_and_prune(runner.report, plan, assignments)
    return runner.report.results


@pytest.mark.parametrize("seed", range(40))
def test_every_case_comes_once_however_slots_disconnect(seed):
    chance, plan = random.Random(seed), plan_of(["a"], cases=30)
    slots = [
        Scripted(f"n{n}", "nvidia", {"a"}, lambda case: chance.random() < 0.2)
        for n in range(1 + seed % 5)
    ]
    rows = gathered(plan, [Assignment("all", plan, slots, lambda device: True)])
    assert [row.case for row in rows] == plan.cases
    assert all(row.status == "ok" or "gone" in row.reason for row in rows)


def test_a_case_that_takes_every_slot_down_costs_only_its_own_rows():
    plan = plan_of(["a"], cases=9)
    slots = [Scripted(name, "amd", {"a"}, lambda case: case == plan.cases[4]) for name in "xy"]
    rows = gathered(plan, [Assignment("all", plan, slots, lambda device: True)])
    assert Counter(row.status for row in rows) == {"ok": 8, "failed": 1}
    assert rows[4].status == "failed"


def test_a_gap_stays_only_where_it_tells_the_user_something():
    plan = plan_of(["torch", "cuda_native", "ascendc", "aiter"])
    slots = [
        Scripted("gpu1", "nvidia", {"torch", "cuda_native"}),
        Scripted("gpu2", "nvidia", {"torch"}),
        Scripted("npu1", "ascend", {"torch", "ascendc"}),
    ]
    assignments = [Assignment(s.name, plan, [s], lambda d, s=s: d.host == s.name) for s in slots]
    gaps = [(row.backend, row.device) for row in gathered(plan, assignments) if row.status != "ok"]
    assert gaps == [
        ("aiter", "gpu1/none"),
        ("cuda_native", "gpu2/none"),
        ("aiter", "gpu2/none"),
        ("aiter", "npu1/none"),
    ]


def test_two_vendors_do_not_both_report_a_program_that_chose_the_cpu():
    plan = plan_of(["theirs"])
    assignments = [
        Assignment(v, plan, [Scripted("n", "cpu", {"theirs"})], lambda d, v=v: d.vendor == v, v)
        for v in ("nvidia", "cpu")
    ]
    rows = gathered(plan, assignments)
    assert [(row.device, row.status) for row in rows] == [
        ("nvidia/none", "unavailable"),
        ("n", "ok"),
    ]


@pytest.mark.parametrize(
    ("backends", "device", "expected"),
    [
        (
            "torch cuda_native ascendc",
            None,
            {"nvidia": "torch cuda_native", "ascend": "torch ascendc"},
        ),
        ("cuda_native hip_native", None, {"nvidia": "cuda_native hip_native"}),
        (
            "cpu_native torch",
            None,
            {"nvidia": "torch", "ascend": "torch", "cpu": "cpu_native torch"},
        ),
        ("torch", "cpu", {"cpu": "torch"}),
        ("hip_native", None, {"cpu": "hip_native"}),
        ("", None, {"nvidia": "", "ascend": "", "cpu": ""}),
    ],
)
def test_ray_gives_each_vendor_all_of_its_backends(backends, device, expected):
    needs(importlib.util.find_spec("ray"), "Ray")
    from xbench.runner.remote.ray_slots import divide

    plans = divide(plan_of(backends.split(), device=device), ["cpu", "nvidia", "ascend"])
    assert {v: " ".join(e.label for e in plan.entries) for v, plan in plans.items()} == expected
    assert {plan.settings.baseline for plan in plans.values()} == {backends.split(" ")[0] or None}
    for wanted, cause in (("cuda:1", "Ray chooses"), ("npu", "has no npu")):
        with pytest.raises(UsageError, match=cause):
            divide(plan_of(["torch"], device=wanted), ["cpu", "nvidia"])
