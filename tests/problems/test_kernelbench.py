"""One KernelBench problem: its sizes, its weights and its state."""

import shlex

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import xbench
from tests.support import command
from tests.support.jobs import cpu_job
from tests.support.problems import CPU, FAST, SCALE, solution_of, write
from xbench.backends.user.function import CallableBackend
from xbench.errors import Wrong
from xbench.measure.advice import WEIGHTS_GUESSED
from xbench.measure.check.reference import Reference
from xbench.ops.interface import Unsuitable
from xbench.schema.result import ONLY_PYTORCH

BLOCK = """
    class Model(nn.Module):
        def __init__(self, width, shape):
            super().__init__()
            self.linear = nn.Linear(width, width)
            self.first, self.second = nn.BatchNorm1d(width), nn.LayerNorm(width)
            self.bias = nn.Parameter(torch.randn(shape))

        def forward(self, x, power):
            return self.second(self.first(self.linear(x)).relu() + self.bias) * power

    batch_size, width = 24, 16
    shape = (1, width)

    def get_inputs():
        return [torch.rand(batch_size, width), 1.5]

    def get_init_inputs():
        return [width, shape]
"""
QUICK = {"warmup": 0, "iters": 1, "cache": "hot", "device": "cpu", "threads": 1}


class SameNames(nn.Module):
    """Its weights are drawn in another order, so only their names can be right."""

    def __init__(self, width, shape):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(shape))
        self.linear = nn.Linear(width, width)
        self.first, self.second = nn.BatchNorm1d(width), nn.LayerNorm(width)

    def forward(self, x, power):
        return self.second(self.first(self.linear(x)).relu() + self.bias) * power


class OtherNames(nn.Module):
    def __init__(self, width, shape):
        super().__init__()
        self.fc = nn.Linear(width, width)
        self.gamma1, self.beta1 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.gamma2, self.beta2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.shift = nn.Parameter(torch.randn(shape).flatten())

    def forward(self, x, power):
        x = F.batch_norm(self.fc(x), None, None, self.gamma1, self.beta1, training=True)
        return F.layer_norm(x.relu() + self.shift, x.shape[1:], self.gamma2, self.beta2) * power


class Prepared(nn.Module):
    """It transposes one weight as it is built, and copies another in its first call."""

    def __init__(self, width, shape):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.linear.weight.data = self.linear.weight.data.T.contiguous()
        self.first, self.second = nn.BatchNorm1d(width), nn.LayerNorm(width)
        self.bias, self.kept = nn.Parameter(torch.randn(shape)), None

    def forward(self, x, power):
        if self.kept is None:
            self.kept = self.second.weight * power
        x = self.first(x @ self.linear.weight + self.linear.bias).relu() + self.bias
        return F.layer_norm(x, x.shape[1:], self.kept, self.second.bias * power)


class Folded(nn.Module):
    """Its norms are in another order. It folds one as it is built, and scales a weight in place."""

    def __init__(self, width, shape):
        super().__init__()
        self.linear = nn.Linear(width, width).double()
        self.post, self.pre = nn.LayerNorm(width), nn.BatchNorm1d(width)
        self.register_buffer("halved", self.post.weight.detach() / 2)
        self.bias, self.is_ready = nn.Parameter(torch.randn(shape)), False

    def forward(self, x, power):
        if not self.is_ready:
            self.bias.data.mul_(4)
            self.is_ready = True
        x = self.pre(self.linear(x.to(self.linear.weight.dtype)).to(x.dtype)).relu() + self.bias / 4
        return F.layer_norm(x, x.shape[1:], 2 * self.halved, self.post.bias) * power


class ScalesInPlace(SameNames):
    def __init__(self, width, shape):
        super().__init__(width, shape)
        self.second.weight.data.mul_(1.5)
        self.second.bias.data.mul_(1.5)

    def forward(self, x, power):
        return super().forward(x, 1)


class StartsScaled(SameNames):
    def __init__(self, width, shape):
        super().__init__(width, shape)
        nn.init.constant_(self.second.weight, 1.5)
        nn.init.zeros_(self.second.bias)

    def forward(self, x, power):
        x = self.first(self.linear(x)).relu() + self.bias
        return F.layer_norm(x, x.shape[1:], self.second.weight, self.second.bias * power)


