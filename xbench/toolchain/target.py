"""What the build needs to know about a vendor."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from xbench.errors import Unavailable

RUN_MODES = ("npu", "sim")


def sources_root() -> Path:
    """The folder with CMakeLists.txt and native/: inside the package, or the checkout's root."""
    package = Path(__file__).resolve().parents[1]
    return package / "sources" if (package / "sources").is_dir() else package.parent


class Target(ABC):
    """A file in `targets/` is named for its target, and sets `TARGET` to one of these."""

    folders: ClassVar[tuple[str, ...]]
    """The folders of native/ that it builds from, besides include/ and common/."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The suffixes of the users' source files that it compiles."""

    arch_pattern: ClassVar[str | None] = None
    """A regular expression for its names in --arch."""

    variables: ClassVar[tuple[str, ...]] = ()
    """Environment variables that change what its compiler makes."""

    @abstractmethod
    def compiler(self) -> list[str]:
        """The vendor's compiler. Raises Unavailable, with the fix."""

    @abstractmethod
    def require_device(self, run_mode: str) -> None:
        """Raises Unavailable, with the fix. It is quick, and makes no device context."""

    def require_own_kernels(self, capability: int | None) -> None:  # noqa: B027
        """Raises Unavailable if the device is too old for our kernels; a user's may still run.

        `capability` is that of the chosen NVIDIA GPU. With None, any device present will do.
        """

    @abstractmethod
    def cmake_definitions(self, archs: list[str], run_mode: str) -> dict[str, str]:
        """With no `archs`, those of the devices present, or else a default."""

    def source_command(self, source: Path, archs: list[str], capability: int | None) -> list[str]:
        """The compiler and flags that make an optimised shared library of such a source."""
        raise Unavailable(f"xbench cannot compile {source.name} by itself.")
