"""Noticing other work on the CPUs, with made-up clocks."""

from types import SimpleNamespace

import pytest

from xbench.measure import advice
from xbench.measure.devices import cpu


@pytest.mark.parametrize(
    ("threads", "span_s", "others_s", "busy"),
    [
        (2, 2.0, 0.6, True),
        (2, 2.0, 0.4, False),
        (1, 2.0, 2.0, False),
        (1, 2.0, 3.0, True),
        (2, 0.1, 0.06, True),
        (2, 0.04, 0.02, False),  # Two ticks may be rounding.
    ],
)
def test_work_beyond_the_spare_cpus_is_seen_in_any_span(
    monkeypatch, threads, span_s, others_s, busy
):
    device, clock, others = cpu.Cpu("host", threads), iter([0, span_s]), iter([0, others_s])
    monkeypatch.setattr(cpu, "os", SimpleNamespace(sched_getaffinity=lambda _: {4, 5}))
    monkeypatch.setattr(cpu, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(cpu, "_others_s", lambda cpus: next(others))
    with device.watch() as conditions:
        pass
    assert conditions.warnings == [advice.BUSY_CPUS] * busy