class Reshaped(SameNames):
    def __init__(self, width, shape):
        super().__init__(width, shape)
        self.second = nn.LayerNorm((2, width // 2))

    def forward(self, x, power):
        x = self.first(self.linear(x)).relu() + self.bias
        return self.second(x.view(len(x), 2, -1)).flatten(1) * power


class NoNormWeight(SameNames):
    def forward(self, x, power):
        x = self.first(self.linear(x)).relu() + self.bias
        return F.layer_norm(x, x.shape[1:]) * power


def on_hard_inputs(path, kind):
    """The one session meets each set in turn, as in `check`."""
    job, count = cpu_job(str(path), (), "float32"), 0
    op_case = job.op_case
    with CallableBackend(name="a", target=kind).prepare(job) as session, torch.no_grad():
        for input_set in op_case.hard_input_sets(0)[:3]:
            try:
                inputs = input_set.tensors(torch.device("cpu"))
            except Unsuitable:
                continue
            Reference(op_case, inputs, input_set).check(session.run(inputs))
            count += 1
    return count


@pytest.mark.parametrize(
    "kind", [SameNames, OtherNames, Prepared, Folded, ScalesInPlace, StartsScaled, Reshaped]
)
def test_weights_reach_a_solution_by_name_or_by_seed(tmp_path, kind):
    path = write(tmp_path / "block.py", BLOCK)
    report = xbench.compare(path, ["torch", kind], dtype=["float32", "bfloat16"], **QUICK)
    assert [(row.status, row.reason) for row in report.results] == [("ok", None)] * 4
    assert all("changes its input" not in " ".join(row.warnings) for row in report.results)
    assert on_hard_inputs(path, kind) == 3


def test_a_problem_may_scale_its_own_weight_as_it_is_built(tmp_path):
    line = "            self.bias ="
    text = BLOCK.replace(line, f"            self.second.weight.data.mul_(3)\n{line}")
    rows = xbench.check(write(tmp_path / "block.py", text), ["torch"], width=16).results
    assert [(row.status, row.reason) for row in rows] == [("ok", None)]


def test_only_other_weights_show_a_norm_that_ignores_its_own(tmp_path):
    path = write(tmp_path / "block.py", BLOCK)
    (row,) = xbench.compare(path, [NoNormWeight], **QUICK).results
    assert (row.status, row.allclose.passed, row.allclose.atol) == ("ok", True, 1e-4)
    with pytest.raises(Wrong, match="with the weights off their initial values"):
        on_hard_inputs(path, NoNormWeight)


def test_a_function_gets_the_weights_after_the_arguments(tmp_path):
    def plain(x, power, linear_weight, linear_bias, bias, **norms):
        x = F.linear(x, linear_weight, linear_bias)
        x = F.batch_norm(x, None, None, norms["first_weight"], norms["first_bias"], training=True)
        last = norms["second_weight"], norms["second_bias"]
        return F.layer_norm(x.relu() + bias, x.shape[1:], *last) * power

    report = xbench.compare(write(tmp_path / "block.py", BLOCK), [plain], size="width=8", **QUICK)
    (row,) = report.results
    assert (row.status, row.case.shape) == ("ok", (24, 8)), row.reason
    assert row.case.params == {"batch_size": 24, "width": 8}


def test_state_that_a_call_replaces_is_the_same_for_each_call(tmp_path):
    cell = """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.hidden = torch.randn(4, 8)
                self.register_buffer("steps", torch.ones(()))

            def forward(self, x):
                self.steps = self.steps + 1
                self.hidden = (x + self.hidden.to(x.device)).tanh()
                return self.hidden * self.steps

        class ModelNew(Model):
            pass

        def get_inputs():
            return [torch.rand(4, 8)]
    """
    path = write(tmp_path / "cell.py", cell)
    rows = command.compare(path, "--backends", f"torch,{path}", *FAST)["results"]
    assert [(row["status"], row["reason"]) for row in rows] == [("ok", None)] * 2


def test_a_solution_keeps_the_problems_shape(tmp_path):
    path = write(tmp_path / "total.py", SCALE.replace("x * 2", "x.sum()"))
    solution = write(tmp_path / "new.py", solution_of("return x.sum().view(1)"))
    (row,) = xbench.compare(path, [str(solution)], **QUICK).results
    assert (row.status, row.reason) == ("wrong", "y has shape [1], expected []")


def test_a_failure_does_not_shrink_to_a_wrong_shape(tmp_path):
    write(tmp_path / "scale.py", SCALE)
    write(tmp_path / "new.py", solution_of("return x.new_zeros(3, x.shape[1])"))
    flags = ("--backends", "new.py", "--size", "rows=3", *CPU)
    done = command.xbench("check", "scale.py", *flags, cwd=tmp_path)
    assert done.returncode == 1 and "has shape" not in done.stdout and "is 0" in done.stdout


def test_a_recurrent_layer(tmp_path):
    text = SCALE.replace("return x * 2", "return self.lstm(x)[0]").replace(
        "def forward",
        "def __init__(self):\n            super().__init__()\n"
        "            self.lstm = nn.LSTM(16, 8)\n        def forward",
    )
    (row,) = xbench.compare(write(tmp_path / "lstm.py", text), ["torch"], **QUICK).results
    assert (row.status, row.check.outputs["y"].widened) == ("ok", None)


def test_what_the_sets_allclose_lets_through_and_what_a_solution_launched(tmp_path):
    class Plain(nn.Module):
        def forward(self, x):
            return x + x

    class InNumpy(nn.Module):
        def forward(self, x):
            return torch.from_numpy(x.numpy() * 2)

    class ByAddress(nn.Module):
        def forward(self, x):
            import ctypes

            y = torch.empty_like(x)
            ctypes.memmove(y.data_ptr(), x.data_ptr(), x.nbytes)
            return y * 2

    class Nearly(nn.Module):
        def forward(self, x):
            return x * 2.00005

    class Far(nn.Module):
        def forward(self, x):
            return x * 2.1

    kinds = ["torch", Plain, InNumpy, ByAddress, Nearly, Far]
    report = xbench.compare(write(tmp_path / "scale.py", SCALE), kinds, **QUICK)
    found = [
        (row.status, row.allclose.passed, any(w.startswith(ONLY_PYTORCH) for w in row.warnings))
        for row in report.results
    ]
    assert found == [
        ("ok", True, False),
        ("ok", True, True),
        ("ok", True, False),
        ("ok", True, False),
        ("wrong", True, False),
        ("wrong", False, False),
    ]
    assert "Nearly: wrong, though it passes KernelBench's allclose." in repr(report)


def test_check_tries_both_signs_and_odd_sizes_and_its_commands_fail_again(tmp_path):
    write(tmp_path / "scale.py", SCALE)
    write(
        tmp_path / "sound.py",
        solution_of("assert x.data_ptr() % 16 == 0\nreturn x.view(-1).mul(2).view_as(x)"),
    )
    write(tmp_path / "positive.py", solution_of("return x.abs() * 2"))
    done = command.xbench(
        "check", "scale.py", "--backends", "sound.py,positive.py", *CPU, cwd=tmp_path
    )
    assert done.returncode == 1, done.stderr
    assert "sound.py:" not in done.stdout.replace("sound.py: results", "").replace(
        "warning: sound.py:", ""
    )
    repeat = next(line for line in done.stdout.splitlines() if "xbench check" in line)
    assert "positive.py" in repeat
    assert command.xbench(*shlex.split(repeat)[1:], cwd=tmp_path).returncode == 1


def test_a_problem_that_is_too_large_is_a_row_and_size_shrinks_it(tmp_path):
    path = write(tmp_path / "huge.py", SCALE.replace("rows = 4", "rows = 2**36"))
    flags = (path, "--backends", "torch", *FAST, "--size")
    large, small = command.compare(*flags, f"rows={2**36},3")["results"]
    assert (large["status"], small["status"]) == ("unavailable", "ok")
    assert "too large for memory" in large["reason"] and "--size" in large["reason"]
    assert "Did you mean 'rows'?" in command.refusal("compare", *flags, "row=3")


NORMS = """
    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.conv, self.bn = nn.Conv1d(27, width, 1), nn.BatchNorm1d(width).eval()
            self.ln = nn.LayerNorm(length)

        def forward(self, x):
            y = self.bn(self.conv(x))
            return y, self.ln(x).clamp(-5, 5)

    width, length = 8, 32

    def get_inputs():
        return [torch.rand(16, 27, length)]

    def get_init_inputs():
        return [width]
"""


class Norms(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.bn = nn.Conv1d(27, width, 1), nn.BatchNorm1d(width).eval()
        self.ln = nn.LayerNorm(32)


class FoldsBatchNorm(Norms):
    def __init__(self, width):
        super().__init__(width)
        scale = self.bn.weight.detach() * (self.bn.running_var + self.bn.eps).rsqrt()
        shift = (self.conv.bias - self.bn.running_mean) * scale + self.bn.bias
        self.register_buffer("folded", self.conv.weight.detach() * scale[:, None, None])
        self.register_buffer("shift", shift.detach())

    def forward(self, x):
        return F.conv1d(x, self.folded, self.shift), self.ln(x).clamp(-5, 5)


class MixesUpStatistics(Norms):
    def forward(self, x):
        bn = self.bn
        y = F.batch_norm(self.conv(x), bn.bias, bn.weight, bn.running_var, bn.running_mean)
        return y, self.ln(x).clamp(-5, 5)


class NoClamp(Norms):
    def forward(self, x):
        return self.bn(self.conv(x)), self.ln(x)


@pytest.mark.parametrize(("width", "dtype"), [(8, "bfloat16"), (1, "float32")])
def test_check_tells_equal_weights_apart_and_follows_a_folded_one(tmp_path, width, dtype):
    path, kinds = write(tmp_path / "norms.py", NORMS), [FoldsBatchNorm, MixesUpStatistics, NoClamp]
    folded, mixed, unclamped = xbench.check(path, kinds, dtype=dtype, width=width).results
    assert (folded.status, folded.reason) == ("ok", None)
    assert "other values in each weight" in mixed.reason and "4 times as large" in unclamped.reason


def test_a_solution_with_its_own_names_for_equal_weights_is_not_held_to_a_guess(tmp_path):
    path = write(tmp_path / "block.py", BLOCK)
    same, folded = xbench.check(path, [SameNames, Folded], dtype="float32", width=16).results
    assert (same.status, folded.status) == ("ok", "ok")
    assert (WEIGHTS_GUESSED in same.warnings, WEIGHTS_GUESSED in folded.warnings) == (False, True)
