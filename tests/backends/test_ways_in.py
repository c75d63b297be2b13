"""Kernels as they are: packages, calls, modules, operators, extensions and patterns."""

import shutil
import subprocess

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import xbench
from tests.support.command import QUICK, ROOT, by_backend, compare, refusal
from xbench.backends.calls import Name, parse_call
from xbench.errors import UsageError
from xbench.runner.planning import make_entries, split_backends
from xbench.toolchain.programs import host_compiler

EXAMPLES = ROOT / "examples"
CASE = ("rmsnorm", "--shape", "16x64", "--device", "cpu", "--threads", 1, *QUICK)
OPTIONS = {"shape": (16, 64), "warmup": 0, "iters": 1, "cache": "hot", "device": "cpu"}


def outcomes(report):
    return {name: (row["status"], row["reason"]) for name, row in by_backend(report).items()}


def test_each_way_in_of_the_examples():
    specs = [
        "mylib.norm:normalise(weight, x, epsilon=eps)",
        "mylib/norm.py:Norm(hidden, eps)",
        "mylib.norm:Norm",
        "torch.nn:RMSNorm(hidden, eps=eps)",
        "torch.nn.functional:rms_norm(x, [hidden], weight, eps)",
        "mylib.ops:torch.ops.mylib.rmsnorm",
        "torch.ops.aten.rms_norm(x, (hidden,), weight, eps)",
        "extension.cpp:rmsnorm",
    ]
    report = compare(*CASE, "--backends", ",".join(specs), cwd=EXAMPLES)
    assert outcomes(report) == dict.fromkeys(specs, ("ok", None))


def test_a_reason_shows_a_call_that_works_and_a_parameter_that_was_not_given(tmp_path):
    shutil.copytree(EXAMPLES / "mylib", tmp_path / "mylib")
    (tmp_path / "mylib/__init__.py").unlink()
    (tmp_path / "tries").mkdir()
    for name, eps in (("2", "eps"), ("10", "0.5")):
        text = "from mylib.norm import normalise\ndef kernel(x, weight, eps):\n"
        text += f"  return normalise(weight, x, {eps})"
        (tmp_path / f"tries/{name}.py").write_text(text)
    (tmp_path / "xbench.toml").write_text('[hosts.far]\nlauncher = ["env"]\nfolder = "/"')
    specs = [
        "plain=mylib.norm:normalise",
        "no_eps=mylib.norm:normalise(weight, x)",
        "strange=mylib.norm:normalise(gamma, x)",
        "absent=no_such_library.norm:fused",
        "tries/*.py:kernel",
    ]
    flags = ("--backends", ",".join(specs), "--hosts", "far")
    found = outcomes(compare(*CASE, *flags, status=1, cwd=tmp_path))
    assert {name: status for name, (status, _) in found.items()} == {
        "plain": "unsupported",
        "no_eps": "wrong",
        "strange": "unsupported",
        "absent": "unavailable",
        "tries/2.py:kernel": "ok",
        "tries/10.py:kernel": "wrong",
    }
    assert found["plain"][1].endswith("'mylib.norm:normalise(weight, x, eps)'")
    assert "On offer are x, weight, y," in found["plain"][1]
    assert found["no_eps"][1].endswith("not given eps=1e-06, so it used its own epsilon=1e-05")
    assert "names gamma, but rmsnorm offers only x, weight" in found["strange"][1]


def test_a_call_that_returns_nothing_works_in_place_and_an_operator_is_found_by_its_namespace(
    tmp_path,
):
    shutil.copytree(EXAMPLES / "mylib", tmp_path / "mylib")
    (tmp_path / "me.py").write_text(
        "import torch\nfrom mylib.norm import add_and_normalise as own\n"
        "torch.library.custom_op('me::fused', own, mutates_args=['hidden_states', 'skip'])"
    )
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").write_text("import me")
    (tmp_path / "pkg/api.py").write_text("import torch\nfused = torch.ops.me.fused")
    specs = [
        f"{name}(x, residual, weight, epsilon=eps)"
        for name in ("mylib.norm:add_and_normalise", "torch.ops.me.fused", "pkg.api:fused")
    ]
    flags = ("--residual", "--backends", ", ".join([*specs, "pkg.typo:f"]))
    found = outcomes(compare(*CASE, *flags, cwd=tmp_path))
    assert found.pop("pkg.typo:f") == ("unavailable", "pkg has no module typo.")
    assert found == dict.fromkeys(specs, ("ok", None))


