"""The demo contract of docs/own-programs.md, through the real CPU demo."""

import os
import shlex

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.command import QUICK, compare
from tests.support.demo import DTYPES, Served, read_tensor, run_demo, write_tensors
from xbench.toolchain.build import build

ONE_SAMPLE = ["--warmup", "0", "--iters", "1"]
TINY = ["--batch", "1", "--seq", "2", "--hidden", "4", *ONE_SAMPLE]


@pytest.fixture(scope="module")
def demo():
    return build("cpu").demo


@pytest.fixture(scope="module")
def served(demo):
    with Served(demo) as process:
        yield process


def test_a_bare_run(demo):
    status, answer = run_demo(demo)
    assert (status, len(answer["samples_us"]), answer["method"]) == (0, 20, "clock")
    assert min(answer["samples_us"]) > 0


def test_describe(demo):
    status, answer = run_demo(demo, "--describe")
    assert (status, answer["vendor"], answer["emulated"]) == (0, "cpu", False)
    forward = ["rmsnorm", "layernorm", "softmax", "softmax_dropout"]
    assert answer["ops"] == [*forward, "rmsnorm_backward", "layernorm_backward"]
    assert {"backward", "fp8", "row_stride"} < set(answer["features"])
    assert answer["dtypes"] == list(DTYPES)
    assert answer["device"] and "--serve" in answer["flags"]
    assert set(answer["build"]) == {"compiler", "flags", "architecture"}
    assert "XBENCH_CPU_ISA" in run_demo(demo, "--describe", XBENCH_CPU_ISA="sse")[1]["reason"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--hiden 3", "--hiden is not a flag of rmsnorm"),
        ("rmsnorm", "expected a flag"),
        ("--hidden", "--hidden needs a value"),
        ("--hidden -1", "whole number"),
        ("--hidden 12x", "whole number"),
        ("--hidden 99999999999999999999999", "whole number"),
        ("--iters 1000001", "to 1000000"),
        ("--threads 0", "from 1"),
        ("--seq 1 --seq=2", "given twice"),
        ("--dtype half", "one of float32, float16, bfloat16"),
        ("--eps nan", "--eps must be"),
        ("--eps -1", "--eps must be"),
        ("--residual false", "takes no value"),
        ("--op layernorm --rstd", "--rstd is not a flag of layernorm"),
        ("--group 8", "from 16 to 1024"),
        ("--group 48", "a power of two"),
        ("--quant group --hidden 192", "--group 128 does not divide --hidden 192"),
        ("--quant-dtype e5m2", "one of int8, fp8"),
        ("--weight-offset inf", "--weight-offset must be"),
        ("--row-stride 255", "at least --hidden 256"),
        ("--op softmax --row-stride 300", "--row-stride is not a flag of softmax"),
        ("--op softmax_dropout --drop 1", "--drop must be"),
        ("--op softmax_dropout --divisor 0", "--divisor must be"),
        ("--device 1", "--device 0"),
        ("--inputs /no/such/folder", "cannot open /no/such/folder/x.bin"),
        ("--outputs /no/such/folder", "cannot make /no/such/folder"),
        ("--serve --hidden 3", "--hidden is not a flag of --serve"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(demo, line, cause):
    status, answer = run_demo(demo, *line.split())
    assert (status, list(answer)) == (1, ["error"])
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--op swiglu", "one of rmsnorm"),
        ("--reduce seq", "last axis only"),
        ("--op rmsnorm_backward --quant dynamic", "has no backward"),
        ("--row-stride 1000000000000", "MiB free"),
        ("--row-stride 100000000000000", "too many for memory"),
        ("--batch 1000000 --seq 1000000", "MiB free"),
        ("--batch 4294967296 --seq 4294967296", "too many for memory"),
        ("--batch 4294967296 --seq 4294967296 --hidden 0", "too many for memory"),
    ],
)
def test_what_cannot_run_is_unsupported(served, line, cause):
    answer = served.send(line)
    assert answer["unsupported"] is True
    assert cause in answer["error"]


@pytest.mark.parametrize("count", [0, 7, 9])
def test_a_file_of_the_wrong_size_is_refused_and_the_case_is_kept(served, tmp_path, count):
    flags = ["--op", "softmax", *TINY]
    write_tensors(tmp_path, {"x": torch.zeros(8)})
    served.ask(*flags, "--inputs", tmp_path)
    write_tensors(tmp_path, {"x": torch.ones(count)})
    error = served.ask(*flags, "--inputs", tmp_path)["error"]
    assert f"x.bin has {4 * count} bytes, but the case needs 32" in error
    served.ask(*flags, "--outputs", tmp_path)
    assert read_tensor(tmp_path, "y", torch.float32).tolist() == [0.25] * 8


def test_a_pipe_is_not_waited_for(served, tmp_path):
    os.mkfifo(tmp_path / "x.bin")
    assert "not a plain file" in served.ask("--inputs", tmp_path)["error"]


