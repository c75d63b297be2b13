"""Random bits by integer arithmetic on a counter, so that every device gets the same ones."""

import zlib

import torch
from torch import Tensor

_FIELD_BITS = 21


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _fold_down(bits: Tensor, shift: int) -> Tensor:
    # torch has only the arithmetic shift.
    return bits.bitwise_xor_((bits >> shift).bitwise_and_((1 << (64 - shift)) - 1))


def mix(counter: Tensor, key: int) -> Tensor:
    """SplitMix64's output at each int64 position of the stream `key`."""
    bits = (counter * _signed(0x9E3779B97F4A7C15)).add_(_signed(key))
    bits = _fold_down(bits, 30).mul_(_signed(0xBF58476D1CE4E5B9))
    bits = _fold_down(bits, 27).mul_(_signed(0x94D049BB133111EB))
    return _fold_down(bits, 31)


def stream_key(seed: int, *names: object) -> int:
    return int(mix(torch.tensor(seed), zlib.crc32(repr(names).encode())))


def bell(bits: Tensor) -> Tensor:
    """Float32 with mean 0 and deviation 1, within ±3: a sum of three uniform fields, all exact."""
    field = (1 << _FIELD_BITS) - 1
    total = bits & field
    for shift in (_FIELD_BITS, 2 * _FIELD_BITS):
        total += (bits >> shift).bitwise_and_(field)
    # The offset ends in .5, so no value is exactly zero.
    return total.float().sub_(3 * field / 2).mul_(2.0 ** (1 - _FIELD_BITS))
