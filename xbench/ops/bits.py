"""Working on a tensor's bits: comparing, checksums, and the poison put in outputs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from xbench.dtypes import FACTS, name_of
from xbench.ops.bound import float64_device
from xbench.ops.random_bits import mix, stream_key

_DIGEST_WORDS = 1 << 22
MAYBE_UNWRITTEN = "it has the poison's bits, so it was computed as that or left unwritten"
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_integers(tensor: Tensor) -> Tensor:
    """The same bits, so that comparing and filling are exact for every dtype, and for NaN."""
    return tensor.view(_INTEGERS[tensor.element_size()])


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


def has_poison(whole: Tensor, index: list[int], own_poison: bool) -> bool:
    """With `own_poison`, a program may have filled the output with bytes 0xFF instead."""
    element = whole[tuple(index)]
    all_ones = own_poison and whole.is_floating_point() and as_integers(element) == -1
    return bool(all_ones or poisoned(element))


def left_unwritten(name: str, whole: Tensor, index: list[int], expected: float) -> str | None:
    """For a wrong element that `has_poison`: the reason, unless it may have been computed."""
    element = whole[tuple(index)]
    count = int((as_integers(whole) == as_integers(element)).count_nonzero())
    # A kernel can compute any code, and PyTorch's bfloat16 NaN on a CPU is all ones.
    computable = not FACTS[name_of(whole.dtype)].is_continuous or (
        whole.dtype == torch.bfloat16 and not poisoned(element)
    )
    if computable and not count == whole.numel() > 1:
        return None
    doubt = ", unless it computed that for every one" * computable
    return (
        f"{name}{index} was left unwritten (it is still {element.item():g}), expected "
        f"{expected:.6g}: {count} of {whole.numel()} elements were never written{doubt}"
    )