def test_the_harness_exchange(served, tmp_path):
    out = tmp_path / "it's, a $folder"
    write_tensors(out, {"y": torch.zeros(1000)})
    flags = ["--op", "softmax", *TINY]
    with (out / "y.bin").open("rb", buffering=0) as held:
        for x in torch.randn(2, 2, 4):
            write_tensors(tmp_path, {"x": x})
            first = served.ask(*flags, "--inputs", tmp_path, "--outputs", out)
            assert "wrong" not in first
            again = served.ask(*flags)
            assert len(again["samples_us"]) == 1
            assert again["launches"] == first["launches"] <= 127
            held.seek(0)
            y = torch.frombuffer(bytearray(held.read()), dtype=torch.float32)
            torch.testing.assert_close(y.view(2, 4), x.softmax(-1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_its_own_data_is_varied_and_follows_the_seed(served, tmp_path, dtype):
    def y_for(seed):
        flags = ["--dtype", dtype, "--seq", 1200, "--cache", "hot", "--seed", seed, *ONE_SAMPLE]
        served.ask(*flags, "--outputs", tmp_path)
        return read_tensor(tmp_path, "y", DTYPES[dtype]).float().view(-1, 256)

    y = y_for(1)
    assert ((y.std(-1) - 1).abs() < 0.3).all()
    assert not torch.equal(y, y_for(2))
    assert torch.equal(y, y_for(1))


@pytest.mark.parametrize("op", ["layernorm", "layernorm_backward"])
def test_its_own_data_is_the_same_whatever_the_stride(served, tmp_path, op):
    def outputs_with(stride):
        flags = ["--op", op, "--seq", 1200, "--hidden", 251, "--cache", "hot", *ONE_SAMPLE]
        assert "wrong" not in served.ask(*flags, "--row-stride", stride, "--outputs", tmp_path)
        return torch.cat(
            [read_tensor(tmp_path, it.stem, torch.float32) for it in tmp_path.iterdir()]
        )

    # Equal, so neither holds a NaN from a gap.
    assert torch.equal(outputs_with(0), outputs_with(2001))


@pytest.mark.parametrize("empty", ["--batch", "--seq", "--hidden"])
@pytest.mark.parametrize(
    "op",
    [
        "rmsnorm --rstd",
        "layernorm --quant smooth",
        "softmax --reduce seq",
        "softmax_dropout",
        "rmsnorm --quant group --row-stride 300 --weight-offset 1",
    ],
)
def test_no_elements_give_empty_outputs(served, tmp_path, op, empty):
    flags = ["--op", *op.split(), empty, 0, "--cache", "hot", *ONE_SAMPLE, "--outputs", tmp_path]
    assert not {"error", "wrong"} & set(served.ask(*flags))
    assert (tmp_path / "y.bin").stat().st_size == 0


@pytest.mark.parametrize("moved", [2, 100_002, 80_000_006])
def test_the_copy_copies(served, tmp_path, moved):
    x = torch.randint(0, 255, (moved // 2,), dtype=torch.uint8)
    write_tensors(tmp_path, {"x": x})
    flags = ["--op", "copy", "--bytes", moved, *ONE_SAMPLE]
    assert served.ask(*flags, "--inputs", tmp_path, "--outputs", tmp_path)["samples_us"][0] > 0
    assert torch.equal(read_tensor(tmp_path, "y", torch.uint8), x)


def test_an_empty_launch_is_timed(served):
    assert served.ask("--op", "empty", *ONE_SAMPLE)["samples_us"][0] > 0


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(alphabet="ab \t'\"\\#é", max_size=12))
def test_lines_split_as_in_a_shell(served, text):
    line = f"--inputs=/none/{text}"
    error = served.send(line)["error"]
    try:
        words = shlex.split(line)
    except ValueError:
        assert error.startswith("the line ")
        return
    if len(words) == 1:
        assert error.startswith(f"cannot open {words[0].removeprefix('--inputs=')}/x.bin")
    else:
        assert error == f"expected a flag, not '{words[1]}': see --help"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.binary(max_size=12).map(lambda data: data.replace(b"\n", b"")))
def test_any_bytes_get_one_strict_answer(served, data):
    assert served.send(b"x" + data)["error"]


def test_a_demos_overlapped_time_reaches_its_row(demo, tmp_path):
    add_field = """sed -u 's/^{"samples_us"/{"overlapped_us": 0.25, "samples_us"/'"""
    (tmp_path / "overlaps").write_text(f'#!/bin/sh\n"{demo}" "$@" | {add_field}\n')
    (tmp_path / "overlaps").chmod(0o755)
    flags = ["--backends", f"./overlaps,{demo}", "--shape", "2x64", *QUICK]
    rows = compare("rmsnorm", *flags, cwd=tmp_path)["results"]
    assert [row["timing"]["overlapped_us"] for row in rows] == [0.25, None]
