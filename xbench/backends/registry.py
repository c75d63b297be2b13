"""Finding a Backend by its name or its file."""

import functools
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

from xbench import snapshot
from xbench.backends import libraries, own
from xbench.backends.base import Backend
from xbench.backends.calls import parse_call
from xbench.backends.native.launcher import vendor_of
from xbench.backends.user import plugin
from xbench.backends.user.extension import ExtensionFunction
from xbench.backends.user.function import FunctionInFile, FunctionInModule, PickledFunction
from xbench.backends.user.program import program_backend
from xbench.backends.user.source import SourceFile
from xbench.errors import UsageError, unknown
from xbench.protocol.plan import MODEL_CLASS, Entry
from xbench.protocol.spec import EXTENSION_SUFFIXES, PICKLED, parse_spec
from xbench.schema.config import PLACEHOLDER, ProgramConfig
from xbench.user_code import own_module_file

# These are newer than plugins and xbench.toml, and give way to a user's backend of the same name.
_NEWER_NAMES = ("cudnn", "flaggems")


class SolutionFolder(Backend):
    """The runner pairs its files with the problems, and a worker loads each in its turn."""


@functools.cache
def named_backends() -> dict[str, Backend]:
    """PyTorch's come first, so that `torch` is the baseline when none is asked for."""
    modules = (
        importlib.import_module(f"{package.__name__}.{found.name}")
        for package in (libraries, own)
        for found in pkgutil.iter_modules(package.__path__)
        if not found.ispkg
    )
    found = {each.name: each for module in modules for each in getattr(module, "BACKENDS", ())}
    order = sorted(found, key=lambda name: (found[name].ops is not None, name))
    named = {name: found[name] for name in order}
    for point in sorted(entry_points(group=plugin.GROUP), key=lambda point: point.name):
        package = point.dist.name if point.dist else point.name
        name = f"{package}.{point.name}" if _is_taken(point.name, named) else point.name
        named[name] = plugin.Plugin(name=name, reference=point.value, package=package)
    return named


def is_taken(name: str) -> bool:
    """Whether a user's backend must have another name."""
    return _is_taken(name, named_backends())


def _is_taken(name: str, named: Mapping[str, Backend]) -> bool:
    return name in named and (name not in _NEWER_NAMES or isinstance(named[name], plugin.Plugin))


def find_backend(spec: str, configured: Iterable[str] = ()) -> Backend:
    """Raises UsageError for a name or a file that does not exist. Runs none of the user's code.

    `configured` has the other names that the user may have meant.
    """
    if spec in named_backends():
        return named_backends()[spec]
    if os.path.isdir(spec):  # noqa: PTH112 (pathlib raises for a name that is too long)
        return SolutionFolder(name=spec)
    file, module, attribute, call = parse_spec(spec)
    if call is not None:
        parse_call(call)
    if module is not None:
        return FunctionInModule(name=spec, dotted=module, attribute=str(attribute), call=call)
    if file is None:
        if os.path.isfile(spec):  # noqa: PTH113 (pathlib raises for a name that is too long)
            raise UsageError(f"unknown backend {spec!r}. To run that file, write ./{spec}.")
        raise unknown("backend", spec, [*named_backends(), *configured])
    if not os.path.isfile(path := Path(file)):  # noqa: PTH113
        hint = _colon_hint(spec)
        raise UsageError(f"the backend {spec!r} names the file {path}, which does not exist.{hint}")
    if attribute is not None:
        if not all(map(str.isidentifier, attribute.split("."))):
            raise UsageError(f"say which function of {path} to run, as in {path}:my_kernel.")
        kind = FunctionInFile if path.suffix == ".py" else ExtensionFunction
        return kind(name=spec, path=path.absolute(), attribute=attribute, call=call)
    return _backend_of_file(spec, path)


def _colon_hint(spec: str) -> str:
    """For `package.module.function`, which reads as a file's name."""
    name, parenthesis, rest = spec.partition("(")
    module, _, function = name.rpartition(".")
    top = module.partition(".")[0]
    is_file = name.endswith((".py", ".c", ".asc", ".json", ".sh", *EXTENSION_SUFFIXES))
    if is_file or not all(map(str.isidentifier, name.split("."))):
        return ""
    exists = own_module_file(module) or top in sys.modules or importlib.util.find_spec(top)
    return f" For a function, write {module}:{function}{parenthesis}{rest}." if exists else ""


def backend_of(entry: Entry, configured: Iterable[str] = ()) -> Backend:
    if entry.external is not None:
        return program_backend(entry.spec, entry.external)
    backend = find_backend(entry.spec, configured)
    update = {"name": entry.typed, "dotted": entry.module}
    return backend.model_copy(update=update) if entry.module else backend


def load_plugin(backend: Backend) -> Backend:
    """The backend itself, or for a plugin the backend that it imports. Raises Unavailable."""
    return backend.load() if isinstance(backend, plugin.Plugin) else backend


def _is_model_solution(path: Path, runnable: bool) -> bool:
    """An executable script is a demo. Some file systems mark every file as executable."""
    return _has(path, MODEL_CLASS.encode()) and not (runnable and _has(path, rb"\A#!"))


def _has(path: Path, pattern: bytes) -> bool:
    with suppress(OSError):
        return re.search(pattern, snapshot.kept(path) or path.read_bytes()) is not None
    return False


def _backend_of_file(spec: str, path: Path) -> Backend:
    from xbench.toolchain.source import source_target

    runnable = os.access(path, os.X_OK)
    if path.suffix == PICKLED:
        return PickledFunction(name=spec, path=path.absolute())
    if path.suffix.lower() == ".json":
        from xbench.backends.user.solution import SolutionFile

        return SolutionFile(name=spec, path=path.absolute())
    if re.search(r"\.so(\.\d+)*$", path.name):
        # Linkers mark a library as executable, and it crashes when it is run.
        raise UsageError(
            f"{path} is a shared library. Name its source file, or if Python can import it, "
            f"a function of it, as in {path.name.partition('.')[0]}:my_kernel."
        )
    if path.suffix == ".py" and _is_model_solution(path, runnable):
        return FunctionInFile(name=spec, path=path.absolute(), attribute=MODEL_CLASS, tunable=False)
    is_extension = path.suffix in EXTENSION_SUFFIXES and _has(path, b"torch/extension.h")
    if is_extension or (path.suffix == ".py" and not runnable):
        raise UsageError(f"say which function of {path} to run, as in {path}:my_kernel.")
    try:
        target = source_target(path)
        return SourceFile(name=spec, path=path, target=target, vendors=(vendor_of(target),))
    except UsageError as error:
        if not runnable:
            raise UsageError(f"{error} If it is a demo, make it executable.") from None
    word = PLACEHOLDER.sub(r"{\g<0>}", str(path.absolute()))
    return program_backend(spec, ProgramConfig(command=[word]))
