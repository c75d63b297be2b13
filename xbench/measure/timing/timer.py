"""The interface of a timer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from xbench.measure.check.checker import Checker
from xbench.measure.timing.rotation import Rotation
from xbench.ops.interface import Tensors

Accepts = Callable[[Tensors], bool]


class Timer(ABC):
    method: str

    def __init__(self, rotation: Rotation) -> None:
        self.rotation = rotation
        self.launches = 1
        """The number of launches in one sample."""
        self.used: Sequence[int] = (0,)
        """The copies that the last batch wrote, the latest first."""
        self.wall_us: float | None = None
        self.overlapped_us: float | None = None
        """For a kernel that uses dependent launch, the time if each launch overlaps the last."""
        self.warnings: dict[str, None] = {}

    def check_waits(self, checker: Checker) -> None:
        """Raise Wrong if the kernel starts too early, on a device that allows that."""
        return None

    @abstractmethod
    def start_timing(self, accepts: Accepts | None) -> None:
        """Choose the batch size. `accepts` checks outputs, and is None for a ceiling."""

    @abstractmethod
    def sample(self) -> float:
        """The time of one launch, in µs."""

    @abstractmethod
    def replay(self) -> None:
        """Run the same batch that a sample times, once, and wait for it."""
