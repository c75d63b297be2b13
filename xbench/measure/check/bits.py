"""Working on a tensor's bits: comparing, checksums, and the poison put in outputs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from xbench.dtypes import FACTS, name_of
from xbench.ops.bound import float64_device
from xbench.ops.random_bits import mix, stream_key

_DIGEST_WORDS = 1 << 22


def as_integers(tensor: Tensor) -> Tensor:
    """The same bits, so that comparing and filling are exact for every dtype, and for NaN."""
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.element_size()])


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A checksum of the tensors' bytes, which a GPU works out without copying them."""
    total = 0
    for name, tensor in tensors.items():
        words, key = as_integers(tensor).flatten(), stream_key(0, name)
        for start in range(0, words.numel(), _DIGEST_WORDS):
            block = words[start : start + _DIGEST_WORDS].to(float64_device(words.device))
            place = torch.arange(start, start + block.numel(), device=block.device)
            total += int(mix(place.bitwise_left_shift_(32).add_(block), key).sum())
    return f"{total % 2**64:016x}"


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(as_integers(a), as_integers(b))


def poison(tensor: Tensor) -> None:
    as_integers(tensor).fill_(FACTS[name_of(tensor.dtype)].poison)


def poisoned(tensor: Tensor) -> Tensor:
    return as_integers(tensor) == FACTS[name_of(tensor.dtype)].poison
