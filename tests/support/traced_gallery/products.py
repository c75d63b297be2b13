"""Mistakes in matmul, a linear layer and a convolution, and sound ways to do the same."""

import torch
import torch.nn.functional as F

from tests.support.traced_gallery.entry import (
    Problem,
    block_products,
    normal,
    running_sum,
    tf32,
    truncate,
    users_op,
)

matmul = Problem("matmul", m=24, n=40, k=520)


@matmul.wrong("loses precision")
def accumulates_in_float16(a, b):
    return running_sum(block_products(a, b, 16), a.dtype)


@matmul.wrong("loses precision", "bfloat16")
def accumulates_in_bfloat16(a, b):
    return running_sum(block_products(a, b, 32), a.dtype)


@matmul.wrong("loses precision")
def split_k_with_16_bit_atomics(a, b):
    return running_sum([part.to(a.dtype) for part in block_products(a, b, 65)], a.dtype)


@matmul.wrong("truncating", "bfloat16")
def truncates(a, b):
    return truncate(a.float() @ b.float())


@matmul.wrong(r"9\d\d of 960 elements are wrong")
def drops_the_tail_of_k(a, b):
    return running_sum(block_products(a, b, 64)[:-1]).to(a.dtype)


@matmul.wrong("is zero.*indices 32 to 39 of axis 1")
def skips_the_last_tile(a, b):
    return F.pad(a.float() @ b.float()[:, :32], (0, 8)).to(a.dtype)


@matmul.wrong("--precision tf32", "float32")
def factors_in_tf32(a, b):
    return tf32(a) @ tf32(b)


@matmul.wrong("--precision bfloat16", "float32")
def factors_in_bfloat16(a, b):
    return a.bfloat16().float() @ b.bfloat16().float()


@matmul.wrong("loses precision")
def casts_float16_to_bfloat16(a, b):
    return (a.bfloat16().float() @ b.bfloat16().float()).to(a.dtype)


@matmul.wrong(r"^y\[23, 39\](?!.*loses precision).* 1 of 960 elements")
def one_element_misses_a_term(a, b):
    y = a.float() @ b.float()
    y[-1, -1] -= a[-1, -1].float() * b[-1, -1].float()
    return y.to(a.dtype)


@matmul.wrong("axes swapped", n=24)
def writes_column_major(a, b):
    return (a.float() @ b.float()).T.contiguous().to(a.dtype)


@matmul.sound()
def tiles_in_float32(a, b):
    return running_sum(block_products(a, b, 32)).to(a.dtype)


@matmul.sound()
def split_k(a, b):
    return torch.stack(block_products(a, b, 130)[::-1]).sum(0).to(a.dtype)


@matmul.sound()
def one_term_at_a_time(a, b):
    return running_sum(a.float().T[:, :, None] * b.float()[:, None]).to(a.dtype)


@matmul.sound()
def in_float64(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def linear_inputs(tokens=24, features=136, outputs=48, dtype=torch.float16):
    return {
        "x": normal(tokens, features, dtype=dtype),
        "weight": normal(outputs, features, dtype=dtype, scale=features**-0.5),
        "bias": normal(outputs, dtype=dtype, scale=0.02),
    }


@users_op(linear_inputs)
def linear_relu(x, weight, bias):
    return F.relu(F.linear(x, weight, bias))


@linear_relu.wrong("bias is misapplied", "bfloat16")
def ignores_a_small_bias(x, weight, bias):
    return (x.float() @ weight.float().T).relu().to(x.dtype)


@linear_relu.wrong(r"^y\[.*\d{3} of 1152 elements are wrong")
def each_split_adds_the_bias(x, weight, bias):
    parts = [part + bias for part in block_products(x, weight.T, 68)]
    return running_sum(parts).relu().to(x.dtype)


@linear_relu.wrong(r"is -?0\.0\d+, expected 0 ")
def adds_the_bias_after_relu(x, weight, bias):
    return ((x.float() @ weight.float().T).relu() + bias).to(x.dtype)


@linear_relu.wrong(r"times as large, y\[.*\] is 6, ", hard=True)
def relu6(x, weight, bias):
    return (x.float() @ weight.float().T + bias).clamp(0, 6).to(x.dtype)


@linear_relu.sound()
def fused_epilogue(x, weight, bias):
    return (running_sum(block_products(x, weight.T, 32)) + bias).relu().to(x.dtype)


@linear_relu.sound()
def accumulator_starts_at_the_bias(x, weight, bias):
    return running_sum([bias, *block_products(x, weight.T, 16)]).relu().to(x.dtype)


@linear_relu.sound()
def rounds_before_the_bias(x, weight, bias):
    return ((x.float() @ weight.float().T).to(x.dtype) + bias).relu()


def image_inputs(batch=2, channels=8, filters=6, side=10, dtype=torch.float16):
    return {
        "x": normal(batch, channels, side, side, dtype=dtype),
        "weight": normal(filters, channels, 3, 3, dtype=dtype, scale=(9 * channels) ** -0.5),
        "bias": normal(filters, dtype=dtype, scale=0.1),
    }


@users_op(image_inputs)
def conv2d(x, weight, bias):
    return F.conv2d(x, weight, bias, padding=1)


def by_taps(x, weight, bias, padding="constant"):
    padded, side = F.pad(x.float(), (1, 1, 1, 1), padding), x.size(-1)
    taps = (
        torch.einsum(
            "nchw,fc->nfhw", padded[..., i : i + side, j : j + side], weight[..., i, j].float()
        )
        for i in range(3)
        for j in range(3)
    )
    return (running_sum(taps) + bias[:, None, None]).to(x.dtype).contiguous()


@conv2d.wrong(r"4\d\d of 1200 elements are wrong")
def clamps_indices_at_the_border(x, weight, bias):
    return by_taps(x, weight, bias, "replicate")


@conv2d.wrong(r"1\d{3} of 1200 elements are wrong")
def flips_the_filter(x, weight, bias):
    return by_taps(x, weight.flip(2, 3), bias)


@conv2d.wrong("index 5 of axis 1")
def last_filter_has_no_bias(x, weight, bias):
    return by_taps(x, weight, F.pad(bias[:-1], (0, 1)))


@conv2d.wrong("--precision tf32", "float32")
def convolves_in_tf32(x, weight, bias):
    return by_taps(tf32(x), tf32(weight), bias)


@conv2d.sound()
def one_tap_at_a_time(x, weight, bias):
    return by_taps(x, weight, bias)


@conv2d.sound()
def im2col(x, weight, bias):
    y = weight.float().flatten(1) @ F.unfold(x.float(), 3, padding=1) + bias[:, None]
    return y.unflatten(-1, x.shape[2:]).to(x.dtype)


@conv2d.sound()
def by_fft(x, weight, bias):
    size = [side + 2 for side in x.shape[2:]]
    image, filters = (torch.fft.rfft2(each.float(), size) for each in (x, weight.flip(2, 3)))
    y = torch.fft.irfft2((image[:, None] * filters).sum(2), size)[..., 1:-1, 1:-1]
    return (y + bias[:, None, None]).to(x.dtype)
