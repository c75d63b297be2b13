"""The rules for programmatic dependent launch, on a simulated GPU."""

import shutil
import subprocess

import pytest
import torch

from tests.support.kernels import reference_for
from tests.support.needs import needs
from tests.support.simulated_gpu import KERNEL_US, OVERLAP_US, SimulatedGpu
from xbench.errors import Wrong
from xbench.measure.check.checker import Checker
from xbench.measure.devices import cuda_driver
from xbench.measure.devices.dependent_launch import PRODUCER_PTX
from xbench.measure.kernel_session import KernelSession
from xbench.measure.session import Kernel
from xbench.measure.timing.late_producer import ends_of
from xbench.measure.timing.rotation import INPUT_GUARD, GuardedCopies
from xbench.ops.interface import Operand

MIB = 1 << 20
TIMERS = {"graph": {}, "gate": {"graphs": False}, "events": {"gates": False}}


def rmsnorm(gpu, how, x, weight, y):
    read = {"x": x, "weight": weight}

    def work():
        y.copy_(torch.nn.functional.rms_norm(read["x"], x.shape[-1:], read["weight"], eps))

    eps = reference().op_case.case.params["eps"]
    early = {
        "waits": lambda: read.update(weight=weight.clone()),
        "never_waits": work,
        "reads_early": lambda: read.update(x=x.clone()),
        "writes_early": y.zero_,
    }

    if how == "side_stream":
        gpu.on_spin.append(early["reads_early"])

    def launch():
        if how == "side_stream":
            return work()
        if how == "inner":
            gpu.launch()
        gpu.launch(early.get(how), None if how == "never_waits" else work, how != "plain")
        return gpu.synchronize() if how == "synchronises" else None

    return launch


def reference():
    return reference_for("rmsnorm", (4, 64), "float32")


@pytest.fixture
def checked(monkeypatch):
    def check(how, **traits):
        gpu, checker = SimulatedGpu(**traits), Checker(reference())
        monkeypatch.setattr(cuda_driver, "call", gpu.call)
        monkeypatch.setattr(cuda_driver, "has", lambda function: True)
        kernel = Kernel(lambda operands: rmsnorm(gpu, how, **operands), buffers=("y",))
        session = KernelSession(kernel, checker.reference.op_case, gpu, "cold")
        session.check(checker)
        return gpu, session, checker

    return check


@pytest.mark.parametrize("timer", TIMERS)
@pytest.mark.parametrize(
    ("how", "true_us"),
    [("plain", KERNEL_US), ("waits", KERNEL_US), ("inner", 2 * KERNEL_US - OVERLAP_US)],
)
def test_no_call_overlaps_the_one_before(checked, timer, how, true_us):
    gpu, session, checker = checked(how, **TIMERS[timer])
    session.start_timing(checker)
    gpu.separators = 0
    assert session.samples(2) == pytest.approx([true_us] * 2)
    method = session.method()
    assert method.name == timer
    if how == "waits" and timer != "events":
        assert method.overlapped_us == pytest.approx(
            true_us - OVERLAP_US * (1 - 1 / method.launches)
        )
    else:
        assert method.overlapped_us is None
    assert bool(gpu.separators) == (timer == "events" or (timer, how) == ("gate", "waits"))


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("never_waits", "does not wait for its producer"),
        ("writes_early", "does not wait for its producer: it wrote its outputs"),
        ("reads_early", "does not wait for its producer: it read its inputs"),
    ],
)
def test_an_access_before_the_wait_is_wrong(checked, how, reason):
    with pytest.raises(Wrong, match=reason):
        checked(how)


def test_calls_that_end_by_waiting_for_the_device_get_no_separator(checked):
    gpu, session, checker = checked("synchronises", gates=False)
    session.start_timing(checker)
    assert (session.samples(1), gpu.separators) == (pytest.approx([KERNEL_US]), 0)


def test_a_side_stream_is_not_taken_for_a_dependent_launch(checked):
    with pytest.raises(Wrong, match="side stream"):
        checked("side_stream")


def test_without_a_ptx_compiler_calls_are_separated_and_the_row_warns(checked):
    _, session, checker = checked("waits", graphs=False, ptx=False)
    session.start_timing(checker)
    assert session.samples(1) == pytest.approx([KERNEL_US])
    assert any("JIT_COMPILER_NOT_FOUND" in warning for warning in session.method().warnings)


def test_only_the_ends_of_a_tensor_are_hidden_and_no_byte_twice():
    memory = torch.empty(8 * MIB, dtype=torch.uint8)

    def ends(*tensors):
        start = memory.data_ptr()
        return [(end.start - start, end.stop - start) for end in ends_of(tensors)]

    assert ends(memory) == [(0, MIB), (7 * MIB, 8 * MIB)]
    assert ends(memory[8:16], memory[:10], memory[:4], memory[20:20]) == [(0, 16)]
    assert ends(memory[:400].view(torch.float32).view(10, 10)[:, :3].T) == [(0, 372)]


def test_the_producer_assembles(tmp_path):
    needs(shutil.which("ptxas"), "CUDA")
    (tmp_path / "producer.ptx").write_bytes(PRODUCER_PTX)
    subprocess.run(
        ["ptxas", "-arch=sm_90", "producer.ptx", "-o", "cubin"], cwd=tmp_path, check=True
    )
    assert b"xbench_producer" in (tmp_path / "cubin").read_bytes()


@pytest.mark.parametrize("device", ["cpu", "meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_copies_go_downwards_on_every_device(device):
    copies = GuardedCopies(Operand((4, 64), "float32"), 5, INPUT_GUARD, torch.device(device)).copies
    offsets = [copy.storage_offset() for copy in copies]
    assert offsets == sorted(set(offsets), reverse=True)
