"""The kinds of ATen step, and how the larger operators break into such steps."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.overrides import TorchFunctionMode

from xbench.ops.traced.backward_steps import BACKWARD_STEPS

aten = torch.ops.aten


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes lift_fresh")
"""Beside those that their schemas declare."""
SHAPE_ONLY = _names(
    "empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones "
    "new_full zero"
)
MOVES = SHAPE_ONLY | _names(
    "clone copy cat stack index index_select gather take embedding flip roll repeat "
    "repeat_interleave where masked_fill masked_select masked_scatter index_put _index_put_impl "
    "index_copy index_fill scatter select_scatter slice_scatter tril triu diag_embed neg abs relu "
    "clamp clamp_min clamp_max hardtanh maximum minimum fmax fmin amax amin aminmax max min median "
    "kthvalue sort topk cummax cummin max_pool2d_with_indices max_pool3d_with_indices "
    "adaptive_max_pool2d adaptive_max_pool3d constant_pad_nd reflection_pad1d reflection_pad2d "
    "reflection_pad3d replication_pad1d replication_pad2d replication_pad3d upsample_nearest1d "
    "upsample_nearest2d upsample_nearest3d im2col pixel_shuffle pixel_unshuffle empty "
    "empty_strided empty_permuted zeros ones full eye fill scalar_tensor complex nan_to_num "
    "_unique2 unique_consecutive lift_fresh_copy _conj_physical"
)
"""Each element of the result is one of the operands', so nothing is rounded."""
STEPWISE = _names("floor ceil round trunc sign sgn floor_divide remainder fmod heaviside histc")
"""A small change of an operand can change the result by a whole step."""
CHOICES = _names("argmax argmin max min median kthvalue sort topk")
ADDITIONS = _names("add sub rsub")
PLAIN = ADDITIONS | _names("mul _to_copy")
"""One rounding. Any other function may be a few ulps off."""
MAY_BE_EXACT = PLAIN | STEPWISE | _names("div pow exp2 arange linspace")
PRODUCTS = _names("mm bmm convolution")
MEANS = _names(
    "mean avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward "
    "avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward"
)
SUMS = _names("sum cumsum")
SCATTERED_SUMS = _names("scatter_add index_add")
EXPONENTIALS = _names("exp exp2 sigmoid silu sinh cosh erfc")
BESIDE_ONE = _names("expm1 log1p tanh log log2 log10 erf elu sin cos")
"""These are often computed beside a 1, as exp(x) − 1 is, so their error is absolute."""
FUNCTIONS = EXPONENTIALS | BESIDE_ONE | MAY_BE_EXACT | _names("polar prod cumprod")

