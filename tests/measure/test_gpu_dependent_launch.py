"""Programmatic dependent launch on a real GPU: a correct use gains nothing, and a race is wrong."""

import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from tests.support.command import by_backend, compare, strict_json, xbench
from xbench.measure import advice
from xbench.toolchain.source import compile_source
from xbench.toolchain.target import sources_root
from xbench.toolchain.targets import find_target

pytestmark = pytest.mark.gpu
SOURCE = Path(__file__).with_name("dependent_launch.cu")
# In the order of the source's enums.
LAUNCHES = ["plain", "waits", "never_waits", "reads_early", "writes_early", "inner"]
STREAMS = ["current", "null_stream", "uncapturable", "synchronised"]
FAULTS = {
    "never_waits": "wrote its outputs",
    "reads_early": "read its inputs",
    "writes_early": "wrote its outputs",
}
CASE = ["rmsnorm", "--shape", "16x4096", "--dtype", "bfloat16"]


@pytest.fixture(scope="module", autouse=True)
def hopper():
    if torch.version.hip or torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs an NVIDIA GPU of compute capability 9.0 or later")


def variants(launches, stream):
    """The flags for these variants, which are compiled side by side to save time."""
    definitions = [{"LAUNCH": launch, "STREAM": stream} for launch in launches]
    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_source, itertools.repeat(SOURCE), definitions))
    settings = [f"LAUNCH={','.join(launches)}", f"STREAM={stream}"]
    return ["--backends", SOURCE, *(f"--set={setting}" for setting in settings)]


def assert_verdicts(report, launches, method):
    rows = by_backend(report).values()
    for launch, row in zip(launches, rows, strict=True):
        assert launch in row["backend"]
        if launch in FAULTS:
            assert row["status"] == "wrong", row
            assert f"does not wait for its producer: it {FAULTS[launch]}" in row["reason"]
            continue
        assert row["status"] == "ok", row
        overlaps = launch == "waits" and method != "events"
        assert row["timing"]["method"] == method
        # With no graph only the times show an overlap, and another process can hide it.
        if not (overlaps and method == "gate" and advice.SHARED_DEVICE in row["warnings"]):
            assert (row["timing"]["overlapped_us"] is not None) == overlaps, row


@pytest.mark.parametrize(
    ("stream", "method", "launches"),
    [
        ("current", "graph", LAUNCHES),
        ("null_stream", "gate", LAUNCHES),
        ("synchronised", "events", LAUNCHES[:3]),
    ],
)
def test_verdicts_by_each_timer(stream, method, launches):
    report = compare(*CASE, *variants(launches, stream), "--iters", "6", status=1)
    assert_verdicts(report, launches, method)


def test_check_sees_the_race(tmp_path):
    flags = [*variants(LAUNCHES[:3], "current"), "--json"]
    done = xbench("check", *CASE, *flags, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    rows = [row for row in strict_json(done.stdout)["results"] if row["status"] != "unsupported"]
    for launch in LAUNCHES[:3]:
        own = [row for row in rows if f"LAUNCH={launch}" in row["backend"]]
        assert {row["status"] for row in own} == {"wrong" if launch in FAULTS else "ok"}
    assert all("does not wait" in row["reason"] for row in rows if row["status"] == "wrong")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The CUDA demo, with the test's kernel in place of ours."""
    folder, native = tmp_path_factory.mktemp("demo"), sources_root() / "native"
    fields = ("COMPILER", "FLAGS", "ARCHITECTURES")
    (folder / "build_info.h").write_text("".join(f'#define XBENCH_GPU_{n} ""\n' for n in fields))
    own = ("gpu/device.cu", "gpu/timing_kernels.cu", "gpu/plan_grid.cpp", "cuda/platform.cu")
    sources = [SOURCE, *(native / name for name in own), *(native / "common").glob("*.cpp")]
    nvcc = [*find_target("cuda").compiler(), "-std=c++17", "-arch=native"]
    nvcc += [f"-I{path}" for path in (folder, native, native / "include", native / "cuda")]

    def compile_one(source):
        subprocess.run([*nvcc, "-c", source, "-o", f"{source.name}.o"], cwd=folder, check=True)
        return f"{source.name}.o"

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, sources))
    subprocess.run([*nvcc, *objects, "-o", "demo"], cwd=folder, check=True)
    for (how, launch), (where, stream) in itertools.product(*map(enumerate, (LAUNCHES, STREAMS))):
        script = folder / f"{launch}-{stream}"
        script.write_text(f'#!/bin/sh\nLAUNCH={how} STREAM={where} exec "{folder}/demo" "$@"\n')
        script.chmod(0o755)
    return folder


@pytest.mark.parametrize(("stream", "method"), [("current", "graph"), ("uncapturable", "gate")])
def test_verdicts_in_a_demo(demo, stream, method):
    backends = ",".join(f"./{launch}-{stream}" for launch in LAUNCHES)
    report = compare(*CASE, "--backends", backends, "--iters", "6", status=1, cwd=demo)
    assert_verdicts(report, LAUNCHES, method)
