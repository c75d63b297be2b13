"""`--explain`."""

import pytest

from tests.support.command import by_backend, compare, xbench
from tests.support.reports import timed
from xbench.measure.explain.profiling import CALL, from_trace
from xbench.measure.explain.summary import summary
from xbench.schema.result import CPUS_IN_USE, Explanation, Step

SCRATCH = """import torch
def kernel(x, weight, eps):
    scratch = torch.zeros(1 << 20)
    return torch.rms_norm(x, x.shape[-1:], weight, eps)
"""


def test_on_a_cpu_it_gives_the_operators_and_the_memory(tmp_path):
    (tmp_path / "mine.py").write_text(SCRATCH)
    flags = ("--shape", "256x1024", "--device", "cpu", "--threads", 1, "--iters", 6, "--explain")
    backends = ("--backends", "torch_eager,cpu_native,mine=mine.py:kernel", "--output", "run.json")
    rows = by_backend(compare("rmsnorm", *flags, *backends, cwd=tmp_path))
    eager, native, mine = (row["explanation"] for row in rows.values())
    assert {step["name"]: step["count"] for step in eager["steps"]}.items() >= {
        "aten::mul": 2,
        "aten::rsqrt": 1,
    }.items()
    assert (native["steps"], native["peak_extra_bytes"]) == ([], 0)
    assert [step["name"] for step in mine["steps"]] == ["aten::zeros", "aten::rms_norm"]
    assert mine["peak_extra_bytes"] >= 4 << 20 > eager["peak_extra_bytes"] > 0
    assert mine["first_call_s"] > 0
    assert "aten::rsqrt" in xbench("report", "run.json", cwd=tmp_path).stdout


@pytest.mark.gpu
def test_on_a_gpu_it_tells_several_kernels_from_one():
    flags = ("--shape", "4096x4096", "--backends", "torch_eager,cuda_native", "--explain")
    eager, native = (row["explanation"]["steps"] for row in compare("rmsnorm", *flags)["results"])
    assert sum(step["count"] for step in eager) >= 5
    assert [(step["kind"], step["count"]) for step in native] == [("kernel", 1)]
    assert native[0]["registers"] > 0 and len(native[0]["grid"]) == 3


def test_a_gpus_work_is_matched_to_the_call_that_queued_it():
    def event(category, name, start, length=1, **arguments):
        return {"cat": category, "name": name, "ts": start, "dur": length, "args": arguments}

    events = []
    for call, start in enumerate((0, 100, 200, 300)):
        launch = {
            "grid": [4, 1, 1],
            "block": [128, 1, 1],
            "registers per thread": 32,
            "shared memory": 64,
        }
        number = 10 * call
        events += [
            event("user_annotation", CALL, start + 10, 20),
            event("cuda_runtime", "cudaLaunchKernel", start, correlation=number),
            event("kernel", "evict", start + 11, 5, correlation=number, **launch),
            event("cuda_driver", "cuLaunchKernel", start + 12, correlation=number + 1),
            event("kernel", "mine", start + 50, 7 + call, correlation=number + 1, **launch),
            event("cuda_runtime", "cudaMemsetAsync", start + 14, correlation=number + 2),
            event("gpu_memset", "Memset", start + 70, 2, correlation=number + 2),
            event("cuda_runtime", "cudaStreamSynchronize", start + 16, correlation=number + 3),
            event("cuda_runtime", "cudaDeviceSynchronize", start + 40, correlation=number + 4),
        ]
        for at, size in enumerate((512, 100, -512)):
            events.append(
                event(
                    "cpu_instant_event",
                    "[memory]",
                    start + 20 + at,
                    **{"Bytes": size, "Device Type": 1},
                )
            )
    found = from_trace(events, on_gpu=True)
    mine, memset = found.steps
    assert (mine.name, mine.count, mine.time_us, mine.registers, mine.grid) == (
        "mine",
        1,
        9,
        32,
        [4, 1, 1],
    )
    assert (memset.kind, found.host_waits, found.peak_extra_bytes) == ("memset", 1, 512)


@pytest.mark.parametrize(
    ("time_us", "kernels", "fields", "words"),
    [
        (3.0, 2, {}, "launch-bound"),
        (300.0, 4, {}, "4 kernels take as long as 3 passes"),
        (300.0, 1, {"local_bytes": 96}, "spills"),
        (105.0, 1, {}, "95% of what memory allows"),
        (300.0, 1, {}, None),
    ],
)
def test_the_sentence(time_us, kernels, fields, words):
    row = timed("mine", time_us, copy_us=100.0 if time_us > 10 else 1.0, empty_us=1.0)
    step = Step(name="k", kind="kernel", count=kernels, time_us=time_us, **fields)
    found = summary(row, Explanation(steps=[step]))
    assert found is None if words is None else words in found


@pytest.mark.parametrize(
    ("time_us", "steps_us", "fields", "sentence"),
    [
        (320.0, [5.0] * 3, {}, "Most of its time is spent outside its 3 operators."),
        (320.0, [300.0, 1.0], {}, None),
        (20.0, [1.5] * 9, {}, None),
        (5.0, [5.0], {}, None),
        (105.0, [105.0], {"warnings": [CPUS_IN_USE]}, None),
        (320.0, [160.0] * 2, {"warnings": [CPUS_IN_USE]}, None),
    ],
)
def test_no_sentence_goes_beyond_the_facts(time_us, steps_us, fields, sentence):
    row = timed("mine", time_us, copy_us=100.0, method="clock", **fields)
    steps = [Step(name="op", kind="operator", count=1, time_us=each) for each in steps_us]
    assert summary(row, Explanation(steps=steps)) == sentence
