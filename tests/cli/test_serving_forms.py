"""The norms' serving forms, from the command line and from Python."""

import json
import re
import shlex
from unittest import mock

import pytest
import torch

import xbench
from tests.support import command, jobs
from tests.support.gallery.norms import norm, quantised, rms
from xbench.errors import UsageError
from xbench.measure.devices.cpu import Cpu
from xbench.ops.interface import InputSet
from xbench.ops.registry import find_op
from xbench.ops.rowwise import hard_cases
from xbench.report.labels import CaseLabels
from xbench.schema.case import SERVING_FORMS

QUICK = {"warmup": 0, "iters": 1, "cache": "hot", "threads": 1, "device": "cpu"}
RMSNORM = find_op("rmsnorm")


def inputs_of(op, shape, dtype, **params):
    op = find_op(op)
    return InputSet(op.for_case(op.case(shape, dtype, params)), 0).tensors(torch.device("cpu"))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"quant": "fp8"}, "give --quant-dtype fp8"),
        ({"quant": "group", "group": 48}, "power of two from 16 to 1024"),
        ({"quant": "group"}, "cannot be split into groups of 128"),
        ({"group": 64}, "Set --quant to group"),
        ({"quant_dtype": "fp8"}, "Set --quant to dynamic"),
        ({"row_stride": 100}, "make --row-stride 192 or more"),
        ({"row_stride": 2**40}, "too large"),
        ({"weight_dtype": "float16"}, "'same' or 'float32'"),
    ],
    ids=str,
)
def test_a_form_that_cannot_be_is_refused(params, message):
    with pytest.raises(UsageError, match=message):
        RMSNORM.case((4, 192), "float16", params)


def test_the_new_parameters_come_last():
    assert list(RMSNORM.defaults()) == ["eps", "residual", "quant", "rstd", *SERVING_FORMS]
    assert list(find_op("layernorm").defaults().items())[3:] == list(SERVING_FORMS.items())


def test_defaults_are_in_no_key_and_no_label():
    case = RMSNORM.case((4, 128), "float16", {"quant": "dynamic", "group": 64})
    old = {"eps": 1e-6, "quant": "dynamic", "residual": False, "rstd": False}
    assert json.loads(case.key)[3] == old
    assert CaseLabels([case]).full(case) == "rmsnorm 4×128 float16 quant=dynamic"
    gemma = RMSNORM.case((4, 128), "float16", {"weight_offset": 1, "weight_dtype": "fp32"})
    assert CaseLabels([gemma]).shared(gemma) == ["weight_offset=1", "weight_dtype=float32"]


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
@pytest.mark.parametrize("offset", [0, 1, 30])
def test_a_static_scale_saturates_some_values_and_not_most(op, offset):
    params = {"quant": "static", "quant_dtype": "fp8", "weight_offset": offset}
    inputs = inputs_of(op, (16, 2048), "bfloat16", **params)
    y = xbench.run(op, "torch", **inputs, quant_dtype="fp8", weight_offset=offset)["y"]
    assert 0.002 < (y.float().abs() == 448).float().mean() < 0.1
    assert not offset or inputs["weight"].abs().max() < 0.6


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm"])
def test_check_tries_every_form_and_pytorch_passes(op):
    cases = list(find_op(op).hard_cases(["bfloat16"], {}, list(find_op(op).defaults())))
    forms = [case for case in cases if case.stated.keys() & SERVING_FORMS.keys()]
    assert {name for case in forms for name in case.stated} >= SERVING_FORMS.keys()
    assert {case.params["quant"] for case in forms} == {"none", "dynamic", "static", "group"}
    for case in forms:
        for backend in ("torch", "torch_eager"):
            assert jobs.check(backend, op, case.shape, case.dtype, **case.params)


def test_fp8_is_the_variant_of_the_device():
    def amds(x, weight, scale, eps):
        return (rms(x, weight, eps) / scale).clamp(-240, 240).to(torch.float8_e4m3fnuz)

    def row():
        form = {"shape": (8, 512), "quant": "static", "quant_dtype": "fp8"}
        return xbench.compare("rmsnorm", [amds], **form, **QUICK).results[0]

    assert "expected float8_e4m3fn" in row().reason
    with mock.patch.object(Cpu, "fp8", "float8_e4m3fnuz"):
        assert row().status == "ok"


def test_code_from_before_the_forms_keeps_its_cases_and_its_verdict():
    def inner(x, weight, eps, residual, rstd, quant):
        return norm(x, weight, eps) if quant == "none" else quantised(rms(x, weight, eps))

    def own_names(x, weight, quant, group=4, weight_dtype=torch.float32, x_scale=None, **rest):
        assert group == 4
        weight = weight.to(weight_dtype) * (1 if x_scale is None else x_scale)
        return inner(x, weight, quant=quant, **rest)

    class Plugin(xbench.Backend):
        def function(self, job):
            return lambda x, weight, eps: norm(x, weight, eps)

    backends = [own_names, Plugin(name="plugin", ops=("rmsnorm",))]
    with mock.patch.multiple(hard_cases, _SIZES=[(13, 10)], _VARIED_SIZES=[(13, 10)]):
        report = xbench.check("rmsnorm", backends, dtype="float16", device="cpu", layouts="dense")
    assert {(row.status, row.reason) for row in report.results} == {("ok", None)}
    assert {row.case.params["quant"] for row in report.results} == {"none", "dynamic", "smooth"}


