"""Sending a Python object to a worker, in a file that this run has written."""

import functools
import io
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from xbench import snapshot
from xbench.errors import UsageError
from xbench.protocol.spec import PICKLED
from xbench.user_code import describe, import_file, is_users


def home_of(value: object) -> tuple[str, str] | None:
    """The user's file in which a function, a class or a Triton kernel is a global, and its name."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    file, name = getattr(module, "__file__", None) or "", getattr(value, "__name__", "")
    is_global = isinstance(name, str) and getattr(module, name, None) is value
    return (file, name) if is_global and is_users(file) and module.__name__ != "__main__" else None  # type: ignore[union-attr]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """pytest imports a test's file under a name that another process may not find."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and is_users(file := getattr(value, "__file__", "") or ""):
            return import_file, (Path(file),)
        if callable(value) and (home := home_of(value)) is not None:
            return _global, home
        return super().reducer_override(value)


def _global(file: str, name: str) -> object:
    return getattr(import_file(Path(file)), name)


def save(value: object, what: str, stem: Path) -> Path:
    try:
        _Pickler(data := io.BytesIO()).dump(value)
    except Exception as error:
        raise UsageError(
            f"{what} cannot be sent to a worker ({describe(error)}). Define it, and any Triton "
            "kernel that it calls, at the top level of a file."
        ) from None
    (path := stem.with_suffix(PICKLED)).write_bytes(data.getvalue())
    return path


@functools.lru_cache(maxsize=4)
def _loads(data: bytes) -> Any:
    return pickle.loads(data)


def load(path: Path) -> Any:
    return _loads(snapshot.read(str(path)))
