"""`--backward`, through the real command line."""

import shlex

import pytest

from tests.support.command import QUICK, ROOT, compare, refusal, strict_json, xbench
from xbench.cases.selection import Selection, select

EXAMPLE = ROOT / "examples" / "backward.py"
SMALL = ("--device", "cpu", "--threads", 1, *QUICK)
OP = """
import torch

def make_inputs(n=8):
    return {"a": torch.randn(n), "b": torch.randn(n)}

def reference(a, b):
    return a * b

def swapped(a, b, grad_y):
    return grad_y * a, grad_y * b
"""
SOURCE = """
#include <xbench.h>
const char* xbench_features() { return "backward"; }
int xbench_launch(const xbench_args* args) {
  auto in = reinterpret_cast<const float* const*>(args->inputs);
  auto out = reinterpret_cast<float* const*>(args->outputs);
  for (int64_t at = 0; at < args->cols; ++at)
    for (int which = 0; which < 2; ++which) out[which][at] = in[2][at] * in[1 - which][at];
  return XBENCH_OK;
}
"""
PLUGIN = """
import xbench

class Own(xbench.Op):
    name = "own"

    class Parameters(xbench.Op.Parameters):
        backward: int = 1
        group: bool = False
        row_stride: str = "a"

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        return {"y": rows.inputs["x"]}
"""


def test_the_example_runs_and_resumes(tmp_path):
    flags = ("rmsnorm", "--backward", "--shape", "8x64", *SMALL, "--output", "run.json", "--resume")
    flags += ("--backends", f"{EXAMPLE}:direct,{EXAMPLE}:RmsNorm")
    report = compare(*flags, cwd=tmp_path)
    rows = [(row["case"]["op"], row["status"], row["bytes"]) for row in report["results"]]
    assert rows == [("rmsnorm_backward", "ok", 3 * 8 * 64 * 2 + 2 * 64 * 2 + 8 * 4)] * 2
    assert compare(*flags, cwd=tmp_path)["results"] == report["results"]


def test_a_source_file_gets_tensors_by_position_and_a_failure_can_be_repeated(tmp_path):
    (tmp_path / "mul.py").write_text(OP)
    (tmp_path / "mul.cpp").write_text(SOURCE)
    flags = ("mul.py", "--backward", "--size", "n=4", "--device", "cpu", "--json")
    done = xbench("check", *flags, "--backends", "mul.cpp,mul.py:swapped", cwd=tmp_path)
    source, swapped = strict_json(done.stdout)["results"]
    assert (source["status"], swapped["status"]) == ("ok", "wrong"), source["reason"]
    again = xbench(*shlex.split(swapped["repeat"]["command"])[1:], "--json", cwd=tmp_path)
    assert strict_json(again.stdout)["results"][0]["reason"] == swapped["repeat"]["reason"]


def test_what_has_no_backward_pass_is_refused_or_left_out_of_a_suite():
    flags = ("--quant", "dynamic", "--backward")
    assert "--quant dynamic has no backward pass" in refusal("compare", "rmsnorm", *flags)
    with pytest.raises(ValueError, match="draws its keep at random"):
        select(Selection(op="softmax_dropout_backward"))
    found, _ = select(Selection(suite="serving-norms", backward=True))
    assert {(c.op.partition("_")[2], c.params["quant"]) for c in found} == {("backward", "none")}


def test_a_plugins_parameters_keep_their_names(tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    flags = ("--backward", 3, "--group", "--row-stride", "b", "--dry-run", "--json")
    (case,) = strict_json(xbench("compare", "own.py", *flags, cwd=tmp_path).stdout)
    assert (case["op"], case["params"]) == (
        "own",
        {"backward": 3, "group": True, "row_stride": "b"},
    )
