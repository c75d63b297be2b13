"""From the text that names a backend to the Backend."""

import functools
import importlib
import pkgutil
from pathlib import Path

from xbench import backends
from xbench.backends.base import Backend
from xbench.backends.user_function import FunctionInFile
from xbench.backends.user_source import SourceFile
from xbench.schema.errors import UsageError, unknown


@functools.cache
def named_backends() -> dict[str, Backend]:
    """PyTorch's come first, so that `torch` is the baseline when none is asked for."""
    modules = (
        importlib.import_module(f"{backends.__name__}.{found.name}")
        for found in pkgutil.iter_modules(backends.__path__)
        if not found.ispkg
    )
    found = {m.BACKEND.name: m.BACKEND for m in modules if hasattr(m, "BACKEND")}
    order = sorted(found, key=lambda name: (found[name].ops is not None, name))
    return {name: found[name] for name in order}


def file_of(spec: str) -> Path | None:
    """The file that a spec refers to, unless it is a plain name."""
    path, colon, attribute = spec.rpartition(":")
    if colon and path.endswith(".py") and "/" not in attribute:
        return Path(path)
    return Path(spec) if Path(spec).suffix else None


def find_backend(spec: str) -> Backend:
    """Raises UsageError for a name or a file that does not exist. Runs none of the user's code."""
    if spec in named_backends():
        return named_backends()[spec]
    if (path := file_of(spec)) is None:
        raise unknown("backend", spec, named_backends())
    if not path.is_file():
        raise UsageError(f"the backend {spec!r} names the file {path}, which does not exist.")
    if path.suffix != ".py":
        from xbench.toolchain.source import source_target

        return SourceFile(name=spec, path=path, target=source_target(path))
    attribute = spec.removeprefix(spec.rpartition(":")[0] + ":")
    if not attribute.isidentifier():
        raise UsageError(f"say which function of {path} to run, as in {path}:my_kernel.")
    return FunctionInFile(name=spec, path=path, attribute=attribute)
