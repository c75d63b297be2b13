"""References as people write them. Each is a reference and the shapes or maker of its inputs."""

import math

import torch
import torch.nn.functional as F

import xbench

REFERENCES = {}


def add(name, reference, *inputs, dtypes=("bfloat16", "float32")):
    """An input is a shape, for normal values, or a function of the dtype."""

    def make_inputs(dtype=torch.float32):
        return [each(dtype) if callable(each) else torch.randn(each).to(dtype) for each in inputs]

    REFERENCES[name] = xbench.op(reference, make_inputs, name=name), dtypes


def indices(high, *shape):
    return lambda dtype: torch.randint(high, shape)


def uniform(*shape):
    return lambda dtype: (torch.rand(shape) + 0.01).to(dtype)


def flags(*shape):
    return lambda dtype: torch.rand(shape) < 0.7


X, ROW, IMAGE, HEADS = (24, 96), (96,), (2, 4, 12, 12), (2, 2, 24, 16)

for function in (
    *(F.gelu, F.silu, F.mish, F.softplus, F.elu, F.selu, F.hardswish, F.hardsigmoid, F.softsign),
    *(F.leaky_relu, F.logsigmoid, F.glu, F.normalize, torch.erf, torch.expm1, torch.tanh),
    *(torch.sin, torch.sum, torch.std, torch.linalg.vector_norm, torch.triu, torch.sigmoid),
):
    add(function.__name__, lambda x, *, f=function: f(x), X)

add("softmax_columns", lambda x: x.softmax(0), X)
add("log_softmax", lambda x: x.log_softmax(-1), X)
add("logsumexp", lambda x: x.logsumexp(-1), X)
add("logcumsumexp", lambda x: x.float().logcumsumexp(-1), X)
add("cumsum", lambda x: x.cumsum(-1), X)
add("cumprod", lambda x: (1 + x.float() / 8).cumprod(-1), X)
add("prod", lambda x: (1 + x.float() / 8).prod(-1), X)
add("var_mean", lambda x: torch.var_mean(x, -1), X)
add("layer_norm", lambda x, w, b: F.layer_norm(x, ROW, w, b), X, ROW, ROW)
add("rms_norm", lambda x, w: F.rms_norm(x, ROW, w, 1e-6), X, ROW)
add("group_norm", lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,))
add("instance_norm", lambda x: F.instance_norm(x), IMAGE)
add("batch_norm", lambda x, m, v: F.batch_norm(x, m, v), IMAGE, (4,), uniform(4))
add(
    "batch_norm_training",
    lambda x, m, v: F.batch_norm(x, m, v, training=True),
    IMAGE,
    (4,),
    uniform(4),
)
add("linear_gelu", lambda x, w, b: F.gelu(F.linear(x, w, b)), X, (40, 96), (40,))
add("einsum", lambda a, b: torch.einsum("bhqd,bhkd->bhqk", a, b), HEADS, HEADS)
add("matrix_vector", lambda a, b: a @ b, X, ROW)
add("outer", lambda a, b: torch.outer(a, b), ROW, ROW)
add("conv2d", lambda x, w, b: F.conv2d(x, w, b, padding=1), IMAGE, (6, 4, 3, 3), (6,))
add("conv_transpose", lambda x, w: F.conv_transpose2d(x, w, stride=2), IMAGE, (4, 3, 3, 3))
add("depthwise_conv1d", lambda x, w: F.conv1d(x, w, groups=4), (2, 4, 50), (4, 1, 4))
add("max_pool", lambda x: F.max_pool2d(x, 2), IMAGE)
add("avg_pool", lambda x: F.avg_pool2d(x, 3, 2, 1), IMAGE)
add("adaptive_pool", lambda x: F.adaptive_avg_pool2d(x, 5), IMAGE)
add("bilinear", lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), IMAGE)
add("pad_roll_flip", lambda x: F.pad(x, (1, 2), value=0.1).roll(3, -1).flip(0) * 3, X)
add("masked_attention", F.scaled_dot_product_attention, HEADS, HEADS, HEADS, flags(24, 24))
add("embedding", lambda table, ids: F.embedding(ids, table) * math.sqrt(96), X, indices(24, 50))
add("embedding_bag", lambda t, ids: F.embedding_bag(ids, t, mode="sum"), X, indices(24, 9, 7))
add("gather", lambda x, ids: x.gather(1, ids), X, indices(96, 24, 5))
add("index_add", lambda x, ids: x.new_zeros(5, 96).index_add_(0, ids, x), X, indices(5, 24))
add("bincount", lambda x, ids: torch.bincount(ids, x.float(), minlength=5), ROW, indices(5, 96))
add("top_k", lambda x: tuple(x.softmax(-1).topk(4)), X)
add("sort", lambda x: tuple(x.sort()), X)
add("argmax", lambda x, w: (x @ w.T).argmax(-1), X, X)
add("median", lambda x: x.median(-1).values, X)
add(
    "cross_entropy_mean",
    lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1),
    X,
    indices(96, 24),
)
add(
    "kl_div",
    lambda a, b: F.kl_div(a.log_softmax(-1), b.softmax(-1), reduction="none").sum(-1),
    X,
    X,
)
add("mse", lambda a, b: F.mse_loss(a, b), X, X)
add("huber", lambda a, b: F.smooth_l1_loss(a, b, reduction="none"), X, X)
add("bce", lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"), X, uniform(*X))
add("cosine", lambda a, b: F.cosine_similarity(a, b), X, X)
add("cdist", lambda a, b: torch.cdist(a.float(), b.float()), X, X)
add("lerp", lambda a, b, t: torch.lerp(a, b, t), X, X, uniform(*X))
add("fft", lambda x: torch.fft.rfft(x.float()), X)
add(
    "solve",
    lambda a, b: torch.linalg.solve(a + 9 * torch.eye(24, device=a.device), b),
    (24, 24),
    X,
    dtypes=["float32"],
)
add("transposed_view", lambda x: x.T, X)
add("boolean_index", lambda x, keep: x[keep].sum(0), X, flags(24))
add("threshold", lambda x, y: x * y > 0.3, X, X)
add(
    "hash", lambda ids: (ids * 2654435761 ^ ids >> 7) % 1021, indices(10**6, 99), dtypes=["float32"]
)


def declare(*inputs, **options):
    return lambda reference: add(reference.__name__, reference, *inputs, **options)


@declare(X, ROW)
def llama_norm(x, weight):
    wide = x.to(torch.float32)
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@declare(HEADS)
def complex_rope(x):
    positions = torch.arange(24.0, device=x.device)
    angles = torch.outer(positions, 1e4 ** -(positions[:8] / 8))
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    turned = pairs * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(-2).type_as(x)


@declare(HEADS, HEADS, HEADS)
def attention_in_steps(q, k, v):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.size(-1))
    scores.masked_fill_(q.new_ones(24, 24, dtype=torch.bool).triu(1), float("-inf"))
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


