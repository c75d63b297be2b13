"""What an in-process backend supplies for a case: a way to launch, and never a timer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xbench.ops.base import Tensors

Launch = Callable[[], object]
"""Returns a tensor, a tuple or dict of them, or None when its outputs are in its buffers."""


@dataclass(frozen=True)
class Kernel:
    bind: Callable[[Tensors], Launch]
    """Given one copy of the inputs and buffers. Work done here is not timed."""
    buffers: tuple[str, ...] = ()
    """The outputs that it is handed buffers for."""
    in_place: bool = False
    """It overwrites `x` with `y`, and `residual` with `residual_out`."""
    emulated: bool = False
    ignored: tuple[str, ...] = ()
    """Parameters away from their defaults that it is not told of."""
