"""Importing a user's Python file."""

import functools
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from xbench.errors import UsageError

_XBENCH_ROOT = str(Path(__file__).parent.parent)


def describe(error: BaseException) -> str:
    """An exception in a few lines at most, with the innermost place in the user's own code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_XBENCH_ROOT, "<frozen", sys.base_prefix + "/lib"))
        and "-packages" not in frame.filename
    ]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    text = str(error).strip()
    text = text if len(text) <= 1500 else text[:1500] + "…"
    return f"{type(error).__name__}{place}: {text}".removesuffix(": ")


@functools.cache
def _import(path: Path, _modified_ns: int) -> ModuleType:
    # Use the file's name if it is free, so that sibling files and torch.compile can import it.
    name = path.stem
    if not name.isidentifier() or name in sys.modules or importlib.util.find_spec(name):
        name = f"xbench_user_{_import.cache_info().misses}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


def import_file(path: Path) -> ModuleType:
    """The module, imported once for as long as the file is unchanged."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    return _import(path.resolve(), path.stat().st_mtime_ns)
