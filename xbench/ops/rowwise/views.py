"""The strides with which callers pass a row-wise op's inputs. Weights and outputs stay dense."""

from collections.abc import Callable, Iterator, Mapping

import torch

from xbench.ops.interface import Layout, Operand

Shape = tuple[int, ...]
# In elements. It keeps each row as aligned as it is in a dense tensor.
_PADDING = 64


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
    shapes = {k: v.shape for k, v in inputs.items() if not v.shared and len(v.shape) > 1}
    for kind, description, strides_of in _VIEWS:
        strides = {k: strides_of(v, number) for number, (k, v) in enumerate(shapes.items(), 1)}
        if views := [
            f"{name} has strides {list(strides[name])}"
            for name, shape in shapes.items()
            if not torch.empty_strided(shape, strides[name], device="meta").is_contiguous()
        ]:
            yield Layout(kind, f"on a view, {description} ({', '.join(views)})", strides)
