"""`xbench capture`."""

import json
import sys
from collections import Counter

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn import functional as F

from tests.support.command import QUICK, refusal, strict_json, xbench
from xbench.capture import model
from xbench.capture.log import Log, read_log
from xbench.capture.recorder import Recorder
from xbench.capture.suite_text import cases_of
from xbench.ops.registry import find_op

SCRIPT = """
import os, sys, threading
assert "torch" not in sys.modules
import torch
x, w = torch.randn(2, 5, 32).bfloat16(), torch.rand(32).bfloat16()

def norm():
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)

with torch.inference_mode():
    for _ in range(3):
        y = norm()
(thread := threading.Thread(target=norm)).start()
thread.join()
torch.nn.functional.linear(y, torch.ones(8, 32).bfloat16()).softmax(1)
x.double().softmax(-1)
torch.einsum("bsk,k->bs", x, w)
torch.nn.MultiheadAttention(32, 2).eval()(*[x.float()] * 3)
torch.nn.functional.cross_entropy(x[0], torch.arange(5), label_smoothing=0.1)
print("own output", flush=True)
os._exit(0)
"""


def test_a_script_becomes_a_suite_with_counts_and_its_own_activations(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    flags = ("--output", "calls.toml", "--activations", "--", sys.executable, "script.py")
    done = xbench("capture", *flags, cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("own output"), done.stderr
    assert "1 call is left out: unknown dtype 'float64'" in done.stderr
    for passed_over in ("out: einsum", "out: nn.MultiheadAttention", "with label smoothing"):
        assert passed_over in done.stderr
    flags = ("--suite", "calls.toml", "--backends", "torch,torch_eager", "--device", "cpu", *QUICK)
    done = xbench("compare", *flags, "--output", "run.json", cwd=tmp_path)
    assert done.returncode == 0 and "In the captured run" in done.stdout, done.stderr
    rows = strict_json((tmp_path / "run.json").read_text())["results"][::2]
    found = {r["case"]["op"]: (r["case"]["shape"], r["count"], "inputs" in r["case"]) for r in rows}
    assert found == {
        "rmsnorm": ([2, 5, 32], 4, True),
        "softmax": ([2, 5, 8], 1, True),
        "matmul": ([10, 32], 1, False),
        "cross_entropy": ([5, 32], 1, False),
    }
    isolated = ("--output", "a.toml", "--", sys.executable, "-I", "-c", "pass")
    assert "drop any -I" in xbench("capture", *isolated, cwd=tmp_path).stderr
    missing = xbench("capture", *isolated[:4], "nope.py", cwd=tmp_path).stderr
    assert "before it failed" in missing and "-I" not in missing
    assert "give either a program" in refusal("capture", "--output", "a.toml", cwd=tmp_path)
    assert "Write `python script.py`" in refusal(
        "capture", "--output", "a.toml", "script.py", cwd=tmp_path
    )


def test_a_serving_form_is_saved_with_the_programs_own_weight(tmp_path):
    x, weight = torch.randn(3, 24).half()[:, :16], torch.arange(16) / 64
    with Recorder(Log(tmp_path, True)):
        for _ in range(2):
            (x * (x.float().square().mean(-1, True) + 0.5).rsqrt() * (1 + weight)).half()
    ((case, calls),) = cases_of(read_log(tmp_path))
    forms = {"eps": 0.5, "weight_offset": 1, "weight_dtype": "float32", "row_stride": 24}
    assert (find_op("rmsnorm").changed(case), calls.times, calls.notes) == (forms, 2, [])
    torch.testing.assert_close(load_file(calls.activations), {"x": x, "weight": weight})


def recorded(folder, function):
    with Recorder(Log(folder, False)):
        function(torch.randn(3, 16).half(), torch.rand(16).half())
    return [
        (c.description["op"], c.description["params"].get("eps"), [*forms_of(c), *c.notes])
        for c in read_log(folder)
    ]


def forms_of(calls):
    params = calls.description["params"].items()
    return [f"{name}={value}" for name, value in params if name.startswith(("weight", "row"))]


def centred(x, w):
    h = x.float() - x.float().mean(-1, keepdim=True)
    return h / (h.square().mean(-1, keepdim=True) + 0.5).sqrt() * w + w


def in_place(x, w):
    h = x.float()
    return h.mul_((h * h).sum(dim=1).div_(16).add_(0.5).pow_(-0.5).unsqueeze(-1))


@pytest.mark.parametrize(
    ("function", "found"),
    [
        (centred, [("layernorm", 0.5, [])]),
        (in_place, [("rmsnorm", 0.5, [])]),
        (
            lambda x, w: x * (1 / (0.5 + (x**2).mean(-1, True)).sqrt()) * (1.0 + w.float()),
            [("rmsnorm", 0.5, ["weight_offset=1.0"])],
        ),
        (
            lambda x, w: (x / (x.norm(2, -1, keepdim=True) * 16**-0.5)) * w.float().neg(),
            [("rmsnorm", 0.0, ["weight_dtype=float32"])],
        ),
        (
            lambda x, w: (
                (x - x.mean(-1, True)) * (x.var(-1, unbiased=False, keepdim=True) + 0.5).rsqrt()
            ),
            [("layernorm", 0.5, [])],
        ),
        (
            lambda x, w: F.rms_norm(x[:, :8], [8], w[:8], 0.5),
            [("rmsnorm", 0.5, ["row_stride=16"])],
        ),
        (
            lambda x, w: F.rms_norm(x.view(3, 4, 4)[:, :2], [4], w[:4], 0.5),
            [("rmsnorm", 0.5, ["strides [16, 4, 1]"])],
        ),
        (
            lambda x, w: F.rms_norm(x, [16], w, 0.5) + F.rms_norm(x, [16], 1 + w, 0.5),
            [("rmsnorm", 0.5, []), ("rmsnorm", 0.5, ["weight_offset=1.0"])],
        ),
        (lambda x, w: F.silu(x) * x, [("silu_and_mul", None, [])]),
        (lambda x, w: x.softmax(-1, torch.float32), [("softmax", None, ["float32 output"])]),
        # These are not norms of the op's kind: a unit vector, another tensor's rows, another axis.
        (lambda x, w: x * (x.square().sum(-1, True) + 0.5).rsqrt(), []),
        (lambda x, w: (x + 1) * (x.square().mean(-1, True) + 0.5).rsqrt(), []),
        (lambda x, w: x * (x.square().mean(0, True) + 0.5).rsqrt(), []),
    ],
)
def test_a_norm_is_found_by_what_it_computes(tmp_path, function, found):
    assert recorded(tmp_path, function) == found


SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 128}
SMALL |= {"num_key_value_heads": 2, "intermediate_size": 96, "dtype": "bfloat16"}
LATENT = {
    "q_lora_rank": 24,
    "kv_lora_rank": 40,
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
}
LATENT |= {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2}


@pytest.mark.parametrize(
    ("config", "norms"),
    [
        ({"model_type": "llama", **SMALL}, {("rmsnorm", 64): 5}),
        (
            {"model_type": "qwen3", "head_dim": 16, **SMALL},
            {("rmsnorm", 64): 5, ("rmsnorm", 16): 4},
        ),
        (
            {"model_type": "gemma3", "text_config": {"head_dim": 16, **SMALL}, "dtype": "bfloat16"},
            {("rmsnorm", 64, "weight_offset=1.0"): 9, ("rmsnorm", 16, "weight_offset=1.0"): 4},
        ),
        (
            {"model_type": "deepseek_v3", **SMALL, **LATENT},
            {("rmsnorm", 64): 5, ("rmsnorm", 24): 2, ("rmsnorm", 40, "row_stride=104"): 2},
        ),
        ({"model_type": "phimoe", **SMALL}, {("layernorm", 64): 5}),
        (
            {"model_type": "t5", "d_model": 64, "num_layers": 2, "dtype": "bfloat16"},
            {("rmsnorm", 64): 12},
        ),
    ],
    ids=lambda each: each.get("model_type", ""),
)
def test_a_models_config_gives_its_norms(tmp_path, config, norms):
    (tmp_path / "config.json").write_text(json.dumps(config))
    model.main(str(tmp_path), str(tmp_path), "", "6")
    assert not (tmp_path / "error").exists(), (tmp_path / "error").read_text()
    found = Counter()
    for calls in read_log(tmp_path):
        if (own := calls.description).get("op", "").endswith("norm"):
            assert own["dtype"] == "bfloat16"
            forms = forms_of(calls) + [n for n in calls.notes if not n.startswith("strides")]
            found[(own["op"], own["shape"][-1], *forms)] += calls.times
    assert found == norms


def test_generation_has_every_norm_call_that_hooks_count(tmp_path):
    config = transformers.LlamaConfig(**SMALL)
    llama, counted = transformers.LlamaForCausalLM(config).eval(), []
    for module in llama.modules():
        if "Norm" in type(module).__name__:
            module.register_forward_hook(
                lambda _, inputs, __: counted.append(list(inputs[0].shape))
            )
    with Recorder(Log(tmp_path, False)):
        llama.generate(torch.ones(1, 3, dtype=torch.int64), min_new_tokens=4, max_new_tokens=4)
    calls = [each for each in read_log(tmp_path) if each.description.get("op") == "rmsnorm"]
    assert [each.description["shape"] for each in calls for _ in range(each.times)] == counted


def test_the_command_for_a_model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **SMALL}))
    done = xbench(
        "capture", "--model", "config.json", "--num-tokens", 8, "--output", "a.toml", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    cases = strict_json(
        xbench("compare", "--suite", "a.toml", "--dry-run", "--json", cwd=tmp_path).stdout
    )
    assert {case["op"] for case in cases} == {
        "rmsnorm",
        "matmul",
        "attention",
        "rope",
        "silu_and_mul",
    }
