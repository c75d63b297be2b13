"""Mistakes in GELU and in a gated SiLU, and sound ways to do the same."""

import math

import torch
import torch.nn.functional as F

from tests.support.traced_gallery.entry import Problem, normal, truncate, users_op


def activation_inputs(rows=16, width=250, dtype=torch.float16):
    return {"x": normal(rows, width, dtype=dtype)}


@users_op(activation_inputs)
def gelu(x):
    return F.gelu(x)


@gelu.wrong(r"is -?0, expected -0\.\d", "bfloat16")
def relu(x):
    return x.relu()


@gelu.wrong(r"3\d{3} of 4000 elements are wrong", "float32")
def tanh_approximation(x):
    return F.gelu(x, approximate="tanh")


@gelu.wrong(r"\d{3} of 4000 elements are wrong", "bfloat16")
def sigmoid_approximation(x):
    return (x.float() * (1.702 * x.float()).sigmoid()).to(x.dtype)


@gelu.wrong("truncating", "bfloat16")
def truncates(x):
    return truncate(F.gelu(x.float()))


@gelu.wrong("is zero.*indices 248 to 249 of axis 1")
def drops_the_tail_of_each_row(x):
    return F.pad(F.gelu(x[:, :248]), (0, 2))


@gelu.wrong(r"times as large, y\[.*\] is 8, ", hard=True)
def clamps_its_input(x):
    return F.gelu(x.clamp(-8, 8))


@gelu.sound()
def through_erf(x):
    return (0.5 * x.float() * (1 + (x.float() * 0.5**0.5).erf())).to(x.dtype)


@gelu.sound()
def through_erfc(x):
    return (0.5 * x.float() * (x.float() * -(0.5**0.5)).erfc()).to(x.dtype)


@gelu.sound()
def in_float64(x):
    return F.gelu(x.double()).to(x.dtype)


silu_and_mul = Problem("silu_and_mul", tokens=16, hidden=200)


@silu_and_mul.wrong(r"3\d{3} of 3200 elements are wrong")
def swaps_the_halves(x):
    gate, up = x.chunk(2, -1)
    return F.silu(up) * gate


@silu_and_mul.wrong(r"\d{4} of 3200 elements are wrong", "bfloat16")
def gates_with_gelu(x):
    gate, up = x.chunk(2, -1)
    return F.gelu(gate) * up


@silu_and_mul.wrong("times as large.*overflowed", hard=True)
def divides_by_a_growing_exp(x):
    gate, up = x.float().chunk(2, -1)
    return (gate * (gate.exp() / (1 + gate.exp())) * up).to(x.dtype)


@silu_and_mul.wrong("truncating", "bfloat16")
def truncates_the_product(x):
    gate, up = x.float().chunk(2, -1)
    return truncate(F.silu(gate) * up)


@silu_and_mul.wrong("loses precision", "float32")
def sigmoid_in_float16(x):
    gate, up = x.chunk(2, -1)
    return gate * gate.sigmoid().half() * up


@silu_and_mul.sound()
def rounds_once(x):
    gate, up = x.float().chunk(2, -1)
    return (gate * gate.sigmoid() * up).to(x.dtype)


@silu_and_mul.sound()
def exp2_and_a_reciprocal(x):
    gate, up = x.float().chunk(2, -1)
    return (gate * (1 + (gate * -math.log2(math.e)).exp2()).reciprocal() * up).to(x.dtype)


@silu_and_mul.sound()
def rounds_the_gate(x):
    gate, up = x.chunk(2, -1)
    return (gate.float() / (1 + (-gate.float()).exp())).to(x.dtype) * up
