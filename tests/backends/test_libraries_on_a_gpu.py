"""Each form of each library that is installed, through the real command."""

import importlib.util
import itertools

import pytest

from benchmarks.peers import write_suite
from tests.support.command import strict_json, xbench
from tests.support.library_cases import FP8, WIDE_WEIGHT
from xbench.backends.registry import find_backend
from xbench.ops.registry import find_op

pytestmark = pytest.mark.gpu

WITH_NORMS = ("liger", "quack", "cudnn", "flashinfer", "vllm", "flaggems", "aiter")
SIZES = {
    "matmul": {"m": 48, "n": 512, "k": 256},
    "attention": {"batch": 2, "heads": 4, "kv_heads": 2, "seq": 256, "head_dim": 128},
    "rope": {"tokens": 33, "heads": 8, "head_dim": 128},
    "silu_and_mul": {"tokens": 33, "hidden": 1024},
    "cross_entropy": {"tokens": 33, "vocab": 4096},
}
PARAMETERS = {
    "weight_offset": {"weight_offset": 1},
    "weight_dtype": WIDE_WEIGHT,
    "row_stride": {"row_stride": 3072},
    "axis": {"axis": 0},
    "causal": {"causal": False},
    "divisor": {"divisor": 3},
    "drop": {"drop": 0.3},
    "group": {"quant": "group", "group": 64, **FP8},
}


def parameters_of(form):
    if " " in form:
        return dict(zip(("quant", "quant_dtype"), form.split(), strict=True))
    return PARAMETERS.get(form, {form: True})


def cases_of(name):
    """Each op plain and in each form, and each quantisation with a residual too."""
    for op, forms in find_backend(name).forms.items():
        forward = op.removesuffix("_backward")
        sizes = SIZES.get(forward, {})
        varied = [{}, *map(parameters_of, forms)]
        if "residual" in forms:
            varied += [each | {"residual": True} for each in varied if "quant" in each]
        if (name, op) == ("flashinfer", "layernorm"):
            varied = [each | WIDE_WEIGHT for each in varied[1:]]
        is_wide = (name, forward) in (("flashinfer", "softmax"), ("flaggems", "cross_entropy"))
        dtype, shape = "float32" if is_wide else "bfloat16", () if sizes else (33, 1024)
        yield from (find_op(op).case(shape, dtype, sizes | each) for each in varied)


@pytest.mark.parametrize(
    ("name", "ops"),
    [*itertools.product(WITH_NORMS, ["norms", "others"]), ("nvfuser", "others")],
)
def test_no_form_is_wrong_or_fails(tmp_path, name, ops):
    if importlib.util.find_spec(find_backend(name).module.partition(".")[0]) is None:
        pytest.skip(f"{name} is not installed")
    cases = [case for case in cases_of(name) if ("norm" in case.op) == (ops == "norms")]
    suite = write_suite(tmp_path / "forms.toml", cases)
    flags = ("--backends", name, "--device", "cuda", "--iters", 2, "--warmup", 0)
    rows = strict_json(xbench("compare", "--suite", suite, *flags, "--json").stdout)["results"]
    left = [(row["case"], row["status"], row["reason"]) for row in rows if row["status"] != "ok"]
    assert [each for each in left if each[1] != "unsupported"] == []
    assert len(left) < len(rows), left