HIDES_NAN = """
import torch

def kernel(x, weight, scale, eps):
    h = x.float()
    codes = h * (h.square().mean(-1, True) + eps).rsqrt() * (1 + weight) / scale
    return codes.nan_to_num().clamp(-448, 448).to(torch.float8_e4m3fn)
"""


def test_a_failure_shrinks_and_its_command_fails_again(tmp_path):
    (tmp_path / "mine.py").write_text(HIDES_NAN)
    flags = "--quant static --quant-dtype fp8 --weight-offset 1 --weight-dtype fp32"
    flags += " --row-stride 300 --shape 13x256 --backends mine.py:kernel --device cpu --json"
    done = command.xbench("check", "rmsnorm", *flags.split(), "--dtype", "bf16", cwd=tmp_path)
    (row,) = command.strict_json(done.stdout)["results"]
    assert "hides a NaN" in row["reason"] and row["repeat"]["case"]["shape"] == [1, 2]
    again = command.xbench(*shlex.split(row["repeat"]["command"])[1:], cwd=tmp_path)
    assert again.returncode == 1 and "hides a NaN" in " ".join(again.stdout.split())


def test_the_suite_has_every_form_in_decoding_and_in_prefill(tmp_path):
    flags = ("--suite", "serving-norms", "--dry-run", "--json")
    cases = command.strict_json(command.xbench("compare", *flags, cwd=tmp_path).stdout)
    quants = [
        {"quant": quant, "quant_dtype": "fp8", "residual": residual}
        for quant in ("static", "dynamic", "group")
        for residual in (False, True)
    ]
    for form in (*quants, {"weight_offset": 1}, {"weight_dtype": "float32"}, {"row_stride": 2112}):
        rows = [case["shape"][0] for case in cases if form.items() <= case["params"].items()]
        assert min(rows) <= 64 and max(rows) >= 2048, form


@pytest.mark.parametrize(
    ("flags", "fits"),
    [
        (("--quant", "group", "--group", 512), lambda width: width % 512 == 0),
        (("--row-stride", 72), lambda width: width <= 72),
    ],
)
def test_check_chooses_widths_that_suit_the_form(flags, fits):
    done = command.xbench("check", "rmsnorm", *flags, "--dtype", "bf16", "--dry-run")
    widths = re.findall(r"×(\d+) ", done.stdout)
    assert widths and all(fits(int(width)) for width in widths), done.stderr


@pytest.mark.parametrize(("quants", "warns"), [("dynamic", True), ("dynamic,group", False)])
def test_a_group_that_no_case_uses_is_warned_of(quants, warns):
    flags = ("--shape", "8x512", "--quant", quants, "--group", 64, "--dry-run")
    assert ("give --quant group" in command.xbench("compare", "rmsnorm", *flags).stderr) == warns


FUSED = """
def fused(out, input, residual, weight, scale, epsilon):
    h = residual.add_(input).float()
    y = h * (h.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight
    out.copy_((y / scale).clamp(-448, 448))

def returns_both(out, input, residual, *rest):
    fused(out, input, residual, *rest)
    return out, residual

def returns_its_buffer(out, *rest):
    fused(out, *rest)
    return out

def returns_a_new_sum(out, input, residual, *rest):
    fused(out, input, total := residual.clone(), *rest)
    return total
"""


def test_a_call_may_fill_a_buffer_and_add_in_place(tmp_path):
    (file := tmp_path / "engine.py").write_text(FUSED)
    names = re.findall(r"def (\w+)", FUSED)
    calls = [f"{file}:{name}(y, x, residual, weight, scale, eps)" for name in names]
    form = {"residual": True, "quant": "static", "quant_dtype": "fp8"}
    rows = xbench.compare("rmsnorm", calls, shape=(8, 64), **form, **QUICK).results
    assert [(row.status, row.reason) for row in rows] == [("ok", None)] * 4


def test_a_call_that_reads_x_by_its_stride_may_add_in_place(tmp_path):
    (file := tmp_path / "engine.py").write_text(
        FUSED + "def strided(out, x, stride, *rest):\n"
        "    fused(out, x.as_strided(x.shape, (stride, 1)), *rest)\n"
    )
    call = f"{file}:strided(y, x, row_stride, residual, weight, scale, eps)"
    form = {"residual": True, "quant": "static", "quant_dtype": "fp8", "row_stride": 96}
    (row,) = xbench.compare("rmsnorm", [call], shape=(8, 64), **form, **QUICK).results
    assert (row.status, row.reason) == ("ok", None)


def test_fp8_codes_in_an_int8_case_name_the_flag():
    def mine(x, weight, scale, eps):
        return (rms(x, weight, eps) / scale).clamp(-448, 448).to(torch.float8_e4m3fn)

    (row,) = xbench.compare("rmsnorm", [mine], shape=(8, 64), quant="static", **QUICK).results
    assert row.reason.endswith("give --quant-dtype fp8")
