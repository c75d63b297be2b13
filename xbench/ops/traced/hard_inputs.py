"""Changes to a problem's own inputs that expose a step which a kernel skips."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from xbench.dtypes import FACTS, name_of
from xbench.ops.interface import Operand, Tensors
from xbench.ops.random_bits import bell, mix, stream_key

# Each further input that is changed alone costs five whole checks.
_MOST_ALONE = 6


class Change(NamedTuple):
    description: str
    names: list[str]
    apply: Callable[[Tensor, Tensor], Tensor]
    """From an input's values, and noise within ±3 of the same shape."""
    weights_apart: bool = False
    """Whether a model's equal weights get different values."""
    weights_scale: float = 1
    """For those that were constant."""


def _scaled(names: list[str], who: str, factor: float) -> Change:
    how = f"{factor:g} times as large" if factor > 1 else f"{1 / factor:g} times as small"
    return Change(f"{who} {how}", names, lambda values, noise: values * factor)


def _both_signs(name: str) -> Change:
    def apply(values: Tensor, noise: Tensor) -> Tensor:
        return values if values.min() < 0 < values.max() else values * noise.sign()

    return Change(f"{name} of both signs", [name], apply)


def _of_one(name: str) -> list[Change]:
    negative = Change(f"{name} all negative", [name], lambda values, noise: -values.abs())
    return [_both_signs(name), *(_scaled([name], name, by) for by in (32, 2.0**-10)), negative]


def changes(inputs: Mapping[str, Operand]) -> list[Change]:
    """The most telling first. Each is made after `with_weights_moved`."""
    floats = [
        k for k, v in inputs.items() if FACTS[v.dtype].eps and v.bytes and v.dtype != "complex64"
    ]
    found = [Change("the weights off their initial values", [], lambda values, noise: values)]
    if not floats:
        return []
    of_weights = [
        found[0]._replace(description="other values in each weight", weights_apart=True),
        # A norm undoes any scaling of x, so only this reaches a clamp that comes after it.
        found[0]._replace(description="the constant weights 4 times as large", weights_scale=4),
    ] * any(inputs[name].fixed for name in floats)
    # A solution may have a model's random weights by seed alone, so only constant ones may move.
    if not (floats := [name for name in floats if not inputs[name].fixed]):
        return found + of_weights
    first, *others = floats
    found += _of_one(first) + of_weights
    found += [_scaled([first], first, factor) for factor in (6, 256, 2.0**-5)]
    for name in others[:_MOST_ALONE]:
        found += [*_of_one(name), _scaled([name], name, 256)]
    if others:
        found += [_scaled(floats, "every input", factor) for factor in (4, 2.0**-4)]
    return found


def changed(tensors: Tensors, change: Change, seed: int) -> Tensors:
    result = dict(tensors)
    for name in change.names:
        tensor = tensors[name]
        values = tensor if tensor.dtype == torch.float64 else tensor.float()
        # A 0/1 mask stays a mask, and so do the −inf or the huge values of an additive one.
        if not _is_mask(values):
            new = change.apply(values, _noise(tensor, seed, name, change.description))
            is_masked = values.abs() >= min(FACTS[name_of(tensor.dtype)].largest, 1e9)
            result[name] = _in_dtype(values.where(is_masked, new), tensor.dtype)
    return result


def with_weights_moved(
    tensors: Tensors, inputs: Mapping[str, Operand], seed: int, change: Change
) -> Tensors:
    """An input that is constant, as a norm's weight and bias begin, hides whether it is used."""
    result, seen = dict(tensors), set()
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.numel():
            values = tensor.double()
            if (first := float(values.flatten()[0])) == values.min() == values.max():
                # A solution may name equal weights otherwise, so they stay equal.
                is_apart = change.weights_apart and (first, tensor.numel()) in seen
                seen.add((first, tensor.numel()))
                key = first if inputs[name].fixed and not is_apart else name
                noise = _noise(tensor, seed, key, "moved") * 0.25
                values = first * (1 + noise) if first else noise
                result[name] = _in_dtype(values * change.weights_scale, tensor.dtype)
    return result


def another_set(names: list[str], number: int) -> Change:
    """For a `make_inputs` that gives the same values each time. It keeps every sign."""
    return Change(f"set {number}", names, lambda values, noise: values * (1 + noise * 0.125))


def _is_mask(values: Tensor) -> bool:
    nonzero = values[values != 0]
    is_two_valued = 0 < len(nonzero) < values.numel() and nonzero.min() == nonzero.max()
    return bool(is_two_valued and (nonzero[0] == 1 or nonzero[0] <= -1e4))


def _noise(like: Tensor, *key: object) -> Tensor:
    positions = torch.arange(like.numel(), device=like.device).view(like.shape)
    return bell(mix(positions, stream_key(0, *key)))


def _in_dtype(values: Tensor, dtype: torch.dtype) -> Tensor:
    largest = FACTS[name_of(dtype)].largest
    return values.where(values.isinf(), values.clamp(-largest, largest)).to(dtype)
