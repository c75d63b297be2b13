import pytest
import torch

import xbench
from xbench.storage.reports import save


def test_the_public_names():
    assert dir(xbench) == ["Backend", "Op", "__version__", "check", "compare", "load", "op", "run"]
    assert all(getattr(xbench, name) for name in dir(xbench))


def test_compare_takes_a_closure_and_the_report_saves_and_loads(tmp_path):
    def scaled(factor):
        return lambda x, axis: x.softmax(axis) * factor

    threads = torch.get_num_threads()
    report = xbench.compare(
        "softmax",
        backends=["torch", scaled(1), scaled(2)],
        shape=[(4, 64), "8x32"],
        dtype=torch.float32,
        axis=0,
        warmup=0,
        iters=6,
        cache="hot",
        threads=1,
        device="cpu",
    )
    assert torch.get_num_threads() == threads
    assert [(row["backend"], row["status"]) for row in report.rows()] == 2 * [
        ("torch", "ok"),
        ("<lambda>", "ok"),
        ("<lambda> (2)", "wrong"),
    ]
    assert "8×32" in repr(report)
    save(report, tmp_path / "run.json")
    loaded = xbench.load(tmp_path / "run.json")
    assert (loaded.rows(), str(loaded)) == (report.rows(), str(report))


def test_run_infers_the_form_and_leaves_the_callers_tensors_alone():
    def in_place(x, residual, weight):
        residual += x
        x.copy_(torch.nn.functional.rms_norm(residual, (2,), weight, 0.0))

    in_place.in_place = True
    x, residual = torch.tensor([[0.0, 6]], requires_grad=True), torch.ones(1, 2)
    outputs = xbench.run("rmsnorm", in_place, x=x, residual=residual, weight=torch.ones(2))
    assert outputs["y"].tolist() == [pytest.approx([0.2, 1.4])]
    assert (x.tolist(), residual.tolist()) == ([[0, 6]], [[1, 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": torch.ones(2, 8)}, "there is no tensor 'weight'"),
        ({"x": torch.ones(2, 8), "weight": torch.ones(7)}, r"weight has shape \[7\]"),
        ({"x": torch.ones(8).double(), "weight": torch.ones(8)}, "x is float64: convert it"),
        ({"x": torch.ones(8), "weight": torch.ones(8), "bias": torch.ones(8)}, "no input 'bias'"),
        ({"x": torch.ones(8), "weight": torch.ones(8), "residual": True}, "no tensor 'residual'"),
    ],
)
def test_run_refuses_tensors_that_make_no_case(arguments, message):
    with pytest.raises(ValueError, match=message):
        xbench.run("rmsnorm", "torch", **arguments)


def test_compare_refuses_bad_arguments():
    with pytest.raises(ValueError, match="is not a shape"):
        xbench.compare("rmsnorm", ["torch"], shape=(2.5, 8))
    with pytest.raises(ValueError, match="is not a backend"):
        xbench.compare("rmsnorm", [3])
    for nothing in ([], (), {}, ""):
        with pytest.raises(ValueError, match="backends is empty"):
            xbench.check("rmsnorm", nothing)
    with pytest.raises(ValueError, match=r"write torch\.nn:RMSNorm\(hidden\)"):
        xbench.compare("rmsnorm", ["torch.nn.RMSNorm(hidden)"])
