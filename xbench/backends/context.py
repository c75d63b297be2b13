"""What a backend is given: the worker's own things, and one case's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from xbench.ops.base import Op
from xbench.schema.case import Case, Param
from xbench.schema.plan import Settings

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice
    from xbench.measure.devices.pool import DevicePool

Kept = TypeVar("Kept")


@dataclass
class Context:
    """Lasts as long as the worker."""

    settings: Settings
    devices: DevicePool
    scratch: list[Path]
    """Folders that are removed however the worker ends; the one in shared memory comes first."""
    announce_build: Callable[[str | None], None] = lambda text: None
    _kept: dict[Hashable, Any] = field(default_factory=dict)
    _stack: ExitStack = field(default_factory=ExitStack)

    def kept(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Live state that outlasts a case, made on first use. A context manager ends with us."""
        if key not in self._kept:
            made = make()
            if isinstance(made, AbstractContextManager):
                self._stack.enter_context(made)
            self._kept[key] = made
        kept: Kept = self._kept[key]
        return kept

    @contextmanager
    def building(self) -> Iterator[Callable[[str], None]]:
        """Gives a progress function. From its first call, time does not count against --timeout."""
        try:
            yield self.announce_build
        finally:
            self.announce_build(None)

    def close(self) -> None:
        self._kept.clear()
        self._stack.close()


@dataclass(frozen=True)
class Job:
    """One backend's work on one case."""

    op: Op
    case: Case
    device: LiveDevice
    context: Context
    label: str
    seed: int
    variant: dict[str, Param] = field(default_factory=dict)
    """The values of `--set` for this row."""
