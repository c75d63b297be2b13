"""The op's reference is no backend's code: not its time, not its errors, and not run for each."""

import pytest
import torch

import xbench
from tests.support.command import QUICK, compare, strict_json
from tests.support.command import xbench as run_xbench
from tests.support.kernels import reference_for
from xbench.ops.builtin import norm, softmax_dropout
from xbench.ops.interface import ReferenceCache
from xbench.worker import case_run

OP = """
import os, time, xbench

class Double(xbench.Op):
    name = "double"

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        if case.shape[0] == 3:
            %s
        return {"y": rows.inputs["x"] * 2}

    def steps(self, case):
        return lambda x: x + x
"""
FLAGS = ("op.py", "--backends", "torch", "--shape", "2x8,3x8", "--device", "cpu")


def test_a_slow_reference_does_not_count_against_the_timeout(tmp_path):
    (tmp_path / "op.py").write_text(OP % "time.sleep(2.5)")
    report = compare(*FLAGS, *QUICK, "--timeout", 4, cwd=tmp_path)
    assert [row["status"] for row in report["results"]] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("command", "fault", "cause"),
    [
        (["compare", *QUICK], "1 / 0", "ZeroDivisionError (op.py, line 12)"),
        (["check", "--dtype", "fp16", "--hosts", "local"], "os.abort()", "SIGABRT"),
    ],
)
def test_a_failing_reference_is_blamed_on_the_op(tmp_path, command, fault, cause):
    (tmp_path / "op.py").write_text(OP % fault)
    done = run_xbench(*command, *FLAGS, "--json", cwd=tmp_path)
    assert done.returncode == 2
    assert "the op's own code, not a backend, failed on double 3×8" in done.stderr
    assert cause in done.stderr
    assert [row["status"] for row in strict_json(done.stdout)["results"]] == ["ok"]


def statuses(op, backends, **params):
    quick = {"warmup": 0, "iters": 1, "cache": "hot", "device": "cpu"}
    return [row.status for row in xbench.compare(op, backends, (8, 64), **quick, **params).results]


@pytest.mark.parametrize(("reads_outputs", "calls"), [(False, 3), (True, 6)])
def test_a_reference_runs_once_an_input_set_unless_it_reads_the_outputs(reads_outputs, calls):
    seen = []

    class Double(xbench.Op):
        name = "counted_double"

        def inputs(self, case):
            return {"x": self.Operand(case.shape, case.dtype)}

        def reference(self, case, rows):
            # Before `wrong` there is one more call, and then replays on tensors of another class.
            if type(rows.inputs["x"]) is torch.Tensor:
                seen.append(reads_outputs and rows.outputs)
            return {"y": rows.inputs["x"] * 2}

    backends = [lambda x: x + x, lambda x: x * 3, lambda x: x * 2]
    assert statuses(Double, backends) == ["ok", "wrong", "ok"]
    assert len(seen) == calls


@pytest.mark.parametrize(
    ("owner", "method", "op", "params"),
    [
        (norm.Norm, "_before_quantising", "rmsnorm", {"quant": "dynamic"}),
        (softmax_dropout.SoftmaxDropout, "_before_dropout", "softmax_dropout", {}),
    ],
)
def test_the_part_that_all_backends_share_is_computed_once(monkeypatch, owner, method, op, params):
    calls, real = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: calls.append(0) or real(*args))
    assert statuses(op, ["torch", "torch_eager", lambda **_: None], **params)[:2] == ["ok", "ok"]
    assert len(calls) == 2


def test_what_does_not_fit_in_the_cache_is_computed_again():
    shape, caches = (1024, 1024), [ReferenceCache(room) for room in (0, 12 << 20, 1 << 30)]
    errors = []
    for cache in caches:
        reference = reference_for("softmax", shape, "float16", cache=cache)
        outputs = {"y": reference.inputs["x"].softmax(-1)}
        errors += [reference.check(outputs), reference.check(outputs)]
    assert [len(cache) for cache in caches] == [0, 6, 8]
    assert errors == errors[:1] * 6


def test_a_large_cases_results_are_not_all_kept_however_much_memory_is_free(monkeypatch):
    caches = []

    def recorded(*room_bytes):
        caches.append(ReferenceCache(*room_bytes))
        return caches[-1]

    monkeypatch.setattr(case_run, "ReferenceCache", recorded)
    monkeypatch.setattr(case_run, "_ROWWISE_CACHE_BYTES", 8 << 20)
    quick = {"warmup": 0, "iters": 1, "cache": "hot", "device": "cpu"}
    assert xbench.compare("softmax", ["torch", lambda x: x.softmax(-1)], (1024, 1024), **quick).ok
    kept = [sum(part["y"].size_bytes for part in cache.values()) for cache in caches]
    assert 0 < max(kept) <= 8 << 20


class TwoOutputs(xbench.Op):
    name = "two_outputs"

    def inputs(self, case):
        return {name: self.Operand(case.shape, case.dtype) for name in ("x", "up")}

    def outputs(self, case):
        return {"y": self.Operand(case.shape, case.dtype), "code": self.Operand(case.shape, "int8")}

    def reference(self, case, rows):
        x = rows.inputs["x"]
        return {"y": x * 2, "code": (x > 0) + 100}


def test_an_output_that_the_reference_omits_is_the_ops_error():
    class Omits(TwoOutputs):
        name = "omits"

        def reference(self, case, rows):
            return {"y": rows.inputs["x"] * 2}

    with pytest.raises(ValueError, match="its reference does not give the output code"):
        statuses(Omits, [lambda x, up: (x * 2, x.char())])


def test_an_integer_is_exact_and_only_the_overwritten_input_may_change():
    def kernel(off, destroys):
        def in_place(x, up):
            code = ((x > 0) + 100).char()
            # As many up as down, so that there is no bias.
            code[0, 0] += off
            code[0, 1] -= off
            x.mul_(2)
            up.mul_(1 - destroys)
            return x, code

        in_place.in_place = True
        return in_place

    kernels = [kernel(0, False), kernel(1, False), kernel(0, True)]
    assert statuses(TwoOutputs, kernels, dtype="bfloat16") == ["ok", "wrong", "wrong"]