def test_modules_and_operators_as_objects():
    class Odd(nn.Module):
        def __init__(self, hidden_size, eps=0.5):
            super().__init__()
            self.second = nn.Parameter(torch.zeros(hidden_size))
            self.first, self.eps = nn.Parameter(torch.ones(hidden_size)), eps

        def forward(self, t):
            return nn.functional.layer_norm(t, self.first.shape, self.first, self.second, self.eps)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias, eps):
            return nn.functional.layer_norm(x, [64], weight, bias, eps)

    own, trained = nn.LayerNorm(64), Odd(64).requires_grad_(False)
    trained.first += 0.5
    trained.second += 0.5
    backends = {
        "class": Odd,
        "instance": own,
        "small": nn.LayerNorm(8),
        "no bias": nn.LayerNorm(64, bias=False),
        "trained": trained,
        "function": Function,
        "apply": Function.apply,
        "functional": nn.functional.layer_norm,
        "block": lambda x, weight, bias, *, block: x,
    }
    rows = xbench.compare("layernorm", backends, **OPTIONS).results
    ran = {row.backend: row.status for row in rows if row.status != "unsupported"}
    assert ran == dict.fromkeys(("class", "instance", "function", "apply"), "ok")
    assert "second, first could be the input weight" in rows[4].reason
    assert rows[7].reason.endswith("function(x, (hidden,), weight, bias, eps)")
    assert "with a value in place of block" in rows[8].reason
    assert "Give its class" in rows[2].reason
    assert own.weight.dtype == torch.float32 and bool((own.weight == 1).all())


def test_a_reason_says_what_to_do_about_a_gradient_or_an_input_that_does_not_fit():
    class Gated(nn.Module):
        def forward(self, hidden_states, weight, gate=None): ...

    def backward(grad_y, x, weight, residual): ...

    direct, module = xbench.compare("rmsnorm", [backward, Gated], residual=True, **OPTIONS).results
    assert direct.reason.endswith("If grad_y is a gradient, give --backward.")
    assert "Name it residual" in module.reason
    (row,) = xbench.compare("rmsnorm", [backward], residual=True, backward=True, **OPTIONS).results
    assert "grad_residual_out" in row.reason and "Say how to call it" not in row.reason


def test_a_wrong_row_names_a_changed_parameter_that_it_does_not_take():
    def fixed(x, weight):
        return torch.rms_norm(x, [64], weight, 1e-6)

    default, changed = xbench.compare("rmsnorm", [fixed], eps=[1e-6, 0.1], **OPTIONS).results
    assert (default.status, changed.status) == ("ok", "wrong")
    assert changed.reason.endswith(". It was not given eps=0.1")


def test_a_bfloat16_bias_is_put_down_to_tritons_interpreter():
    flags = ("--dtype", "bf16", "--backends", EXAMPLES / "triton_rmsnorm.py:rmsnorm")
    (row,) = compare(*CASE, *flags, status=1, env={"TRITON_INTERPRET": "1"})["results"]
    assert "that bias is the interpreter's" in row["reason"]


@pytest.mark.parametrize("name", ["norm.so", "norm.so.1.2", "norm.cpython-311-x86_64-linux-gnu.so"])
def test_a_shared_library_is_not_run_as_a_demo(tmp_path, name):
    flags = ["-shared", "-fPIC", f"-I{ROOT / 'native' / 'include'}", "-o", tmp_path / name]
    subprocess.run([*host_compiler(), *flags, EXAMPLES / "rmsnorm.cpp"], check=True)
    message = refusal("compare", *CASE, "--backends", name, cwd=tmp_path)
    assert f"{name} is a shared library. Name its source file" in message
    assert "norm:my_kernel" in message


def test_commas_and_equals_signs_in_a_call_are_the_calls(tmp_path):
    (odd := tmp_path / "k (1),a=b.py").write_text("")
    items = split_backends(f"torch, a (b)=m:f(x, [1, 2], k=(eps, -1)),m.n:g(y=x),{odd}:f(x, y)")
    assert [(e.label, e.spec) for e in make_entries(items, {}, {})] == [
        ("torch", "torch"),
        ("a (b)", "m:f(x, [1, 2], k=(eps, -1))"),
        ("m.n:g(y=x)", "m.n:g(y=x)"),
        (f"{odd}:f(x, y)",) * 2,
    ]
    call = parse_call("(x, [1, 2], k=(eps, -1))")
    assert (call.args, call.keywords) == ((Name("x"), [1, 2]), {"k": (Name("eps"), -1)})


@pytest.mark.parametrize(
    "text", ["(x.T)", "(f(x))", "(x)(y)", "(x", "(*x)", "(**x)", "(x) + 1", "(1 + x)"]
)
def test_a_call_is_never_evaluated(text):
    with pytest.raises(UsageError, match="cannot be read"):
        make_entries([f"m:f{text}"], {}, {})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("(),=:. xm*[]'1-", max_size=14))
def test_any_text_gives_rows_or_a_message(text):
    try:
        entries = make_entries(split_backends(f"m:f{text}"), {}, {})
    except UsageError as error:
        assert str(error)
    else:
        assert entries and all(entry.label and entry.spec for entry in entries)
