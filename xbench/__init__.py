"""Check and time kernels alike on any vendor's chip. The public names are those in `__all__`."""

import importlib
from typing import TYPE_CHECKING, Any

from xbench.version import __version__

if TYPE_CHECKING:
    from xbench.api import check, compare, load, op, run
    from xbench.backends.base import Backend
    from xbench.ops.rowwise.op import Op

__all__ = ["Backend", "Op", "__version__", "check", "compare", "load", "op", "run"]

_HOMES = {"Backend": "backends.base", "Op": "ops.rowwise.op"} | dict.fromkeys(
    ("check", "compare", "load", "op", "run"), "api"
)


def __getattr__(name: str) -> Any:
    """Names load on first use, so that the command line starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'xbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"xbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
