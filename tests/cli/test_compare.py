import json
import subprocess
import sys

import jsonschema
import pytest
import torch
from safetensors.torch import save_file

from tests.support.command import QUICK, by_backend, compare, environment, refusal, xbench
from xbench.ops.bits import digest
from xbench.schema.case import SERVING_FORMS

ON_CPU = ("--device", "cpu", *QUICK)
NO_ASCEND = {"ASCEND_HOME_PATH": "/nowhere"}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("compare") / "run.json"
    done = xbench(
        *("compare", "rmsnorm", "--backends", "torch,again=torch,cpu_native,ascendc"),
        *("--num-tokens", "32", "--hidden-size", "512", "--dtype", "bf16", "--add-residual"),
        *("--rstd", "--device", "cpu", "--threads", "1", "--num-warmup-iters", "1"),
        *("--num-iters", "7", "--output", path),
        env=NO_ASCEND,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads(path.read_text())


def test_the_table_says_where_and_how_and_why_not(first_run):
    table, _ = first_run
    lead, title = table.split("\n\n")[:2]
    assert "fastest" in lead or lead.startswith("No winner")
    assert title.startswith("rmsnorm  32×512  bfloat16") and "cold cache" in title
    assert "ascendc: unavailable." in table
    assert "ASCEND_HOME_PATH" in table
    assert max(map(len, table.splitlines())) <= 100


def test_the_report_meets_its_schema_and_its_figures_agree(first_run):
    _, report = first_run
    jsonschema.validate(report, json.loads(xbench("schema").stdout))
    rows = by_backend(report)
    gap = rows.pop("ascendc")
    assert (gap["status"], gap["device"], gap["timing"]) == ("unavailable", None, None)
    assert len({row["check"]["inputs_digest"] for row in rows.values()}) == 1
    for row in rows.values():
        timing = row["timing"]
        assert row["case"] == {
            "op": "rmsnorm",
            "shape": [32, 512],
            "dtype": "bfloat16",
            "params": {"eps": 1e-6, "residual": True, "quant": "none", "rstd": True}
            | SERVING_FORMS,
        }
        assert report["devices"][row["device"]]["threads"] == 1
        assert (len(timing["samples_us"]), timing["method"], timing["cache"]) == (
            7,
            "clock",
            "cold",
        )
        assert timing["median_us"] == sorted(timing["samples_us"])[3]
        assert timing["ci_low_us"] <= timing["median_us"] <= timing["ci_high_us"]
        assert row["bytes"] == 4 * 32 * 512 * 2 + 512 * 2 + 32 * 4
        assert row["gb_per_s"] == pytest.approx(row["bytes"] / timing["median_us"] / 1e3)
        assert row["ceiling_share"] == pytest.approx(timing["copy_us"] / timing["median_us"])
        pairs = zip(rows["torch"]["timing"]["samples_us"], timing["samples_us"], strict=True)
        assert row["speedup"]["ratio"] == pytest.approx(sorted(a / b for a, b in pairs)[3])
        assert set(row["check"]["outputs"]) == {"y", "residual_out", "rstd"}


def test_a_wrong_backend_has_no_time_and_exits_1(tmp_path):
    (tmp_path / "k.py").write_text("def nans(x, weight):\n    return x * float('nan')\n")
    flags = ["--backends", "torch,k.py:nans", "--shape", "4x64", *ON_CPU]
    row = by_backend(compare("rmsnorm", *flags, status=1, cwd=tmp_path))["k.py:nans"]
    assert (row["status"], row["timing"], row["speedup"]) == ("wrong", None, None)


@pytest.mark.parametrize("flags", [("ascendc",), ("torch,ascendc", "--strict")])
def test_exit_3_when_what_was_asked_for_cannot_run(flags):
    compare("rmsnorm", "--shape", "4x64", *ON_CPU, "--backends", *flags, status=3, env=NO_ASCEND)


def test_a_sweep_has_every_row_in_order_and_no_rows_are_no_error():
    flags = ["--batch", "0,2", "--seq", "1..2", "--hidden", "8", "--axis", "2", *ON_CPU]
    rows = compare("softmax", "--backends", "torch_eager,cpu_launcher", *flags)["results"]
    shapes = [[0, 1, 8], [0, 2, 8], [2, 1, 8], [2, 2, 8]]
    assert [row["case"]["shape"] for row in rows] == [s for s in shapes for _ in range(2)]
    assert [(row["status"], row["timing"] is None) for row in rows[::4]] == [
        ("ok", True),
        ("ok", False),
    ]


def test_captured_tensors_are_the_ones_that_are_timed(tmp_path):
    generator = torch.Generator().manual_seed(0)
    shapes = {"x": (2, 5, 96), "weight": (96,), "residual": (2, 5, 96)}
    tensors = {k: torch.randn(shape, generator=generator).bfloat16() for k, shape in shapes.items()}
    save_file(tensors, path := tmp_path / "layer 3.safetensors")
    for row in compare("rmsnorm", "--inputs", path, "--backends", "torch,cpu_native", *ON_CPU)[
        "results"
    ]:
        assert (row["status"], row["case"]["params"]["residual"]) == ("ok", True)
        assert row["check"]["inputs_digest"] == digest(tensors)
    assert "there is no tensor 'bias'" in refusal("compare", "layernorm", "--inputs", path)
    path.write_bytes(path.read_bytes()[:-10])
    assert "cannot read" in refusal("compare", "rmsnorm", "--inputs", path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rmsnrom", "unknown op 'rmsnrom'. Did you mean 'rmsnorm'?"),
        ("", "name an op"),
        ("rmsnorm --backends troch", "Did you mean 'torch'?"),
        ("rmsnorm --backends torch,torch", "label one, as in again=torch"),
        ("rmsnorm --backends torch --baseline cpu_native", "unknown baseline"),
        ("rmsnorm --dtype bfloat", "Did you mean 'bfloat16'?"),
        ("rmsnorm --hidden -4", "--hidden: '-4' is negative"),
        ("rmsnorm --shape 2xx4", "is not a size"),
        ("rmsnorm --shape 2x4 --hidden 8", "--shape and --hidden both give"),
        ("rmsnorm --batch 1..2000 --seq 1..2000", "4,000,000 cases, and the limit is 20,000"),
        ("rmsnorm --axis 0", "unknown rmsnorm parameter 'axis'"),
        ("rmsnorm --iters 0", "--iters 0: input should be greater than or equal to 1"),
        ("rmsnorm --max-time nan", "--max-time nan"),
        ("rmsnorm --device gpu", "use cpu, cuda"),
        ("rmsnorm --shape 1000000x200000 --backends cpu_native", "too large for memory"),
        ("rmsnorm --output /no/such/folder/run.json", "cannot write /no/such/folder/run.json"),
        ("rmsnorm --output /proc/run.json", "cannot write /proc/run.json"),
        ("--suite ltx", "unknown suite 'ltx'"),
        ("--suite ltx-rmsnorm --dtype float32", "none of those 7 cases matches"),
    ],
)
def test_bad_input_is_refused_with_its_cause(words, message):
    assert message in refusal("compare", *words.split())


def test_neither_help_nor_the_supervisor_imports_torch():
    script = (
        "import sys\nfrom xbench.cli import main\n"
        "for words in ('--help', 'rmsnorm --shape 2x8 --backends torch --iters 1'):\n"
        "    main(['compare', *words.split()], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"--residual" in done.stdout


def test_backends_says_what_runs_here_and_how_far_each_was_tested():
    listed = {
        each["name"]: each
        for each in json.loads(xbench("backends", "--json", env=NO_ASCEND).stdout)
    }
    assert (listed["torch"]["available"], listed["torch"]["reason"]) == (True, None)
    assert set(listed["cpu_native"]["ops"]) == {
        "rmsnorm",
        "layernorm",
        "softmax",
        "softmax_dropout",
        "rmsnorm_backward",
        "layernorm_backward",
    }
    assert not listed["ascendc"]["available"]
    assert "ASCEND_HOME_PATH" in listed["ascendc"]["reason"]
    for name in (
        "ascendc",
        "pyasc",
        "torch_npu",
        "hip_native",
        "hip_launcher",
        "aiter",
        "aiter_asm",
    ):
        assert listed[name]["verified"] in ("emulated", "compiled", "api")
