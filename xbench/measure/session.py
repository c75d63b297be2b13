"""A backend prepared for one case. The worker checks and times it only through this interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xbench.ops.interface import Layout, Tensors
from xbench.schema.result import Cache, Explanation, LayoutCheck

if TYPE_CHECKING:
    from xbench.measure.check.checker import Checker


@dataclass
class Method:
    """How the samples were taken."""

    name: str
    cache: Cache | None
    launches: int | None = None
    wall_us: float | None = None
    warnings: list[str] = field(default_factory=list)
    overlapped_us: float | None = None


class Session(AbstractContextManager["Session"], ABC):
    """Each method raises Wrong, Unsupported or Failed to end the row."""

    checked = True
    """False for a program that gives no outputs."""
    timed = True
    """False in an emulator or interpreter."""
    interleaved = True
    """False for a program that must take all its samples in one run."""
    implementation: str | None = None
    """Which of its kernels runs, for a library that chooses between several."""
    hint = ""
    """The end of the reason if it is wrong."""
    hint_on_truncating = ""
    own_poison = False
    """True for a program, which may poison its outputs itself, with bytes 0xFF."""

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors:
        """One launch's outputs, which are valid until the next."""

    @abstractmethod
    def check(self, checker: Checker) -> None:
        """Before timing: run on the checker's inputs, and pass the outputs to the checker."""

    def start_timing(self, checker: Checker) -> None:
        """Get ready to take samples on the inputs that were just checked."""

    @abstractmethod
    def samples(self, count: int) -> list[float]:
        """Each sample is the time of one launch, in µs."""

    def check_sample(self, checker: Checker) -> None:
        """After a sample: check the outputs that it wrote, where that is cheap."""

    def recheck(self, checker: Checker) -> None:
        """After timing: as `check`, on other inputs, with the same launches that were timed."""
        self.check(checker)

    def check_layout(self, checker: Checker, layout: Layout) -> LayoutCheck | None:
        """After `check` has passed with this checker: one launch on its inputs in this layout.

        None where the backend's contract has no such layout. Refusing one does not end the row.
        """
        return None

    @abstractmethod
    def method(self) -> Method: ...

    def warnings(self) -> list[str]:
        """After the last check: what the row should say, beside how it was timed."""
        return []

    def first_call_s(self) -> float | None:
        """How long its first launch took, with any compiling."""
        return None

    def explain(self) -> Explanation | None:
        """After `run`: what one launch does, from a profiler. None for a program."""
        return None

    def profile(self, name: str) -> None:
        """One launch for a profiler, inside a range of this name."""

    def __exit__(self, *exception: object) -> None:
        return None


Launch = Callable[[], object]
"""Returns a tensor, a tuple or dict of them, or None when its outputs are in its buffers."""


@dataclass(frozen=True)
class Kernel:
    bind: Callable[[Tensors], Launch]
    """Given one copy of the inputs and buffers. Work done here is not timed."""
    buffers: tuple[str, ...] = ()
    """The outputs that the caller allocates for it."""
    in_place: bool = False
    """It overwrites `x` with `y`, and `residual` with `residual_out`."""
    emulated: bool = False
    implementation: str | None = None
    ignored: tuple[str, ...] = ()
    """Parameters that have non-default values in this case, and that it does not take."""
    takes_views: bool = False
    """Whether it may be given inputs that are not dense."""
    takes_offsets: bool = True
    """Whether it may be given tensors that start anywhere that an element can."""
    hint: str = ""
    """The end of the reason if it is wrong."""
    hint_on_truncating: str = ""
    first_call_s: float = 0.0
    """Of a call that has been made already."""
    is_solution: bool = False
    """Of a problem set, whose harness gives it only new allocations."""
    forget_weights: Callable[[], None] | None = None
    """Called when the inputs that are `fixed` have new values."""
    warnings: Sequence[str] = ()
    """It may add to these as it runs."""
    bind_runs_forward: bool = False
    """Its launch is autograd's backward pass, which can be called once for each `bind`."""
