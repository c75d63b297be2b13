"""Inputs that are not dense: making them, and the strides that `xbench check` tries."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from xbench.ops.interface import Layout, Operand

Shape = tuple[int, ...]
# In elements. It keeps each row as aligned as it is in a dense tensor.
_PADDING = 64


def write(view: Tensor, values: Tensor) -> None:
    """As `copy_`, which refuses a view that repeats its elements, as `expand` gives."""
    if 0 in view.stride():
        once = tuple(slice(None if step else 1) for step in view.stride())
        view, values = view[once], values.expand_as(view)[once]
    view.copy_(values)


def copy_as(operand: Operand, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A copy with the operand's strides."""
    dtype, device = dtype or values.dtype, values.device
    if operand.strides is None:
        return values.to(dtype, copy=True)
    write(
        copy := torch.empty_strided(operand.shape, operand.strides, dtype=dtype, device=device),
        values,
    )
    return copy


def _padded(shape: Shape, axis: int, by: int) -> Shape:
    """The strides of a slice of a tensor that is longer along one axis."""
    longer = list(shape)
    longer[axis] += by
    return torch.empty(longer, device="meta").stride()


def _transposed(shape: Shape, number: int) -> Shape:
    return torch.empty(shape[::-1], device="meta").stride()[::-1]


# From a shape and the input's number, as a kernel may take one input's stride for all of them.
_VIEWS: list[tuple[str, str, Callable[[Shape, int], Shape]]] = [
    ("row_stride", "a slice of wider rows", lambda shape, n: _padded(shape, -1, _PADDING * n)),
    ("row_stride", "a slice of wider rows", lambda shape, n: _padded(shape, -1, 2 * n - 1)),
    ("row_stride", "a slice of each batch", lambda shape, n: _padded(shape, -2, n)),
    ("transposed", "transposed", _transposed),
]


def views(inputs: Mapping[str, Operand]) -> Iterator[Layout]:
    """Weights and outputs stay as they are, and so does an input that is a view already."""
    free = {k: v for k, v in inputs.items() if not (v.shared or v.saved) and v.strides is None}
    shapes = {name: operand.shape for name, operand in free.items() if len(operand.shape) > 1}
    for kind, description, strides_of in _VIEWS:
        strides = {k: strides_of(v, number) for number, (k, v) in enumerate(shapes.items(), 1)}
        if views := [
            f"{name} has strides {list(strides[name])}"
            for name, shape in shapes.items()
            if not torch.empty_strided(shape, strides[name], device="meta").is_contiguous()
        ]:
            yield Layout(kind, f"on a view, {description} ({', '.join(views)})", strides)
