"""Values that no sound kernel writes, put in outputs before a launch."""

import torch
from torch import Tensor

from xbench.measure.counter import as_integers


def _pattern(tensor: Tensor) -> int:
    """All ones is a NaN in every float and no valid bool; −128 is no valid int8 code."""
    return -128 if tensor.dtype == torch.int8 else -1


def poison(tensor: Tensor) -> None:
    as_integers(tensor).fill_(_pattern(tensor))


def poisoned(tensor: Tensor) -> Tensor:
    return as_integers(tensor) == _pattern(tensor)