# Larger softmaxes and attentions go in parts, as each step holds its whole result in float64.
_PART_ELEMENTS = 1 << 25


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    arguments = op._schema.arguments
    defaults = {each.name: each.default_value for each in arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def kind_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The operator's name, or that of the kind that its options make it."""
    name: str = op.overloadpacket.__name__ if op.namespace == "aten" else str(op.overloadpacket)
    if name not in ("index_put", "_index_put_impl", "scatter", "scatter_reduce", "div", "pow"):
        return name
    named = named_arguments(op, args, kwargs)
    if named.get("accumulate") or named.get("reduce") in ("add", "sum", "mean"):
        return "scatter_add"
    if named.get("reduce") is not None:
        return "scatter" if named["reduce"] in ("amax", "amin") else "scatter_reduce"
    if named.get("rounding_mode") is not None:
        return "floor_divide"
    return "mul" if isinstance(power := named.get("exponent"), int | float) and power == 2 else name


def terms_of(kind: str, operands: Sequence[Tensor], result: Tensor) -> float:
    """How many terms a step of one of the kinds of sum adds for each element."""
    if kind == "convolution":
        return operands[1].numel() / max(result.size(1), 1)
    if kind in PRODUCTS:
        return operands[0].size(-1)
    return max(operands[0].numel() / max(result.numel(), 1), 1)


class Replacing(TorchFunctionMode):
    """Calls other functions in place of some of PyTorch's, before it chooses a kernel for them."""

    def __init__(self, replacements: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._replacements.get(func, func)(*args, **kwargs or {})


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `scaled_dot_product_attention`, whose scores and weights may be in the inputs' dtype."""
    batch, scores_count = query.size(0), math.prod(query.shape[:-1]) * key.size(-2)
    is_batched = all(t.dim() == 4 and t.size(0) == batch > 1 for t in (query, key, value))
    if is_batched and attn_mask is None and scores_count > _PART_ELEMENTS:
        # Parts of a few queries each would read all of the batch's keys again and again.
        count = max(_PART_ELEMENTS * batch // scores_count, 1)
        groups = zip(query.split(count), key.split(count), value.split(count), strict=True)
        options = None, dropout_p, is_causal, scale, enable_gqa
        return torch.cat([attention(q, k, v, *options) for q, k, v in groups])
    if enable_gqa:
        key, value = (t.repeat_interleave(query.size(-3) // t.size(-3), -3) for t in (key, value))
    scale = query.size(-1) ** -0.5 if scale is None else scale
    queries, keys, parts = query.size(-2), key.size(-2), []
    step = max(_PART_ELEMENTS // max(math.prod(query.shape[:-2]) * keys, 1), 1)
    wide = torch.promote_types(query.dtype, torch.float32)
    key, value = key.to(wide).contiguous(), value.contiguous()
    for start in range(0, max(queries, 1), step):
        stop = min(start + step, queries)
        seen = min(stop, keys) if is_causal else keys
        scaled = query[..., start:stop, :].to(wide) * scale
        scores = (scaled @ key[..., :seen, :].mT).to(query.dtype)
        mask = None
        if is_causal:
            mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril(start)
        elif attn_mask is not None:
            mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)[..., start:stop, :]
        if mask is not None:
            scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        if scores.requires_grad:
            parts.append(_normalised_last(scores.to(wide), value[..., :seen, :]))
            continue
        weights = scores.softmax(-1) if attn_mask is None else aten._safe_softmax(scores, -1)
        parts.append(weights.to(value.dtype) @ value[..., :seen, :])
    return parts[0] if len(parts) == 1 else torch.cat(parts, -2)


def _normalised_last(scores: Tensor, value: Tensor) -> Tensor:
    """Its backward then takes each row's Σ grad · y from a rounded y, as FlashAttention's does."""
    peak = scores.detach().amax(-1, keepdim=True)
    all_masked = peak == -math.inf
    powers = (scores - peak.masked_fill(all_masked, 0)).exp()
    total = powers.sum(-1, keepdim=True).masked_fill(all_masked, 1)
    return ((powers.to(value.dtype) @ value) / total).to(value.dtype)


RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


def unfused(layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A recurrent layer in PyTorch's own steps, and not as one of oneDNN's or cuDNN's."""
    libraries: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
    before = [each.enabled for each in libraries]
    try:
        for each in libraries:
            each.enabled = False
        return layer(*args, **kwargs)
    finally:
        for each, enabled in zip(libraries, before, strict=True):
            each.enabled = enabled


def _softmax(x: Tensor, dim: int, half_to_float: bool, *, log: bool = False) -> Tensor:
    def part(rows: Tensor) -> Tensor:
        rows = rows.to(torch.promote_types(x.dtype, torch.float32))
        shifted = rows - (peak := rows.amax(dim, keepdim=True))
        # The factor is 1, with the error that exp(x − logsumexp(x)) gets from adding the peak back.
        total = (powers := shifted.exp()).sum(dim, keepdim=True) * (peak - peak).exp()
        return (shifted - total.log() if log else powers / total).to(dtype)

    dtype = torch.float32 if half_to_float else x.dtype
    others = [axis for axis in range(x.dim()) if axis != dim % x.dim()]
    if not x.numel():
        return x.to(dtype)
    if x.numel() <= _PART_ELEMENTS or not others:
        return part(x)
    axis, result = max(others, key=x.size), x.new_empty(x.shape, dtype=dtype)
    step = max(_PART_ELEMENTS * x.size(axis) // x.numel(), 1)
    for rows, target in zip(x.split(step, axis), result.split(step, axis), strict=True):
        target.copy_(part(rows))
    return result


def _var_mean(
    x: Tensor, dim: list[int] | None = None, *, correction: float | None = 1, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """As two sums, so that the error of the mean shows."""
    dim, wide = dim or list(range(x.dim())), x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dim, keepdim=True)
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    variance = (wide - mean).square().sum(dim, keepdim=keepdim) / count
    return variance.to(x.dtype), mean.view(variance.shape).to(x.dtype)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    """Libraries round before they add the bias."""
    if bias is None:
        return NotImplemented
    y = aten.convolution(x, weight, None, *rest)
    return y + bias.view(-1, *[1] * (y.dim() - 2))


def _add_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product if beta == 0 else product + (bias if beta == 1 else beta * bias)


def _with_alpha(a: Any, b: Any, alpha: float = 1, *, sign: int) -> Any:
    """The product may be rounded before the sum cancels."""
    return NotImplemented if alpha == 1 else a + b * (sign * alpha)


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    product = (a.float() @ b.float()) * scale_a * scale_b
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


_LIBRARYS_TOO = (
    "gelu native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update "
    "cudnn_batch_norm miopen_batch_norm linalg_vector_norm cudnn_batch_norm_backward "
    "miopen_batch_norm_backward native_batch_norm_backward native_layer_norm_backward "
    "native_group_norm_backward"
)
_KNOWN = MOVES | FUNCTIONS | PRODUCTS | MEANS | SUMS | SCATTERED_SUMS | VIEWS


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Each may return NotImplemented, for arguments with which it is one step."""
    more = [getattr(aten, name) for name in _LIBRARYS_TOO.split() if hasattr(aten, name)]
    library = {**core_aten_decompositions(), **get_decompositions(more)}
    return {
        **{
            op: steps
            for op, steps in library.items()
            if op.overloadpacket.__name__ not in _KNOWN and not op.is_view
        },
        aten._softmax.default: _softmax,
        aten._log_softmax.default: functools.partial(_softmax, log=True),
        aten.var_mean.correction: _var_mean,
        aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
        aten.convolution.default: _convolution,
        aten.addmm.default: _add_product,
        aten.baddbmm.default: _add_product,
        aten.addmv.default: _add_product,
        aten.mv.default: lambda a, b: (a @ b[:, None])[:, 0],
        aten.dot.default: lambda a, b: (a[None] @ b[:, None])[0, 0],
        aten.add.Tensor: functools.partial(_with_alpha, sign=1),
        aten.sub.Tensor: functools.partial(_with_alpha, sign=-1),
        aten._scaled_mm.default: _scaled_mm,
        **BACKWARD_STEPS,
    }
