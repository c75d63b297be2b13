"""A backend made ready for one case. The runner sees nothing else of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xbench.ops.interface import Tensors
from xbench.schema.result import Cache


@dataclass
class Method:
    """How the samples were taken."""

    name: str
    cache: Cache | None
    launches: int | None = None
    wall_us: float | None = None
    warnings: list[str] = field(default_factory=list)


class Session(AbstractContextManager["Session"], ABC):
    """Each method raises Wrong, Unsupported or Failed to end the row."""

    checked = True
    """False for a program that gives no outputs."""
    timed = True
    """False in an emulator or interpreter."""
    interleaved = True
    """False for a program that must take all its samples in one go."""

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors:
        """One launch's outputs, which are valid until the next."""

    @abstractmethod
    def check(self, checker: Checker) -> None:
        """Before timing: load the judge's inputs, and have it accept the outputs."""

    def start_timing(self, checker: Checker) -> None:
        """Get ready to take samples on the inputs that were just checked."""
        return None

    @abstractmethod
    def samples(self, count: int) -> list[float]:
        """Each the time of one launch, in µs."""

    def check_sample(self, checker: Checker) -> None:
        """After a sample: have the judge accept what it wrote, where that is cheap."""
        return None

    def recheck(self, checker: Checker) -> None:
        """After timing: as `check`, on other inputs, with the very launches that were timed."""
        self.check(checker)

    @abstractmethod
    def method(self) -> Method: ...

    def profile(self, name: str) -> None:
        """One launch for a profiler, inside a range of this name."""
        return None

    def __exit__(self, *exception: object) -> None:
        return None


if TYPE_CHECKING:
    from xbench.measure.check.checker import Checker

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
