"""Seeing which of the built-in ops a program calls."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from xbench.capture.log import Log
from xbench.capture.norm_steps import CASTS, NormSteps

_OPERATORS = {"truediv": "div", "true_divide": "div", "divide": "div", "multiply": "mul"}
_REVERSED = {"rmul": "mul", "radd": "add", "rsub": "sub", "rdiv": "div", "rtruediv": "div"}
_IN_PLACE = {"imul": "mul", "iadd": "add", "isub": "sub", "idiv": "div", "itruediv": "div"}
# PyTorch turns a mode off inside a call, so the ops that these run are not seen.
_HIDING = {
    "einsum": "einsum, whose products are not looked for",
    "multi_head_attention_forward": "nn.MultiheadAttention, which hides its steps in one call",
}


@dataclass
class _Normalised:
    """The result of a norm's steps, which a weight and a bias may follow."""

    op: str
    x: Tensor
    """It has no values unless activations are saved."""
    params: dict[str, object]
    rows: dict[str, Tensor] = field(default_factory=dict)
    """The weight and the bias."""
    number: str = ""
    is_first: bool = False

    @property
    def weight_dtype(self) -> torch.dtype:
        return torch.float32 if "weight_dtype" in self.params else self.x.dtype


@dataclass(frozen=True)
class _Weight:
    dtype: torch.dtype
    offset: float = 0.0


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _row_stride(x: Tensor) -> int:
    """0 unless the rows are dense, and evenly spaced with gaps between them."""
    if x.is_contiguous() or x.stride(-1) != 1:
        return 0
    axes = [axis for axis in range(x.dim() - 1) if x.size(axis) > 1]
    is_even = all(x.stride(a) == x.stride(b) * x.size(b) for a, b in itertools.pairwise(axes))
    return x.stride(axes[-1]) if is_even and x.stride(axes[-1]) > x.size(-1) else 0