@declare(X)
def int8_codes(x):
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return {"codes": (x / scale).round().clamp(-128, 127).to(torch.int8), "scale": scale}


@declare(X)
def fp8_codes(x):
    scale = x.float().abs().amax(-1, keepdim=True) / 448
    return (x.float() / scale).to(torch.float8_e4m3fn), scale


@declare(*[lambda dtype: torch.randn(X).to(torch.float8_e4m3fn)] * 2, uniform(24, 1))
def fp8_product(a, b, scale):
    return (a.float() @ b.float().T * scale).to(scale.dtype)


@declare(X, lambda dtype: torch.randint(256, (96, 8), dtype=torch.uint8), uniform(16))
def int4_weights(x, packed, scale):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(1).to(x.dtype)
    return x @ ((codes - 8) * scale)


@declare((8, 12), uniform(8, 12))
def scan(x, decay):
    state, outputs = torch.zeros_like(x[:, 0]), torch.empty_like(x)
    for step in range(x.size(1)):
        state = state * decay[:, step] + x[:, step]
        outputs[:, step] = state
    return outputs


@declare(X, (4, 96), (4, 96, 8))
def experts(x, router, weights):
    chosen, y = (x.float() @ router.float().T).argmax(-1), x.new_zeros(24, 8)
    for expert in range(4):
        if len(rows := (chosen == expert).nonzero().flatten()):
            y[rows] = x[rows] @ weights[expert]
    return y


@declare(X, lambda dtype: torch.tensor([0, 5, 6, 24], dtype=torch.int32))
def ragged_mean(x, offsets):
    return torch.stack([x[offsets[i] : offsets[i + 1].item()].mean(0) for i in range(3)])


@declare(X, X, X, uniform(*X))
def adam(weight, gradient, mean, square):
    mean.mul_(0.9).add_(gradient, alpha=0.1)
    square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
    weight.addcdiv_(mean, square.sqrt().add_(1e-8), value=-0.1)
    return weight, mean, square


@declare(X, (5, 96), lambda dtype: torch.randperm(24)[:5])
def cache_update(cache, new, slots):
    cache[slots] = new
    return cache


@declare(X, X)
def with_out_and_reshapes(a, b):
    y = torch.empty_like(a)
    torch.mul(a, b, out=y)
    return y.unsqueeze_(0).transpose_(1, 2)


@declare(
    lambda dtype: torch.randn(96).to(dtype).expand(24, 96), lambda d: torch.randn(96, 24).to(d).T
)
def on_views(a, b):
    return a * b


@declare(lambda dtype: torch.randn(X, dtype=torch.float64), dtypes=["float32"])
def in_float64(x):
    return x.softmax(-1) @ x.T


@declare(X, lambda dtype: torch.tensor(0.37, dtype=dtype))
def scalar_tensor(x, scale):
    return torch.where(x > 0, x * scale, x.exp() - 1)


@declare(X, X)
def gradient(x, upstream):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(F.layer_norm(F.gelu(x), ROW), x, upstream)[0]
