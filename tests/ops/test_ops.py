import math

import pytest
import torch

import xbench
from xbench.errors import UsageError
from xbench.ops.registry import find_op
from xbench.ops.rowwise.op import Rows


def exact(op_name, params, outputs=None, **inputs):
    op = find_op(op_name)
    tensors = {k: torch.tensor(v, dtype=torch.float64) for k, v in inputs.items()}
    own = {k: torch.tensor(v, dtype=torch.float64) for k, v in (outputs or {}).items()}
    expected = op.reference(op.case(tensors["x"].shape, "float32", params), Rows(tensors, own))
    return {name: each.value.flatten().tolist() for name, each in expected.items()}


def test_rmsnorm_by_hand():
    params = {"eps": 0, "residual": True, "rstd": True}
    got = exact("rmsnorm", params, x=[[0, 6]], residual=[[1, 1]], weight=[2, -1])
    assert got == {
        "residual_out": [1, 7],
        "rstd": [pytest.approx(0.2)],
        "y": pytest.approx([0.4, -1.4]),
    }


def test_layernorm_divides_by_n_and_smooths_before_quantising():
    inputs = {"x": [[1, 5]], "weight": [1, 2], "bias": [0.5, 0]}
    assert exact("layernorm", {"eps": 0}, **inputs) == {"y": [-0.5, 2]}
    params, own = {"eps": 0, "quant": "smooth"}, {"y_scale": [[0.5]]}
    got = exact("layernorm", params, own, x_scale=[8, 1], **inputs)
    assert got == {"y_scale": [pytest.approx(4 / 127)], "y": [-8, 4]}


def test_a_subclass_of_a_norm_may_leave_the_bound_to_us():
    class Mine(type(find_op("rmsnorm"))):
        name = "my_norm"

        def reference(self, case, rows):
            x, eps = rows.inputs["x"], case.params["eps"]
            return {"y": x * (x.square().mean(-1, True) + eps).rsqrt() * rows.inputs["weight"]}

    def right(x, weight, eps):
        return torch.rms_norm(x.float(), x.shape[-1:], weight.float(), eps).to(x.dtype)

    kernels = {"right": right, "no_weight": lambda x, weight, eps: right(x, weight * 0 + 1, eps)}
    report = xbench.check(Mine(), kernels, shape=(8, 64), dtype="float16", device="cpu")
    assert [row.status for row in report.results] == ["ok", "wrong"]
    assert "as when a weight or scale is misapplied" in report.results[1].reason


def test_softmax_dropout_by_hand():
    scores = [0, math.log(3)]
    own = {"keep": [[0, 1]], "scores": [scores]}
    got = exact(
        "softmax_dropout", {"divisor": 2, "drop": 0.5}, own, x=[[2, 0]], mask=[[-1, scores[1]]]
    )
    assert got["scores"] == pytest.approx(scores)
    assert got["probs"] == pytest.approx([0.25, 0.75])
    assert got["y"] == pytest.approx([0, 1.5])


@pytest.mark.parametrize(
    ("op", "params", "expected"),
    [
        ("rmsnorm", {}, 2 * 60 + 20),
        ("rmsnorm", {"residual": True, "rstd": True}, 4 * 60 + 20 + 12),
        ("layernorm", {"quant": "smooth"}, 60 + 30 + 2 * 20 + 40 + 12),
        ("softmax", {"axis": 0}, 2 * 60),
        ("softmax_dropout", {}, 5 * 60 + 30),
    ],
)
def test_bytes_count_each_operand_once(op, params, expected):
    assert find_op(op).bytes_moved(find_op(op).case((3, 10), "half", params)) == expected


def test_a_case_has_its_defaults_and_one_key():
    op = find_op("softmax_dropout")
    case = op.case([2, 3], torch.bfloat16, {"drop": "0.5"})
    assert (case.dtype, case.params) == ("bfloat16", {"axis": -1, "divisor": 8, "drop": 0.5})
    rewritten = case.model_copy(update={"params": {"drop": 0.5, "divisor": 8, "axis": -1}})
    assert rewritten.key == case.key


@pytest.mark.parametrize(
    ("op", "shape", "params", "message"),
    [
        ("rmsnorm", (2, 8), {"eps": -1}, "eps: Input should be greater than or equal to 0"),
        ("rmsnorm", (2, 8), {"eps": "nan"}, "eps: Input should be a finite number"),
        ("rmsnorm", (2, 8), {"epsilon": 1}, "Did you mean 'eps'"),
        ("rmsnorm", (2, 0), {}, "rows of no elements"),
        ("rmsnorm", (-2, 8), {}, "greater than or equal to 0"),
        ("rmsnorm", (), {}, "1 to 8 axes"),
        ("rmsnorm", (10**9, 10**9), {}, "too large for any memory"),
        ("softmax", (2, 8), {"axis": 2}, "has no axis 2: use -2 to 1"),
        ("softmax_dropout", (2, 8), {"drop": 1}, "drop: Input should be less than 1"),
    ],
)
def test_bad_cases_are_refused(op, shape, params, message):
    with pytest.raises(UsageError, match=message):
        find_op(op).case(shape, "float16", params)
