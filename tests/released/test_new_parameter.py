"""A released report's rows still pair with a new run's after their op gains a parameter."""

import json
import os
from pathlib import Path

from tests.support.command import QUICK, environment, strict_json, xbench

FROZEN = Path(__file__).with_name("f1cddf5")
LATER_RELEASE = """
import pydantic
from xbench.ops.builtin.rmsnorm import RmsNorm

RmsNorm.Parameters = pydantic.create_model("P", __base__=RmsNorm.Parameters, block=(int, 128))
"""


def test_diff_pairs_the_old_rows_with_those_at_the_new_default(tmp_path):
    old = strict_json((FROZEN / "report.json").read_text())
    row = next(r for r in old["results"] if (r["case"]["op"], r["backend"]) == ("rmsnorm", "torch"))
    case = row["case"]
    assert "block" not in case["params"]
    (tmp_path / "sitecustomize.py").write_text(LATER_RELEASE)
    (tmp_path / "suite.toml").write_text(
        f'[[sweeps]]\nop = "rmsnorm"\nshapes = [{case["shape"]}]\ndtypes = "{case["dtype"]}"\n'
        "[sweeps.params]\nblock = [128, 64]\n"
        + "".join(f"{name} = {json.dumps(value)}\n" for name, value in case["params"].items())
    )
    later = {"PYTHONPATH": os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])}
    flags = ("--suite", "suite.toml", "--backends", "torch", "--output", "new.json", *QUICK)
    assert xbench("compare", *flags, cwd=tmp_path, env=later).returncode == 0
    (tmp_path / "old.json").write_text(json.dumps({**old, "results": [row]}))

    both = ["old.json", "new.json"]
    for files, unpaired in ((both, "added"), (both[::-1], "vanished")):
        rows = strict_json(xbench("diff", *files, "--json", cwd=tmp_path).stdout)["rows"]
        paired = [each for each in rows if each["old_us"] and each["new_us"]]
        assert [each["case"]["params"].get("block", 128) for each in paired] == [128]
        assert [each["verdict"] for each in rows if each not in paired] == [unpaired]
