"""Reading a time from text, and from the slope of whole runs."""

import json
import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xbench.backends.user.readers import (
    NOT_LINEAR,
    Slope,
    Unreadable,
    read_gbench,
    read_nvbench,
    read_pattern,
)
from xbench.errors import Unsupported

DIGITS = r"(?P<time>[0-9.]+) (?P<unit>\w+)"


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-6, 1e6), st.sampled_from(["{:g}", "{:e}", "{:,.6f}", "{!r}"]))
def test_a_time_is_read_whole_or_refused(time_ms, form):
    text = form.format(time_ms)
    try:
        reading = read_pattern([f"took {text} ms"], DIGITS, None, 20)
    except Unreadable:
        assert "e" in text or "," in text
    else:
        assert reading.time_us == pytest.approx(float(text) * 1e3)


def test_a_sign_outside_the_group_counts():
    with pytest.raises(Unreadable, match="above zero"):
        read_pattern(["took -2 ms"], DIGITS, None, 20)


def nvbench_on_two_gpus():
    """Each time in µs is the block's size, plus 1000 on the second GPU."""

    def state(device, power):
        seconds = {"name": "value", "value": str((1000 * device + 2**power) * 1e-6)}
        return {
            "name": f"Device={device} BlockSize=2^{power}",
            "device": device,
            "axis_values": [{"name": "BlockSize", "type": "int64", "value": str(2**power)}],
            "summaries": [{"tag": "nv/cold/time/gpu/mean", "data": [seconds]}],
        }

    states = [state(device, power) for device in (0, 1) for power in (6, 8)]
    devices = [{"id": index, "name": "GPU"} for index in (0, 1)]
    return json.dumps({"devices": devices, "benchmarks": [{"name": "norm", "states": states}]})


@pytest.mark.parametrize(
    ("wanted", "device", "time_us", "warnings"),
    [
        ("BlockSize=64", 0, 64, 0),
        ("BlockSize=256", 1, 1256, 0),
        (r"BlockSize=2\^6", 1, 1064, 0),
        ("Device=1 BlockSize=64", 0, 1064, 1),
    ],
)
def test_nvbench_matches_on_axis_values_and_the_device(wanted, device, time_us, warnings):
    reading = read_nvbench(nvbench_on_two_gpus(), wanted, "cold", device)
    assert (reading.time_us, len(reading.warnings)) == (pytest.approx(time_us), warnings)


@pytest.mark.parametrize("wanted", ["BlockSize=2", "BlockSize=6", "8", "56"])
def test_part_of_a_number_matches_no_benchmark(wanted):
    with pytest.raises(Unsupported, match="None of its benchmarks"):
        read_nvbench(nvbench_on_two_gpus(), wanted, "cold", 0)


@pytest.mark.parametrize(
    ("context", "threads", "warns"),
    [
        ({}, 4, True),
        ({}, 1, False),
        ({"library_version": "v1.8.5"}, 4, True),
        ({"library_version": "v1.9.0"}, 4, False),
        ({"library_version": "1.10.0"}, 4, False),
    ],
)
def test_an_old_google_benchmark_divides_by_its_threads(context, threads, warns):
    run = {"name": "norm", "real_time": 250, "threads": threads}
    reading = read_gbench(json.dumps({"context": context, "benchmarks": [run]}), None)
    assert ["4 times as long" in warning for warning in reading.warnings] == [True] * warns


@pytest.mark.parametrize("cost_s", [1e-7, 2e-5, 3e-3, 0.5])
def test_the_slope_cancels_a_long_and_jittery_start(cost_s):
    noise = random.Random(0)
    slope = Slope(lambda iters: 3 * noise.uniform(1, 1.04) + iters * cost_s, 300, None)
    slope.calibrate()
    readings = [slope.sample() for _ in range(6)]
    assert statistics.median(r.time_us for r in readings) == pytest.approx(cost_s * 1e6, rel=0.03)
    assert readings[0].warnings == []


def test_nonlinear_wall_time_is_flagged():
    slope = Slope(lambda iters: 0.1 + 1e-9 * iters**3, 300, None)
    slope.calibrate()
    assert slope.sample().warnings == [NOT_LINEAR]
