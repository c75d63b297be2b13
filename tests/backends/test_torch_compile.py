import pytest
import torch

from tests.support.kernels import DEVICES, assert_right


@pytest.mark.parametrize("device", DEVICES)
def test_every_op_compiles(device):
    for op, params in (
        ("rmsnorm", {"residual": True, "rstd": True}),
        ("layernorm", {"quant": "smooth"}),
        ("softmax", {"axis": 0}),
        ("softmax_dropout", {}),
    ):
        assert_right("torch_compile", op, (33, 100), "bfloat16", params, device)


def test_the_hundredth_shape_is_still_compiled(monkeypatch):
    """Only the last stage is replaced, by one that counts: the limit is in the stages before it."""
    graphs, real = [], torch.compile

    def counting(graph, example_inputs):
        graphs.append(example_inputs[0].shape)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **options: real(f, backend=counting, **options))
    for width in range(1, 101):
        assert_right("torch_compile", "softmax", (2, width), "float32", {}, "cpu")
    assert graphs == [(2, width) for width in range(1, 101)]
