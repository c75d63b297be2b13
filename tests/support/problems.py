"""Small problems and solutions of our own, in the forms of the public sets."""

import json
import textwrap

from tests.support.command import QUICK

CPU = ("--device", "cpu", "--threads", 1)
FAST = (*CPU, *QUICK)
HEAD = "import os, time, torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
SCALE = """
    class Model(nn.Module):
        def forward(self, x):
            return x * 2

    rows = 4
    cols = 2 * 8

    def get_inputs():
        return [torch.rand(rows, cols)]

    def get_init_inputs():
        return []
"""
NORM = """
    import torch

    def run(x, weight, eps):
        wide = x.float()
        return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight
"""


def write(path, *texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(HEAD + "".join(map(textwrap.dedent, texts)))
    return path


def solution_of(forward, before=""):
    """A ModelNew for SCALE."""
    body = textwrap.indent(textwrap.dedent(forward).strip(), " " * 8)
    head = "class ModelNew(nn.Module):\n    def forward(self, x):"
    return "\n".join([textwrap.dedent(before), head, body, ""])


def write_json(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in documents))
    return path


def definition(**changes):
    return {
        "name": "norm_h64",
        "axes": {"rows": {"type": "var"}, "hidden": {"type": "const", "value": 64}},
        "inputs": {
            "x": {"shape": ["rows", "hidden"], "dtype": "bfloat16"},
            "weight": {"shape": ["hidden"], "dtype": "bfloat16"},
            "eps": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"output": {"shape": ["rows", "hidden"], "dtype": "bfloat16"}},
        "reference": textwrap.dedent(NORM),
    } | changes


def workload(rows, eps=1e-5, **changes):
    inputs = {"x": {"type": "random"}, "eps": {"type": "scalar", "value": eps}}
    return {"uuid": f"{rows:08}-rest", "axes": {"rows": rows}, "inputs": inputs} | changes


def solution(sources, of="norm_h64", **spec):
    entry = {"entry_point": f"{next(iter(sources))}::run", "language": "python"}
    files = [{"path": k, "content": v and textwrap.dedent(v)} for k, v in sources.items()]
    return {"name": "mine", "definition": of, "spec": entry | spec, "sources": files}


def by_op(report, backend):
    return {row["case"]["op"]: row for row in report["results"] if row["backend"] == backend}
