"""The backward passes of softmax, of plugins, of references and of KernelBench's models."""

import pytest
import torch
import torch.nn.functional as F

import xbench
from tests.support import jobs
from tests.support.backward import MODEL, reasons
from tests.support.command import ROOT
from xbench.ops.registry import find_op, register
from xbench.ops.traced.backward_steps import BACKWARD_STEPS


def skewed(tensor):
    """The same values, whose gradient is 5% too large."""
    return (tensor.float() * 1.05 - tensor.detach().float() * 0.05).to(tensor.dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_softmax(dtype):
    def direct(y, grad_y, axis):
        probs, grad = y.float(), grad_y.float()
        return (probs * (grad - (grad * probs).sum(axis, keepdim=True))).to(y.dtype)

    def through_the_peak(x, axis):
        powers = (x.float() - x.float().amax(axis, keepdim=True)).exp()
        return (powers / powers.sum(axis, keepdim=True)).to(x.dtype)

    kernels = ["torch", "torch_eager", direct, through_the_peak, lambda y, grad_y: y * grad_y]
    hard = dtype == "float32"
    *right, wrong = reasons(kernels, "softmax_backward", (300, 16), dtype, hard, axis=0)
    assert right == [None] * 4 and wrong.startswith("grad_x[")
    op_case = jobs.cpu_job("softmax_backward", (300, 16), dtype).op_case
    assert op_case.bytes_moved == 3 * op_case.inputs["x"].bytes


def test_a_plugins_reference():
    find_op(str(ROOT / "examples" / "swiglu.py"))
    kernels = ["torch", lambda x, up: F.silu(x) * up, lambda x, up: F.silu(x) * skewed(up)]
    *right, wrong = reasons(kernels, "swiglu_backward", (8, 100), "bfloat16")
    assert right == [None] * 2 and wrong.startswith("grad_up[")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_forward_may_cast_in_other_places_than_its_float32_reference(dtype):
    def make_inputs(dtype=torch.float16):
        shapes = {"x": (33, 96), "gate": (33, 96), "weight": (96,)}
        return {name: torch.randn(shape, dtype=dtype) for name, shape in shapes.items()}

    def rstd(h):
        return (h.square().mean(-1, keepdim=True) + 1e-5).rsqrt()

    def reference(x, gate, weight):
        h = x.float() * F.silu(gate.float())
        return (h * rstd(h) * weight).to(x.dtype)

    def rounds_before_the_weight(x, gate, weight):
        h = x.float() * F.silu(gate.float())
        return weight * (h * rstd(h)).to(x.dtype)

    def widens_the_gate_twice(x, gate, weight):
        h = x.float() * gate.float() * gate.float().sigmoid()
        return (h * rstd(h) * weight).to(x.dtype)

    def widens_for_the_sum_alone(x, gate, weight):
        h = x * F.silu(gate)
        return (h * rstd(h.float()) * weight).to(x.dtype)

    def rstd_detached(x, gate, weight):
        h = x.float() * F.silu(gate.float())
        return (h * rstd(h.detach()) * weight).to(x.dtype)

    register(xbench.op(reference, make_inputs, name=f"gated_{dtype}"))
    kernels = [rounds_before_the_weight, widens_the_gate_twice, widens_for_the_sum_alone]
    kernels += [rstd_detached, lambda x, gate, weight: reference(x, skewed(gate), weight)]
    *right, detached, scaled = reasons(kernels, f"gated_{dtype}_backward", (), dtype)
    assert right == [None] * 3 and detached.startswith("grad_x[") and "grad_gate" in scaled


def test_attention_is_held_to_a_bound_that_flash_attention_meets():
    def kernel(q, k, v):
        return F.scaled_dot_product_attention(q, skewed(k), v, is_causal=True)

    sizes = {"heads": 2, "seq": 32, "head_dim": 16}
    quick = {"warmup": 0, "iters": 1, "cache": "hot", "threads": 1, "device": "cpu"}
    own, wrong = xbench.compare(
        "attention", ["torch", kernel], dtype="bfloat16", backward=True, **sizes, **quick
    ).results
    assert own.status == "ok" and not any(each.widened for each in own.check.outputs.values())
    assert (
        own.flops == 2 * jobs.cpu_job("attention", (), "bfloat16", **sizes).op_case.signature.flops
    )
    assert wrong.reason.startswith("grad_k[")


def test_make_inputs_may_choose_the_inputs_that_get_gradients():
    rope = jobs.cpu_job("rope_backward", (), "float16", tokens=4).op_case
    assert (list(rope.inputs), list(rope.outputs)) == (
        ["x", "cos", "sin", "grad_y", "y"],
        ["grad_x"],
    )
    assert rope.bytes_moved == sum(rope.inputs[name].bytes for name in ("x", "y", "cos", "sin"))


def test_a_direct_function_gets_scalars_and_an_index_gets_no_gradient():
    def make_inputs(rows=6):
        return {"table": torch.randn(5, 8), "index": torch.randint(5, (rows,)), "scale": 3.0}

    def direct(table, index, grad_y, scale):
        return torch.zeros_like(table).index_add_(0, index, grad_y * scale)

    def overwrites(table, index, grad_y, scale):
        return torch.zeros_like(table).index_copy_(0, index, grad_y * scale)

    register(xbench.op(lambda table, index, scale: table[index] * scale, make_inputs, name="pick"))
    right, wrong = reasons([direct, overwrites], "pick_backward", (), "float32")
    assert right is None and wrong.startswith("grad_table[")


def test_a_models_inputs_and_parameters_get_gradients_and_its_buffers_none(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    model = find_op(str(tmp_path / "net.py")).module_with({}).Model

    class Skewed(model):
        def forward(self, x):
            return self.norm(F.conv1d(x, skewed(self.conv.weight))).tanh()

    outputs = jobs.cpu_job("net_backward", (), "float32").op_case.outputs
    assert " ".join(outputs) == "grad_x grad_conv_weight grad_norm_weight grad_norm_bias"
    *right, wrong = reasons(["torch", model, Skewed], "net_backward", (), "float32")
    assert right == [None] * 2 and wrong.startswith("grad_conv_weight[")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"), [(1, 0, 1, 1), (3, 1, 2, 2), (2, 2, 3, 1)]
)
def test_a_convolutions_backward_in_steps(transposed, stride, padding, dilation, groups):
    x, weight = torch.randn(3, 4, 11, 9).double(), torch.randn(4, 4 // groups, 3, 2).double()
    extra = [(max(stride, dilation) - 1) * transposed, 0]
    options = [stride] * 2, [padding] * 2, [dilation] * 2, transposed, extra, groups
    grad = torch.randn_like(torch.ops.aten.convolution(x, weight, None, *options))
    op = torch.ops.aten.convolution_backward.default
    arguments = grad, x, weight, [grad.size(1)], *options, [True] * 3
    torch.testing.assert_close(BACKWARD_STEPS[op](*arguments), op(*arguments))
