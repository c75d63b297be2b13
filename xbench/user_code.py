"""Importing a user's Python file, and describing its errors."""

import builtins
import importlib.util
import itertools
import linecache
import sys
import traceback
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from xbench import snapshot
from xbench.errors import UsageError

_XBENCH_ROOT = str(Path(__file__).parent) + "/"
# A kernel's file is often named after one of these, and never means to replace it.
_NEVER_SIBLINGS = ("torch", "triton", "xbench")
_numbers = itertools.count(1)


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


class _Loader(SourceFileLoader):
    package: "_Package"

    def exec_module(self, module: ModuleType) -> None:
        # Not from a .pyc, which can miss an edit within the same second.
        source = self.package.sources[self.path] = snapshot.read(self.path)
        code = compile(source, self.path, "exec", dont_inherit=True)
        # Triton reads a kernel's text from here. With no time given, it is not read again.
        lines = importlib.util.decode_source(source).splitlines(keepends=True)
        linecache.cache[self.path] = len(source), None, lines, self.path
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self.package.import_}
        exec(code, vars(module))


class _Package(MetaPathFinder):
    """One folder's files, as a package with a private name.

    Their imports find the folder's own files first, as a script's do. Other code still gets the
    installed modules, or another folder's, of the same names.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._name = folder, f"xbench_user_{next(_numbers)}"
        self.sources: dict[str, bytes] = {}
        spec = ModuleSpec(self._name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[self._name] = importlib.util.module_from_spec(spec)
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()
        # For what does not use the import statement, such as importlib and pickle.
        if str(folder) not in sys.path:
            sys.path.append(str(folder))

    def is_current(self) -> bool:
        with suppress(OSError):
            return all(snapshot.read(file) == source for file, source in self.sources.items())
        return False

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self._name}.") else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = self._loader(name, spec.loader.path)
        return spec

    def load(self, path: Path) -> ModuleType:
        name = f"{self._name}.{path.stem.replace('.', '_dot_')}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(
                name, path, submodule_search_locations=None
            )
            assert spec is not None
            loader = spec.loader = self._loader(name, str(path))
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def import_(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        # A list comes from a C library that the user's code has called, not from that code.
        if level or isinstance(fromlist, list) or not self._has(top, globals):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._name}.{name}", fromlist=fromlist or ["__name__"])
        return module if fromlist else sys.modules[f"{self._name}.{top}"]

    def _has(self, name: str, importer: dict[str, Any] | None) -> bool:
        own_name = (importer or {}).get("__name__") == f"{self._name}.{name}"
        if name in _NEVER_SIBLINGS or name in sys.builtin_module_names:
            return False
        is_package = (self._folder / name / "__init__.py").is_file()
        return is_package or (not own_name and (self._folder / f"{name}.py").is_file())

    def _loader(self, name: str, path: str) -> _Loader:
        loader = _Loader(name, path)
        loader.package = self
        return loader


_packages: dict[Path, _Package] = {}


def import_file(path: Path) -> ModuleType:
    """The module. It is imported again only when it, or a file that it imports, has changed."""
    path, given = path.resolve(), path
    if not path.is_file() and not (snapshot.current and str(path) in snapshot.current.contents):
        raise UsageError(f"there is no file {given}.")
    if path.parent not in _packages or not _packages[path.parent].is_current():
        _packages[path.parent] = _Package(path.parent)
    return _packages[path.parent].load(path)
