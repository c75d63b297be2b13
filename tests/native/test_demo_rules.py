"""native/common's timer and checks, on a stand-in accelerator whose launches take just 30 µs."""

import itertools
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.demo import Served, read_tensor, run_demo, write_tensors
from xbench.toolchain.programs import host_compiler
from xbench.toolchain.target import sources_root


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, native = tmp_path_factory.mktemp("stand_in"), sources_root() / "native"
    sources, own = (native / "common").glob("*.cpp"), Path(__file__).with_name("demo_stand_in.cpp")
    (folder / "all.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    flags = ["-std=c++17", f"-I{native}", f"-I{native / 'include'}", "-o", "demo"]
    subprocess.run([*host_compiler(), *flags, "all.cpp", own], cwd=folder, check=True)
    return folder / "demo"


def softmax_moving(kib):
    return f"--op softmax --batch 1 --seq {kib} --hidden 128"


def repeat(demo, tmp_path, traits, flags):
    """The answer to a line that repeats the case, and the device's calls for it."""
    log = tmp_path / "calls"
    with log.open("w") as file, Served(demo, stderr=file, STAND_IN=traits) as served:
        served.send(f"{flags} --warmup 0 --iters 1")
        before = log.stat().st_size
        answer = served.send(f"{flags} --warmup 0 --iters 1")
        lines = [line for line in log.read_text()[before:].splitlines() if "chatter" not in line]
    runs = [(line, len(list(same))) for line, same in itertools.groupby(lines)]
    calls = ", ".join(f"{count} {line}" if line == "launch" else line for line, count in runs)
    return answer, calls


EVICTED = "gate 200, evict 4194304, start, replay, 34 launch, stop"
LED_IN = "gate 200, replay, {0} launch, start, replay, {0} launch, stop"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (softmax_moving(1024), LED_IN.format(36)),  # whole rotations of 4 copies
        (softmax_moving(1024) + " --cache hot", LED_IN.format(34)),
        (softmax_moving(64), EVICTED),  # the batch ends before the rotation of 64 does
        (softmax_moving(1), EVICTED),  # the rotation is not full
    ],
)
def test_a_repeated_line_costs_one_sample(demo, tmp_path, flags, expected):
    answer, calls = repeat(demo, tmp_path, "", flags)
    assert calls == expected
    assert (answer["samples_us"], answer["method"]) == ([30], "graph")
    assert answer["wall_us"] > 0


@pytest.mark.parametrize(
    ("traits", "method", "gates"),
    [
        ("no_graph", "gate", [200]),
        ("uncapturable", "gate", [200]),
        ("no_graph no_gate", "events", []),
        ("slow_host", "graph", [200, 400, 800]),
        ("slow_host no_graph", "gate", [800]),
    ],
)
def test_fallbacks_and_longer_gates(demo, tmp_path, traits, method, gates):
    answer, calls = repeat(demo, tmp_path, traits, softmax_moving(1))
    assert (answer["samples_us"], answer["method"]) == ([30], method)
    assert [int(call[5:]) for call in calls.split(", ") if call.startswith("gate")] == gates
    assert "warnings" not in answer


@pytest.mark.parametrize("device", ["processor", "accelerator"])
def test_launches_go_downwards_in_memory(demo, tmp_path, device):
    _, calls = repeat(demo, tmp_path, f"{device} addresses", softmax_moving(1024))
    addresses = [int(call[3:]) for call in calls.split(", ") if call.startswith("at ")]
    assert len(addresses) >= 2
    for address, following in itertools.pairwise(addresses):
        assert following < address or following - address > 1 << 20  # round the 4 copies


@pytest.mark.parametrize("timer", ["", "no_graph", "no_graph stuck"])
@pytest.mark.parametrize("launch", ["plain", "dependent"])
def test_no_launch_overlaps_the_one_before(demo, tmp_path, timer, launch):
    answer, calls = repeat(demo, tmp_path, f"hopper {timer} {launch}", softmax_moving(1))
    assert answer["samples_us"] == [30]
    if launch == "dependent" and "stuck" not in timer:
        assert answer["overlapped_us"] == pytest.approx(20 + 10 / answer["launches"], rel=1e-4)
    else:
        assert "overlapped_us" not in answer
    separated = "stuck" in timer or (timer, launch) == ("no_graph", "dependent")
    assert ("separator" in calls) == separated


@pytest.mark.parametrize("kib", [4, 3000, 5000])
@pytest.mark.parametrize(
    ("fault", "access"),
    [("", None), ("reads_early", "read its inputs"), ("writes_early", "wrote its outputs")],
)
def test_an_access_before_the_wait_is_wrong(demo, tmp_path, kib, fault, access):
    flags = [*softmax_moving(kib).split(), "--iters", "0", "--warmup", "0", "--outputs", tmp_path]
    _, answer = run_demo(demo, *flags, STAND_IN=f"hopper dependent {fault}")
    if access is None:
        assert not {"wrong", "error"} & set(answer)
    else:
        assert f"does not wait for its producer: it {access}" in answer["wrong"]


