"""Backward operators in steps whose errors are known, where PyTorch has no such decomposition."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    axes = range(x.dim() - 2)
    stride, padding, dilation = (
        [each[axis % len(each)] for axis in axes] for each in (stride, padding, dilation)
    )

    def cut(tensor: Tensor, like: Tensor) -> Tensor:
        return tensor[tuple(map(slice, (None, None, *like.shape[2:])))]

    def of_x() -> Tensor:
        # The end of x that the last stride of the forward did not reach.
        rest = [
            (x.size(2 + at) + 2 * padding[at] - dilation[at] * (weight.size(2 + at) - 1) - 1)
            % stride[at]
            * (not transposed)
            for at in axes
        ]
        options = stride, padding, dilation, not transposed, rest, groups
        return cut(aten.convolution(grad, weight, None, *options), x)

    def of_weight() -> Tensor:
        """The batch takes the place of the channels, and the smaller image that of the filter."""
        image, window = (grad, x) if transposed else (x, grad)
        image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        options = dilation, padding, stride, False, [0] * len(axes), groups
        found = aten.convolution(image, window.transpose(0, 1), None, *options)
        return cut(found, weight).transpose(0, 1)

    def of_bias() -> Tensor:
        return grad.sum([0, *(2 + axis for axis in axes)])

    parts = zip((of_x, of_weight, of_bias), wanted, strict=True)
    return tuple(find() if is_wanted else None for find, is_wanted in parts)


def _max_pool_backward(axes: int, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    indices, zeros = options[-1].flatten(-axes), x.new_zeros(x.shape).flatten(-axes)
    return zeros.scatter_add(-1, indices, grad.flatten(-axes)).view(x.shape)


BACKWARD_STEPS: dict[Any, Callable[..., Any]] = {
    aten.convolution_backward.default: _convolution_backward,
    aten.max_pool2d_with_indices_backward.default: functools.partial(_max_pool_backward, 2),
    aten.max_pool3d_with_indices_backward.default: functools.partial(_max_pool_backward, 3),
}
