"""`--backward`, through the real command line."""

import shlex

import pytest

from tests.support.command import QUICK, ROOT, compare, refusal, strict_json, xbench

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


def cases(*args, **options):
    return strict_json(xbench("compare", *args, "--dry-run", "--json", **options).stdout)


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


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("rmsnorm", "--quant", "dynamic"), "--quant dynamic has no backward pass"),
        (("softmax_dropout",), "draws its keep at random"),
    ],
)
def test_what_has_no_backward_pass_is_refused(flags, cause):
    assert cause in refusal("compare", *flags, "--backward")


def test_a_suites_cases_become_backward_passes_unless_they_are_quantised():
    found = cases("--suite", "serving-norms", "--backward")
    assert {(case["op"].partition("_")[2], case["params"]["quant"]) for case in found} == {
        ("backward", "none")
    }


def test_a_plugins_parameters_keep_their_names(tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    (case,) = cases("own.py", "--backward", 3, "--group", "--row-stride", "b", cwd=tmp_path)
    assert (case["op"], case["params"]) == (
        "own",
        {"backward": 3, "group": True, "row_stride": "b"},
    )
