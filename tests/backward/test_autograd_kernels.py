"""Kernels that autograd differentiates: only their backward is timed, and some have none."""

import pytest
import torch

import xbench
from tests.support import jobs
from tests.support.backward import reasons
from tests.support.gallery.backward import rms_forward, rms_with
from tests.support.kernels import reference_for
from tests.support.simulated_gpu import KERNEL_US, SimulatedGpu
from xbench.backends.binding import kernel_of
from xbench.errors import Unsupported
from xbench.measure.check.checker import Checker
from xbench.measure.devices import cuda_driver
from xbench.measure.kernel_session import KernelSession
from xbench.measure.timing import clock
from xbench.python_request import backend_from

CASE = "rmsnorm_backward", (4, 64), "float32"
TIMERS = {"graph": {}, "gate": {"graphs": False}, "events": {"gates": False}}


def launched_by(launch, dependent=False):
    """Each pass is one launch. The backward spoils its gradient and what was saved."""

    # The simulated producer writes to outputs that were freed, which a GPU's allocator keeps.
    kept = []

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            y, ctx.rstd = torch.empty_like(x), torch.empty(len(x))
            ctx.save_for_backward(x, weight)
            own = x.data, weight.data, y.data, ctx.rstd

            def work(x=own[0], weight=own[1], outputs=own[2:]):
                for output, value in zip(outputs, rms_forward(x, weight, eps), strict=True):
                    output.copy_(value)

            launch("forward", work, False)
            return y

        @staticmethod
        def backward(ctx, grad_y):
            (x, weight), rstd = (each.data for each in ctx.saved_tensors), ctx.rstd
            kept.append(grad_weight := torch.empty_like(weight))

            def work():
                found = rms_with(x, weight, grad_y, rstd)
                grad_y.copy_(found[0]), grad_weight.copy_(found[1]), rstd.zero_(), x.zero_()

            launch("backward", work, dependent)
            return grad_y, grad_weight, None

    return Norm.apply


def sampled(function, device):
    """Three samples, with every check that a run makes around them."""
    job, checker = jobs.cpu_job(*CASE), Checker(reference_for(*CASE))
    with torch.no_grad():
        session = KernelSession(kernel_of(function, job), job.op_case, device or job.device, "cold")
        session.check(checker)
        session.start_timing(checker)
        samples = session.samples(3)
        session.check_sample(checker)
        session.recheck(Checker(reference_for(*CASE, number=1), checker))
    return samples, session.method()


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize("timer", TIMERS)
def test_on_a_gpu_each_timer_sees_the_backward_alone_and_cold(monkeypatch, timer, dependent):
    gpu, log = SimulatedGpu(**TIMERS[timer]), []
    monkeypatch.setattr(cuda_driver, "call", gpu.call)
    monkeypatch.setattr(cuda_driver, "has", lambda function: True)
    monkeypatch.setattr(gpu, "evict", lambda: log.append("evict"))

    def launch(name, work, dependent):
        gpu.launch(None, lambda: (log.append(name), work()), dependent)

    samples, method = sampled(launched_by(launch, dependent), gpu)
    assert (method.name, samples) == (timer, [KERNEL_US] * 3) and method.launches > 1
    last, count = len(log) - log[::-1].index("evict") - 1, method.launches
    assert (
        log[last - count : last + count + 1]
        == ["forward"] * count + ["evict"] + ["backward"] * count
    )


def test_on_a_cpu_the_clock_sees_the_backward_alone(monkeypatch):
    now_ns = [0]

    def launch(name, work, dependent):
        now_ns[0] += {"forward": 7_000_000, "backward": 1_000_000}[name]
        work()

    monkeypatch.setattr(clock.time, "perf_counter_ns", lambda: now_ns[0])
    assert sampled(launched_by(launch), None)[0] == [1000] * 3


class ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        return rms_forward(x, weight, eps)[0]


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (ForwardOnly, "no backward pass: You must implement"),
        (
            lambda x, weight: torch.empty_like(x),
            "no backward pass: autograd did not see how it made y",
        ),
        (lambda x, weight: torch.empty_like(x) * weight, "autograd gives no gradient for x"),
        (lambda x, weight, y: None, "no backward pass: it writes into y"),
        (lambda x, weight, d: None, "a backward function names grad_y"),
        (lambda dy, x, weight: None, r"such as lambda grad_y, x, weight: function\(grad_y, x, w"),
    ],
)
def test_with_no_backward_it_is_unsupported(kernel, reason):
    with pytest.raises(Unsupported, match=reason):
        backend_from(kernel).prepare(jobs.cpu_job(*CASE)).run(reference_for(*CASE).inputs)


@pytest.mark.parametrize(
    ("ops", "given"), [(None, "rmsnorm"), (("rmsnorm",), "rmsnorm"), ((CASE[0],), CASE[0])]
)
def test_a_backend_gets_the_backward_job_only_if_it_lists_that_op(ops, given):
    seen = []

    class Plugin(xbench.Backend):
        def function(self, job):
            seen.append((job.op.name, job.forward.op.name))
            return lambda x, weight, eps: rms_forward(x, weight, eps)[0]

    (plugin := Plugin(name="plugin", ops=ops)).check_op(CASE[0])
    assert (reasons([plugin], *CASE), seen) == ([None], [(given, "rmsnorm")])
