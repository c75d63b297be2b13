"""`xbench check`."""

import shlex

import pytest

from tests.support.command import strict_json, xbench
from tests.support.programs import script

KERNELS = """
import os, torch

def correct(x):
    return x.softmax(-1)

def no_maximum(x):
    return (x.float().exp() / x.float().exp().sum(-1, keepdim=True)).to(x.dtype)

def grid_limit(x, y):
    rows = x.view(-1, x.shape[-1])[:65535]
    y.view(-1, x.shape[-1])[:65535] = rows.softmax(-1)

def raises(x):
    assert x.shape[-1] != 3
    return x.softmax(-1)

def dies(x):
    if x.shape[-1] == 3:
        os._exit(9)
    return x.softmax(-1)
"""
DESCRIBED = """case "$1" in --describe)
echo '{"ops": ["rmsnorm"], "dtypes": ["float32"], "device": "CPU"}'; exit;; esac
"""
LINE = """echo '{"samples_us": [%s], "method": "m", "device": "CPU"}'"""
DEPARTURES = {
    "mute": ("true", "no JSON line for --describe"),
    "vague": ("""echo '{"ops": ["rmsnorm"], "device": "CPU"}'""", "dtypes: Field required"),
    "misnamed": (DESCRIBED + """echo '{"samples": [1]}'""", "samples_us: Field required"),
    "stderr": (DESCRIBED + LINE % 1 + " >&2", "on standard error"),
    "zero": (DESCRIBED + LINE % 0, "samples_us.0: 0 µs is not a time"),
    "idle": (DESCRIBED + LINE % 1, "never written"),
}


def check(*args, cwd, status):
    done = xbench("check", *args, "--threads", 1, "--json", cwd=cwd)
    assert done.returncode == status, done.stderr
    rows = {}
    for row in strict_json(done.stdout)["results"]:
        rows.setdefault(row["backend"].removeprefix("my k.py:"), []).append(row)
    return rows


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzed")
    (folder / "my k.py").write_text(KERNELS)
    backends = ",".join(
        f"my k.py:{name}" for name in ("correct", "no_maximum", "grid_limit", "raises", "dies")
    )
    return folder, check("softmax", "--dtype", "bf16", "--backends", backends, cwd=folder, status=1)


def repeats(rows):
    return [row["repeat"] for row in rows if "repeat" in row]


def test_a_correct_kernel_passes_every_hard_shape_untimed(fuzzed):
    rows = fuzzed[1]["correct"]
    assert {(row["status"], row["timing"]) for row in rows} == {("ok", None)}
    shapes = {tuple(row["case"]["shape"]) for row in rows}
    assert shapes >= {(0, 4096), (70_000, 8), (1, 1_000_003), (13, 1), (13, 4099)}


def test_a_failure_is_shrunk_and_its_command_repeats_it(fuzzed):
    folder, rows = fuzzed
    repeat = repeats(rows["no_maximum"])[0]
    assert repeat["case"]["shape"] == [1, 1] and (folder / repeat["inputs"]).is_file()
    done = xbench(*shlex.split(repeat["command"])[1:], cwd=folder)
    assert done.returncode == 1
    assert repeat["reason"].partition(";")[0] in " ".join(done.stdout.split())


def test_shrinking_finds_the_size_at_which_it_breaks(fuzzed):
    assert [r["case"]["shape"] for r in repeats(fuzzed[1]["grid_limit"])] == [[65536, 2]]


def test_a_crash_ends_the_fuzzing_of_only_that_backend(fuzzed):
    rows = fuzzed[1]["dies"]
    assert [row["status"] for row in rows[:3]] == ["ok", "ok", "failed"]
    assert all("not run" in row["reason"] for row in rows[3:])
    assert [row["status"] for row in fuzzed[1]["raises"]].count("failed") == 1
    assert repeats(rows)[0]["case"]["shape"] == [1, 3]
    assert repeats(rows)[0]["inputs"] in repeats(rows)[0]["command"]


def test_it_says_where_a_binary_violates_the_contract(tmp_path):
    for name, (text, _) in DEPARTURES.items():
        script(tmp_path / name, text)
    backends = ",".join(f"{name}=./{name}" for name in DEPARTURES)
    flags = ("--shape", "2x8", "--dtype", "float32", "--backends", backends)
    rows = check("rmsnorm", *flags, cwd=tmp_path, status=1)
    for name, (_, words) in DEPARTURES.items():
        assert words in rows[name][0]["reason"], name
    warnings = " ".join(rows["idle"][0]["warnings"])
    assert "run bare, samples_us has 1 figures, not 20" in warnings
    assert "no error line and exited with status 0" in warnings


@pytest.mark.parametrize("op", ["rmsnorm", "layernorm", "softmax", "softmax_dropout"])
def test_our_kernels_and_pytorchs_pass_the_hard_values(tmp_path, op):
    flags = ("--shape", "13x10,13x1001,0x64", "--backends", "torch,cpu_native", "--strict")
    rows = check(op, *flags, cwd=tmp_path, status=0)
    assert [len(each) for each in rows.values()] == [9, 9]
    assert list(tmp_path.iterdir()) == []


def test_every_case_that_is_left_out_is_named(tmp_path):
    (tmp_path / "k.py").write_text("def plain(x):\n    raise SystemExit\n")
    flags = ("softmax", "--dtype", "bf16", "--device", "cpu", "--json")
    cases = strict_json(xbench("check", *flags, "--dry-run").stdout)
    done = xbench("check", *flags, "--backends", "k.py:plain", cwd=tmp_path)
    report = strict_json(done.stdout)
    (run,) = report["runs"].values()
    named = [each["case"] for each in (*report["results"], *run["left_out"])]
    assert sorted(map(str, named)) == sorted(map(str, cases))
    summary = " ".join(done.stderr.split())
    assert "left out softmax 175000×12288 bfloat16. A case past 2³¹ elements" in summary
    assert "not checked with --axis (8 cases)" in summary
