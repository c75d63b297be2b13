import json

import pytest

from tests.support.command import xbench
from xbench.cases.selection import Selection, select
from xbench.errors import UsageError

# The format's first version: every later release must read this as it stands.
VERSION_1 = """
version = 1
description = "ours"

[[sweeps]]
op = "layernorm"
shapes = ["2x8", ["1..2", [16, 32]]]
dtypes = ["bf16"]
params = { residual = [false, true], eps = 1e-3 }

[[sweeps]]
op = "softmax"
shapes = "4x4"
"""


def cases(**flags):
    return select(Selection(**flags))[0]


def test_the_standard_suites():
    suites = {s["name"]: s["cases"] for s in json.loads(xbench("suites", "--json").stdout)}
    assert {name: len(listed) for name, listed in suites.items()} == {
        "vllm-rmsnorm": 6,
        "ltx-rmsnorm": 7,
        "ascend-rmsnorm": 1,
        "aiter-layernorm": 314,
        "nvfuser-softmax": 52,
        "nvfuser-softmax-dropout": 64,
        "matmul": 10,
        "attention": 8,
        "rope": 8,
        "silu_and_mul": 8,
        "cross_entropy": 8,
        "serving-norms": 41,
        "training-norms": 40,
    }
    listed = json.loads(xbench("compare", "--suite", "all", "--dry-run", "--json").stdout)
    first = [name for name in suites if "-" in name and not name.endswith("-norms")]
    assert listed == [case for name in first for case in suites[name]]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ({"params": {"quant": ["smooth"], "residual": [True]}}, 8),
        ({"op": "softmax", "params": {"axis": ["-1"]}, "dtypes": ["half"]}, 13),
        ({"hidden": [3072]}, 3),
        ({"num_tokens": [4096], "op": "rmsnorm"}, 7),
        ({"batch": [2], "seq": [64, 1024]}, 2),
        ({"shapes": [(1, 65536)]}, 4),
    ],
)
def test_flags_pick_among_a_suites_cases(flags, count):
    assert len(cases(suite="all", **flags)) == count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_suite(tmp_path, encoding):
    (path := tmp_path / "a, b.toml").write_bytes(VERSION_1.replace("\n", "\r\n").encode(encoding))
    found = cases(suite=str(path))
    assert [case.shape for case in found[:5]] == [(2, 8), (1, 16), (1, 32), (2, 16), (2, 32)]
    assert found[5].stated == {"eps": 1e-3, "residual": True, "quant": "none"}
    assert [str(case) for case in found[9:]] == ["layernorm 2×32 bfloat16", "softmax 4×4 float16"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "from a newer xbench"),
        ("dtypes", "dtype", r"sweeps.0.dtype: Extra inputs"),
        ('"softmax"', '"softmx"', "sweep 2: unknown op 'softmx'"),
        ('"4x4"', "[4, 4]", "sweep 2: 4 is not a shape"),
        ("16, 32", "16, -32", "sweep 1: '-32' is negative"),
        ("version = 1", "version =\xa01", r"That line is 'version =\\xa01'"),
        ('"ours"', "ours", "not valid TOML.*line 3"),
    ],
)
def test_a_mistake_names_the_file_and_the_place(tmp_path, old, new, message):
    (path := tmp_path / "s.toml").write_text(VERSION_1.replace(old, new))
    with pytest.raises(UsageError, match=f"s.toml.*{message}"):
        cases(suite=str(path))
