"""Which timer a GPU kernel gets, and that none can slip out of it."""

import pytest
import torch

from tests.support.command import by_backend, compare
from tests.support.kernels import GPU_DEMO, GPU_LAUNCHER, reference_for, results_of
from xbench.ops.bits import digest

pytestmark = pytest.mark.gpu
SHAPE = (2048, 4096)


def correct(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def test_inputs_are_the_same_bytes_as_on_the_cpu():
    for op, params in (("layernorm", {"residual": True}), ("softmax_dropout", {"axis": 0})):
        for dtype in ("float16", "bfloat16", "float32"):
            here, there = (
                reference_for(op, (300, 1001), dtype, params, device).inputs
                for device in ("cpu", "cuda")
            )
            assert all(torch.equal(here[name], there[name].cpu()) for name in here)
            assert digest(here) == digest(there)


@pytest.mark.parametrize("cache", ["cold", "hot"])
def test_every_kind_of_backend_is_timed_by_graph_replay(cache):
    backends = ["torch", "torch_eager", GPU_DEMO, GPU_LAUNCHER]
    flags = ["--shape", "1x4096,2048x4096", "--residual", "--cache", cache, "--iters", "6"]
    for row in compare("rmsnorm", "--backends", ",".join(backends), *flags)["results"]:
        assert (row["status"], row["timing"]["method"]) == ("ok", "graph"), row
        assert min(row["timing"][key] for key in ("copy_us", "empty_us", "wall_us")) > 0


def test_a_launch_on_the_default_stream_is_timed_behind_a_gate():
    def on_default_stream(x, weight, eps, y):
        with torch.cuda.stream(torch.cuda.default_stream()):
            y.copy_(correct(x, weight, eps))

    def partly_on_default_stream(x, weight, eps, y):
        with torch.cuda.stream(torch.cuda.default_stream()):
            result = correct(x, weight, eps)
        y.copy_(result)

    for row in results_of("rmsnorm", [on_default_stream, partly_on_default_stream], SHAPE).values():
        assert (row.status, row.reason) == ("ok", None)
        assert row.timing.method == "gate"
        assert any("gate" in warning for warning in row.warnings)


def test_a_kernel_that_waits_for_the_device_is_timed_in_full():
    def waits(x, weight, eps):
        return correct(x, weight, eps + 0 * x[0, 0].item())

    row = results_of("rmsnorm", [waits], SHAPE)["waits"]
    assert (row.status, row.timing.method) == ("ok", "events")


def test_a_side_stream_is_wrong_unless_it_is_forked_and_joined():
    side = torch.cuda.Stream()

    def on_side(fork, join):
        def kernel(x, weight, eps, y):
            main = torch.cuda.current_stream()
            if fork:
                side.wait_stream(main)
            with torch.cuda.stream(side):
                y.copy_(correct(x, weight, eps))
            if join:
                main.wait_stream(side)

        return kernel

    kernels = {f"{fork} {join}": on_side(fork, join) for fork in (0, 1) for join in (0, 1)}
    rows = results_of("rmsnorm", {**kernels, "after": correct}, SHAPE)
    for label in ("0 0", "0 1", "1 0"):
        assert rows[label].status == "wrong", rows[label]
        assert "side stream" in rows[label].reason
        assert rows[label].speedup is None
    for label in ("1 1", "after"):
        assert (rows[label].status, rows[label].timing.method) == ("ok", "graph")
    # The failed captures have left the random generator usable.
    assert torch.rand(4, device="cuda").max() < 1


def test_an_in_place_kernel_sees_the_cases_inputs_on_every_launch():
    def in_place(x, residual, weight, eps):
        residual += x
        x.copy_(correct(residual, weight, eps))

    in_place.in_place = True
    for shape in ((8, 512), SHAPE):
        row = results_of("rmsnorm", [in_place], shape, "float16", residual=True, iters=20)[
            "in_place"
        ]
        assert (row.status, row.timing.method) == ("ok", "graph")


def test_a_mask_that_a_replay_repeats_is_wrong():
    def seeded_on_the_host(x, mask, divisor, drop):
        calls.append(None)
        scores = x / divisor + mask
        probs = scores.softmax(-1)
        keep = uniform.roll(1009 * len(calls)).view(x.shape) >= drop
        return probs * keep / (1 - drop), scores, probs, keep

    calls, uniform = [], torch.rand(256 * 512, device="cuda")
    row = results_of("softmax_dropout", [seeded_on_the_host], (256, 512))["seeded_on_the_host"]
    assert row.status == "wrong"
    assert "repeats the mask of an earlier call or replay" in row.reason


def test_an_illegal_access_costs_its_own_row_only(tmp_path):
    (tmp_path / "wild.py").write_text(
        "import triton\nimport triton.language as tl\n"
        "@triton.jit\ndef poke(y):\n    tl.store(y + (1 << 44), 1.0)\n"
        "def norm(x, weight, y):\n    poke[(1,)](y)\n"
    )
    backends = f"torch,wild.py:norm,{GPU_LAUNCHER},{GPU_DEMO}"
    report = compare("rmsnorm", "--backends", backends, "--shape", "64x256", status=1, cwd=tmp_path)
    rows = by_backend(report)
    wild = rows.pop("wild.py:norm")
    assert wild["status"] == "failed"
    assert "faulted the device" in wild["reason"]
    assert [row["status"] for row in rows.values()] == ["ok"] * 3


def test_profile_runs_one_launch_of_each_kind():
    flags = ["--backends", f"torch,{GPU_DEMO}", "--shape", "64x256", "--profile", "--iters", "6"]
    assert [row["status"] for row in compare("rmsnorm", *flags)["results"]] == ["ok", "ok"]
