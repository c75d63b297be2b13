"""What only an Ascend NPU can show. test_kernels.py also runs on one."""

import pytest

from tests.support.command import by_backend, compare

pytestmark = pytest.mark.npu
SIZE = ("--shape", "4096x4096")


def rows_of(op, backends, *flags):
    report = compare(op, "--backends", backends, "--strict", *flags)
    assert {device["vendor"] for device in report["devices"].values()} == {"ascend"}
    assert {row["status"] for row in report["results"]} == {"ok"}
    return report


def test_every_backend_is_timed_on_the_one_device():
    rows = by_backend(rows_of("rmsnorm", "torch,torch_npu,ascendc,pyasc", *SIZE))
    assert len({row["device"] for row in rows.values()}) == 1
    assert {name: row["timing"]["method"] for name, row in rows.items()} == {
        "torch": "graph",
        "torch_npu": "graph",
        "ascendc": "graph",
        "pyasc": "events",
    }
    assert any("includes the host's" in warning for warning in rows["pyasc"]["warnings"])


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
@pytest.mark.parametrize("quant", ["none", "dynamic", "smooth"])
def test_torch_npu(op, quant):
    flags = ["--dtype", "float16,bfloat16", "--residual", "--quant", quant, "--iters", "1"]
    rows_of(op, "torch_npu", *SIZE, *flags)


def test_pyasc_on_the_hard_shapes():
    flags = ["--dtype", "float16,float32", "--residual", "--rstd", "--iters", "1"]
    rows_of("rmsnorm", "pyasc", "--shape", "3x1,83x10,3x1001,1x1000003,70000x8", *flags)


def test_more_than_2_to_the_31_elements():
    rows_of("rmsnorm", "ascendc", "--shape", "175000x12288", "--iters", "1", "--timeout", "500")


def test_profile():
    rows_of("rmsnorm", "torch_npu,ascendc", *SIZE, "--iters", "1", "--profile")


def test_the_simulator():
    report = rows_of("rmsnorm", "ascendc", "--shape", "3x65", "--run-mode", "sim")
    assert by_backend(report)["ascendc"]["timing"] is None