class Recorder(TorchFunctionMode):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log, self._norm_steps = log, NormSteps()
        self._marks: Any = WeakTensorKeyDictionary()
        """What a tensor is a step of: a _Normalised, a _Weight, or the name of a step."""
        self._logged: list[tuple[str, torch.dtype]] = []
        """The number and dtype of what the current function was recorded as, if anything."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if (hiding := _HIDING.get(getattr(func, "__name__", ""))) is not None:
            self._log.call(left_out=hiding)
        if isinstance(result, Tensor) and result.is_floating_point():
            # Whatever it cannot make sense of is no built-in op, and must not stop the program.
            with suppress(Exception):
                self._see(getattr(func, "__name__", "").strip("_"), args, kwargs, result)
        return result

    def _see(self, name: str, args: Any, kwargs: Any, result: Tensor) -> None:
        self._logged = []
        if (on_call := getattr(self, f"_on_{name}", None)) is not None:
            on_call(*args, **kwargs)
            # As with `dtype=`, or under autocast.
            for number in (number for number, dtype in self._logged if dtype != result.dtype):
                self._log.note(number, f"{_name_of(result.dtype)} output")
            return
        args = args[::-1] if name in _REVERSED else args
        name = (_OPERATORS | _REVERSED | _IN_PLACE).get(name, name)
        if (norm := self._norm_steps.step(name, args, kwargs, result)) is not None:
            mark: object = self._norm(norm.rows.source, 1, norm.eps, norm.rows.centred)
        else:
            mark = self._mark(name, args, result)
        if mark is None:
            self._marks.pop(result, None)
        else:
            self._marks[result] = mark

    def _mark(self, name: str, args: Any, result: Tensor) -> object:
        def mark_of(value: object) -> object:
            return self._marks.get(value) if isinstance(value, Tensor) else None

        if name in CASTS:
            mark = mark_of(args[0]) or (_Weight(args[0].dtype) if result.dim() == 1 else None)
            narrows = isinstance(mark, _Weight) and result.element_size() < mark.dtype.itemsize
            return _Weight(result.dtype, getattr(mark, "offset", 0.0)) if narrows else mark
        if name in ("silu", "neg"):
            return name
        if name == "cat":
            return "turned" if len(args[0]) == 2 and mark_of(args[0][0]) == "neg" else None
        for own, other in (args[:2], args[1::-1]) if name in ("mul", "add") else ():
            mark, is_row = mark_of(own), isinstance(other, Tensor) and other.dim() == 1
            if isinstance(mark, _Normalised) and is_row:
                return self._with_row(mark, name, other, mark_of(other))
            if name == "add" and is_row and isinstance(own, int | float):
                weight = mark_of(other)
                return _Weight(weight.dtype if isinstance(weight, _Weight) else other.dtype, own)
            if (name, mark) == ("mul", "silu") and getattr(other, "shape", None) == own.shape:
                self._call(
                    "silu_and_mul", own, tokens=math.prod(own.shape[:-1]), hidden=own.size(-1)
                )
            elif (name, mark) == ("mul", "turned") and own.dim() == 4:
                # The sines are the same for every head.
                heads = own.size(1 if other.dim() < 4 or other.size(1) == 1 else 2)
                tokens = math.prod(own.shape[:-1]) // heads
                self._call("rope", own, tokens=tokens, heads=heads, head_dim=own.size(-1))
        return None

    def _with_row(self, norm: _Normalised, name: str, row: Tensor, mark: object) -> object:
        if ("weight" in norm.rows) == (name == "mul"):
            return None
        weight = mark if isinstance(mark, _Weight) else _Weight(row.dtype)
        form: dict[str, object] = {}
        if name == "mul" and weight.offset:
            form["weight_offset"] = float(weight.offset)
            row = row.float() - weight.offset if self._log.activations else row
        if name == "mul" and weight.dtype == torch.float32 != norm.x.dtype:
            form["weight_dtype"] = "float32"
        norm.rows["weight" if name == "mul" else "bias"] = row
        if form:
            self._log.take_back(norm.number, norm.is_first)
            norm.params |= form
            self._record(norm)
        else:
            self._save(norm)
        if weight.dtype != norm.weight_dtype:
            self._log.note(norm.number, f"{_name_of(weight.dtype)} weights")
        return norm if name == "mul" else None

    def _rowwise(self, op: str, x: Tensor, **params: object) -> tuple[str, bool]:
        number, is_first = self._log.call(
            op=op, shape=x.shape, dtype=_name_of(x.dtype), params=params
        )
        self._logged.append((number, x.dtype))
        if not x.is_contiguous() and "row_stride" not in params:
            self._log.note(number, f"strides {list(x.stride())}")
        return number, is_first

    def _call(self, op: str, like: Tensor, **params: object) -> None:
        number, _ = self._log.call(op=op, shape=(), dtype=_name_of(like.dtype), params=params)
        self._logged.append((number, like.dtype))

    def _norm(self, x: Tensor, axes: int, eps: float, centred: bool) -> _Normalised:
        x = x.flatten(-axes)
        params: dict[str, object] = {"eps": eps}
        if stride := _row_stride(x):
            params["row_stride"] = stride
        if not self._log.activations:
            x = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        self._record(norm := _Normalised("layernorm" if centred else "rmsnorm", x.detach(), params))
        return norm

    def _record(self, norm: _Normalised) -> None:
        norm.number, norm.is_first = self._rowwise(norm.op, norm.x, **norm.params)
        self._save(norm)

    def _save(self, norm: _Normalised) -> None:
        if norm.is_first and self._log.activations:
            ones = norm.x.new_ones(norm.x.size(-1))
            rows = {"weight": ones} | ({"bias": ones * 0} if norm.op == "layernorm" else {})
            rows = {k: norm.rows.get(k, v).flatten().to(norm.weight_dtype) for k, v in rows.items()}
            self._log.save(norm.number, {"x": norm.x, **rows})

    def _fused_norm(self, norm: _Normalised, weight: Tensor | None, bias: Tensor | None) -> None:
        if weight is not None:
            self._with_row(norm, "mul", weight, self._marks.get(weight))
        if bias is not None:
            self._with_row(norm, "add", bias, None)

    # Each of these has the parameters of PyTorch's function of that name.

    def _on_layer_norm(
        self,
        input: Tensor,
        normalized_shape: Any,
        weight: Any = None,
        bias: Any = None,
        eps: float = 1e-5,
        *_: Any,
    ) -> None:
        self._fused_norm(self._norm(input, len(normalized_shape), eps, True), weight, bias)

    def _on_rms_norm(
        self, input: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None
    ) -> None:
        eps = torch.finfo(torch.float32).eps if eps is None else eps
        self._fused_norm(self._norm(input, len(normalized_shape), eps, False), weight, None)

    def _on_softmax(self, input: Tensor, dim: int | None = None, *_: Any, **options: Any) -> None:
        axis = (options.get("axis", -1) if dim is None else dim) % input.dim()
        number, is_first = self._rowwise(
            "softmax", input, axis=-1 if axis == input.dim() - 1 else axis
        )
        if is_first:
            self._log.save(number, {"x": input})

    def _on_linear(self, input: Tensor, weight: Tensor, bias: Any = None) -> None:
        self._on_matmul(input, weight.T)

    def _on_addmm(self, input: Tensor, mat1: Tensor, mat2: Tensor, **_: Any) -> None:
        self._on_matmul(mat1, mat2)

    def _on_matmul(self, input: Tensor, other: Tensor, **_: Any) -> None:
        if other.dim() == 2:
            (k, n), linear = other.shape, not other.is_contiguous() and other.T.is_contiguous()
            self._call("matmul", input, m=math.prod(input.shape[:-1]), n=n, k=k, linear=linear)

    _on_mm = _on_matmul

    def _on_scaled_dot_product_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *_: Any,
        **__: Any,
    ) -> None:
        if query.dim() != 4 or query.size(2) != key.size(2) or query.size(3) != value.size(3):
            self._log.call(left_out="attention whose queries, keys and values differ in size")
        elif attn_mask is not None:
            self._log.call(left_out="attention with a mask of its own")
        else:
            sizes = dict(zip(("batch", "heads", "seq", "head_dim"), query.shape, strict=True))
            self._call("attention", query, **sizes, kv_heads=key.size(1), causal=bool(is_causal))

    def _on_cross_entropy(self, input: Tensor, target: Tensor, *_: Any, **options: Any) -> None:
        if input.dim() != 2 or target.is_floating_point():
            self._log.call(left_out="cross_entropy with soft targets, or logits that are no matrix")
            return
        self._call("cross_entropy", input, tokens=input.size(0), vocab=input.size(1))
        if options.get("weight") is not None:
            self._log.note(self._logged[-1][0], "class weights")
        if options.get("label_smoothing"):
            self._log.note(self._logged[-1][0], "label smoothing")
