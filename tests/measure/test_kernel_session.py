"""What a kernel is launched on while it is timed, on the CPU."""

import gc
import itertools
import mmap
import statistics
import time

import torch

import xbench
from tests.support.command import ROOT
from tests.support.kernels import reference_for, results_of
from xbench.measure import advice
from xbench.measure.check.reference import Reference
from xbench.measure.timing.clock import page_faults
from xbench.measure.timing.rotation import Rotation
from xbench.ops.bits import digest
from xbench.ops.traced.judge import Judge

SHAPE = (16, 256)


def correct(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def timed(kernel, shape=SHAPE, dtype="float32", **options):
    return results_of("rmsnorm", {"it": kernel}, shape, dtype, device="cpu", **options)["it"]


def test_a_cold_cache_rotates_every_operand_and_keeps_outputs_alive():
    seen = []

    def watched(x, weight, eps):
        y = correct(x, weight, eps)
        seen.append((x.data_ptr(), weight.data_ptr(), y.data_ptr()))
        return y

    assert timed(watched, iters=1).status == "ok"
    assert [len(set(addresses)) for addresses in zip(*seen[-128:], strict=True)] == [128] * 3
    seen.clear()
    assert timed(watched, iters=1, cache="hot").timing.cache == "hot"
    assert len({x for x, _, _ in seen}) == 1


def test_what_lies_past_an_input_is_not_the_next_launchs():
    seen = []

    def watched(x, weight, eps):
        seen.append(x.data_ptr())
        return correct(x, weight, eps)

    assert timed(watched, iters=1).status == "ok"
    steps = [after - before for before, after in itertools.pairwise(seen[-128:])]
    assert statistics.median(steps) < 0


def test_an_in_place_kernel_sees_the_cases_inputs_on_every_launch(monkeypatch):
    # Or the few launches on new inputs could not be told from one on an earlier launch's output.
    monkeypatch.setattr("xbench.measure.timing.new_inputs._MOST_SHRINKING", 0)
    seen = []

    def values(inputs):
        """In any order: the tests for remembered results move a few launches' values around."""
        return digest({k: inputs[k].flatten().sort().values for k in ("x", "residual")})

    def in_place(x, residual, weight, eps):
        seen.append(values({"x": x, "residual": residual}))
        residual += x
        x.copy_(correct(residual, weight, eps))

    in_place.in_place = True
    assert timed(in_place, dtype="float16", residual=True, cache="hot").status == "ok"
    references = (
        reference_for("rmsnorm", SHAPE, "float16", {"residual": True}, number=n) for n in (0, 1)
    )
    assert len(seen) > 128
    assert set(seen) == {values(each.inputs) for each in references}


def test_a_slow_first_call_is_in_no_sample():
    calls = []

    def compiles_first(x, weight, eps):
        time.sleep(0 if calls else 1)
        calls.append(None)
        return correct(x, weight, eps)

    timing = timed(compiles_first, cache="hot").timing
    assert max(timing.samples_us) * timing.launches < 1e6


def test_large_outputs_take_no_page_faults_once_timing_starts():
    faults = []

    def allocates(x, weight, eps):
        before = page_faults()
        y = correct(x, weight, eps)
        faults.append(page_faults() - before)
        return y

    row = timed(allocates, (2200, 4096))
    assert advice.PAGE_FAULTS not in row.warnings
    # Fresh pages for its 36 MB output would be 8,800 faults a call.
    assert statistics.median(faults[-10:]) < 10


def test_a_kernel_that_maps_fresh_pages_on_every_call_is_warned_of():
    def maps(x, weight, eps):
        with mmap.mmap(-1, 1 << 20) as fresh:
            fresh[::4096] = bytes(256)
        return correct(x, weight, eps)

    assert advice.PAGE_FAULTS in timed(maps, cache="hot").warnings


def test_a_finished_case_frees_its_tensors_without_the_cycle_collector():
    def live_copies():
        return sum(type(each) in (Rotation, Reference, Judge) for each in gc.get_objects())

    def fails(x, weight):
        raise RuntimeError

    def sweep():
        options = {"device": "cpu", "cache": "hot", "warmup": 0, "iters": 1}
        xbench.compare("rmsnorm", [correct, fails, lambda x, weight: x], "1..3x64", **options)
        problem = ROOT / "examples/problems/2_linear_relu.py"
        report = xbench.compare(problem, ["torch", lambda x, **weights: x], **options)
        assert [row.status for row in report.results] == ["ok", "wrong"]

    # A first import leaves a cycle through the frames that were running at the time.
    sweep()
    gc.collect()
    gc.disable()
    try:
        before = live_copies()
        sweep()
        assert live_copies() == before
    finally:
        gc.enable()


def test_one_buffer_for_every_output_is_warned_of():
    buffer = torch.empty(SHAPE)
    row = timed(lambda x, weight, eps: buffer.copy_(correct(x, weight, eps)), iters=1)
    assert row.status == "ok"
    assert advice.ONE_OUTPUT in row.warnings
