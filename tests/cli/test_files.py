"""Flags that are given twice, and what the command says about users' files."""

import json
import os

import pytest
import torch
from safetensors.torch import save_file

from tests.support.command import QUICK, ROOT, refusal, strict_json, xbench

PLUGIN = """
import xbench

class Batched(xbench.Op):
    name = "batched"

    class Parameters(xbench.Op.Parameters):
        batch: int = 1
        n: int = 1
        eps: bool = False
        help: int = 0

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        raise NotImplementedError
"""


def dry_run(*args, **options):
    """The cases, and the warnings."""
    done = xbench("compare", *args, "--dry-run", "--json", **options)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout), done.stderr


def test_other_names_of_columns_give_the_right_case_and_a_warning(tmp_path):
    text = "batch_size,context_len,hidden_size,torch_dtype,owner\n4,128,4096,torch.bfloat16,me\n"
    (tmp_path / "s.csv").write_text(text)
    (case,), warnings = dry_run("rmsnorm", "--shapes", "s.csv", cwd=tmp_path)
    assert (case["shape"], case["dtype"]) == ([4, 128, 4096], "bfloat16")
    assert "not used: 'owner'" in warnings and "'context_len' as seq" in warnings


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--shapes", "tokens,hidden\n4,{}\n"),
        ("--suite", '[[sweeps]]\nop = "rmsnorm"\nshapes = "4x{}"\n'),
        ("--model", '{{"hidden_size": {}, "rms_norm_eps": 1e-5, "dtype": "float16"}}'),
    ],
)
def test_a_flag_given_twice_reads_both_files(tmp_path, flag, text):
    for width in (8, 16):
        (tmp_path / f"a,{width}").write_text(text.format(width))
    flags = (flag, "a,8", flag, "a,16", "--num-tokens", 4)
    cases, warnings = dry_run("rmsnorm", *flags, cwd=tmp_path)
    assert ([case["shape"] for case in cases], warnings) == ([[4, 8], [4, 16]], "")


def test_the_tables_of_two_configs_add_up(tmp_path):
    for name in "ab":
        tables = f'[backends.{name}]\ncommand = ["true"]\n[backends.both]\ncommand = ["{name}"]\n'
        (tmp_path / name).write_text(tables)
    flags = ("--config", "a", "--config", "b", "--backends", "a,b,both")
    assert "b: its [backends.both] replaces" in dry_run("rmsnorm", *flags, cwd=tmp_path)[1]


def test_a_value_that_is_replaced_is_named():
    flags = "--seed 1 --seed 2 --iters 3 --num-iters 3 --residual --no-residual --arch a --arch b"
    (case,), warnings = dry_run("rmsnorm", *flags.split())
    assert case["params"]["residual"] is False
    assert sorted(line.partition(",")[0] for line in warnings.splitlines()) == [
        "warning: --no-residual replaces --residual",
        "warning: --seed 2 replaces --seed 1",
    ]
    assert "'nope'" in refusal("build", "native", "--target", "nope", "--target", "cpu")


def test_two_inputs_files_of_one_shape_give_rows_of_their_own(tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch\n"
        "def norm(x, weight, eps):\n"
        "    return torch.nn.functional.rms_norm(x.clamp(max=1e4), (8,), weight, eps)\n"
    )
    x = torch.randn(4, 8)
    save_file({"x": x, "weight": torch.ones(8)}, tmp_path / "a")
    large = x.index_fill(1, torch.tensor([0]), 1e6)
    save_file({"x": large, "weight": torch.ones(8), "gamma": torch.ones(8)}, tmp_path / "b")
    flags = ["--inputs", tmp_path / "a", "--inputs", "b", "--backends", "k.py:norm", *QUICK]
    command = ["compare", "rmsnorm", *flags, "--hosts", "local", "--output", "r.json", "--json"]
    done = xbench(*command, cwd=tmp_path)
    assert "b: tensors that are not used: 'gamma'" in done.stderr
    rows = strict_json(done.stdout)["results"]
    assert [(r["case"]["inputs"], r["status"]) for r in rows] == [("a", "ok"), ("b", "wrong")]
    assert strict_json(xbench(*command, "--resume", cwd=tmp_path).stdout)["results"] == rows
    pairs = json.loads(xbench("diff", "r.json", "r.json", "--json", cwd=tmp_path).stdout)["rows"]
    assert sorted(pair["case"]["inputs"] for pair in pairs) == ["a", "b"]


def test_a_plugins_parameters_affect_only_its_own_op(tmp_path):
    (tmp_path / "batched.py").write_text(PLUGIN)
    (info := tmp_path / "batched-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: batched\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[xbench.ops]\nbatched = batched:Batched\n")
    (tmp_path / "ours.csv").write_text("batch,seq,n\n2,3,8\n")
    (tmp_path / "its.csv").write_text("op,shape,batch,n\nbatched,4x8,5,6\nrmsnorm,4x8,5,6\n")
    sweep = '[[sweeps]]\nop = "batched"\nshapes = "2x3x8"\nparams = { batch = 5 }\n'
    (tmp_path / "s.toml").write_text(sweep)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": f"{ROOT}:{tmp_path}"}}

    (case,), _ = dry_run("rmsnorm", "--batch", 3, "--eps", 0.5, **options)
    assert (case["shape"][0], case["params"]["eps"]) == (3, 0.5)
    assert "Usage:" in xbench("compare", "--help", **options).stdout
    (case,), warnings = dry_run("rmsnorm", "--shapes", "ours.csv", **options)
    assert case["shape"] == [2, 3, 8] and "not used" not in warnings
    (case, _), warnings = dry_run("--shapes", "its.csv", **options)
    assert (case["params"]["batch"], case["params"]["n"]) == (5, 6)
    assert "not used for rmsnorm: 'batch', 'n'" in warnings
    (case,), _ = dry_run("--suite", "s.toml", "--batch", 2, **options)
    assert (case["shape"], case["params"]["batch"]) == ([2, 3, 8], 5)
    assert "clashes with --batch" in refusal("compare", "batched", **options)


@pytest.mark.parametrize(
    "line",
    [
        "compare rmsnorm --backends {}/k.py:norm",
        "compare rmsnorm --backends {}=torch",
        "compare rmsnorm --inputs {}/tensors",
        "check rmsnorm --save-inputs {}",
        "backends --config {}/xbench.toml",
    ],
)
def test_a_path_that_is_not_utf8_gets_a_message(tmp_path, line):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    (folder / "k.py").write_text("def norm(x): return x")
    (folder / "xbench.toml").write_text('[backends.mine]\ncommand = ["true"]\n')
    message = refusal(*line.format(folder.name).split(), cwd=tmp_path)
    assert r"caf\xe9" in message and "is not UTF-8" in message