def test_a_host_that_never_gets_ahead_is_a_warning(demo):
    _, answer = run_demo(demo, "--iters", "1", "--warmup", "0", STAND_IN="stuck")
    assert "could not queue" in answer["warnings"][0]


def test_an_emulated_device_runs_and_shows_no_time(demo, tmp_path):
    answer, calls = repeat(demo, tmp_path, "emulated", softmax_moving(1))
    assert (answer["samples_us"], calls) == ([], "1 launch")
    assert "wall_us" not in answer
    assert run_demo(demo, "--describe", STAND_IN="emulated")[1]["emulated"] is True


def test_the_profiled_range_holds_one_launch(demo, tmp_path):
    _, calls = repeat(demo, tmp_path, "", softmax_moving(1) + " --profile")
    assert calls.endswith("stop, begin xbench softmax, 1 launch, end")


@pytest.mark.parametrize("kib", [4, 1024])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("", None),
        ("overruns", "wrote out of bounds, into the guard band after y"),
        ("underruns", "wrote out of bounds, into the guard band before y"),
        ("writes_input", "changed its input x"),
        ("nondeterministic", "launches on the same inputs disagree on y"),
    ],
)
def test_faults_are_seen(demo, tmp_path, kib, fault, reason):
    flags = [*softmax_moving(kib).split(), "--iters", "0", "--warmup", "0", "--outputs", tmp_path]
    status, answer = run_demo(demo, *flags, STAND_IN=fault)
    assert (status, answer.get("wrong")) == (1 if reason else 0, reason)


@pytest.mark.parametrize("cache", ["hot", "cold"])
@pytest.mark.parametrize("fault", ["", "no_counter", "host_counter"])
def test_a_repeated_mask_is_seen(demo, tmp_path, cache, fault):
    def wrong(hidden):
        flags = f"--op softmax_dropout --batch 1 --seq 1 --hidden {hidden} --cache {cache}"
        return run_demo(demo, *flags.split(), "--outputs", tmp_path, STAND_IN=fault)[1].get("wrong")

    assert wrong(512) == ("two launches gave the same dropout mask" if fault else None)
    assert wrong(8) is None, "masks this short can agree by chance"


@pytest.mark.parametrize(
    ("quant", "device", "poison"),
    [
        ("none", "", 0xFF),
        ("dynamic", "", 0x80),
        ("dynamic --quant-dtype fp8", "", 0xFF),
        ("dynamic --quant-dtype fp8", "fnuz", 0x80),
    ],
)
def test_unwritten_outputs_are_poison(demo, tmp_path, quant, device, poison):
    flags = ["--quant", *quant.split(), "--iters", "0", "--outputs", tmp_path]
    run_demo(demo, *flags, STAND_IN=f"idle newer {device}")
    assert set((tmp_path / "y.bin").read_bytes()) == {poison}


def test_the_gaps_between_strided_rows_are_guarded(demo, tmp_path):
    write_tensors(tmp_path, {"x": torch.arange(4.0), "weight": torch.ones(2)})
    flags = ["--batch", "1", "--seq", "2", "--hidden", "2", "--row-stride", "3", "--iters", "0"]
    flags += ["--inputs", tmp_path, "--outputs", tmp_path]
    # The kernel copies x as if it were dense.
    assert run_demo(demo, *flags, STAND_IN="newer")[0] == 0
    assert str(read_tensor(tmp_path, "y", torch.float32).tolist()) == "[0.0, 1.0, nan, 2.0]"
    assert run_demo(demo, *flags, STAND_IN="newer writes_gap")[1]["wrong"] == "changed its input x"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--op rmsnorm_backward", "no rmsnorm_backward kernel"),
        ("--quant dynamic --quant-dtype fp8", "feature fp8"),
        ("--quant static", "feature quant_static"),
        ("--quant group", "feature quant_group"),
        ("--weight-offset 1", "feature weight_offset"),
        ("--weight-dtype float32", "feature weight_dtype"),
        ("--row-stride 300", "feature row_stride"),
    ],
)
def test_kernels_get_no_form_that_they_do_not_name(demo, flags, cause):
    _, answer = run_demo(demo, *flags.split(), STAND_IN="fails")
    assert answer["unsupported"] is True and cause in answer["error"]


def test_describe_has_the_kernels_features(demo):
    assert run_demo(demo, "--describe", STAND_IN="")[1]["features"] == []
    assert run_demo(demo, "--describe", STAND_IN="newer")[1]["features"] == ["fp8", "row_stride"]


def test_failures_name_their_kind(demo):
    assert run_demo(demo, STAND_IN="fails") == (1, {"error": "the launch failed: error 700"})
    assert run_demo(demo, STAND_IN="refuses")[1]["unsupported"] is True
    assert run_demo(demo, "--op", "layernorm", STAND_IN="")[1]["unsupported"] is True
    assert run_demo(demo, STAND_IN="absent") == (1, {"error": "no device: plug one in"})
    status, described = run_demo(demo, "--describe", STAND_IN="absent")
    assert (status, described["device"], described["reason"]) == (0, None, "no device: plug one in")
