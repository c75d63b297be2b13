"""Importing a user's Python file, and describing its errors."""

import ast
import importlib.util
import itertools
import linecache
import os
import sys
import traceback
import warnings
from collections.abc import Iterable
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from xbench import snapshot
from xbench.errors import UsageError

_XBENCH_ROOT = str(Path(__file__).parent) + "/"
# A kernel's file is often named after one of these, and never means to replace it.
NEVER_SIBLINGS = ("torch", "triton", "xbench")
_numbers = itertools.count(1)


def describe(error: BaseException) -> str:
    """An exception in a few lines at most, with the innermost place in the user's own code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not (frame.filename.startswith("<frozen") or _is_installed(frame.filename))
    ]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    if isinstance(error, SyntaxError) and (error.filename or "").endswith(".py"):
        place = ""  # Its text has the place.
    text = str(error).strip()
    text = text if len(text) <= 1500 else text[:1500] + "…"
    return f"{type(error).__name__}{place}: {text}".removesuffix(": ")


class _Loader(SourceFileLoader):
    """Loads a module from the run's snapshot. A .pyc could miss an edit within the same second."""

    source: bytes | None = None

    def get_code(self, name: str) -> CodeType:
        self.source = snapshot.read(self.path)
        code = compile(self.source, self.path, "exec", dont_inherit=True)
        # Triton reads a kernel's text from here. With no time given, it is not read again.
        lines = importlib.util.decode_source(self.source).splitlines(keepends=True)
        linecache.cache[self.path] = len(self.source), None, lines, self.path
        return code

    def is_current(self) -> bool:
        with suppress(OSError):
            return self.source in (None, snapshot.read(self.path))
        return False


class _Finder(MetaPathFinder):
    """Makes a user's file find the modules that it imports from its own folder, as a script does.

    The folder goes last on sys.path, so that its other files hide no installed module.
    """

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.working = "/nowhere"
        """The working folder, once a file has been loaded."""
        self.preferred: dict[str, Path] = {}
        """By module name, the folder to search before the installed modules."""
        self.path_before: list[str] = []

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name in self.preferred:
            # What the file itself has put at the front of sys.path still comes first.
            inserted = itertools.takewhile(lambda entry: entry not in self.path_before, sys.path)
            path = [*inserted, str(self.preferred[name])]
        spec = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return spec
        file = spec.loader.path
        # The working folder may be a home, with other projects far inside it.
        top = f"{self.working}/{name.partition('.')[0]}"
        added = (each for each in sys.path if each not in (*self.path_before, self.working))
        folders = (*self.folders, *(Path(each).absolute() for each in added))
        own = (*(f"{each}/" for each in folders), f"{top}/", f"{top}.py")
        if file.startswith(own) and not _is_installed(file):
            spec.loader = _Loader(name, file)
        return spec

    def use(self, path: Path, packages: list[Path]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self.preferred = _own_modules(path)
        own = [path.parent, *self.preferred.values()]
        # A file in a package may import that package by its name.
        if packages:
            own.append(packages[-1].parent)
            if packages[-1].name not in NEVER_SIBLINGS:
                self.preferred[packages[-1].name] = packages[-1].parent
        added = [each for each in (*self.folders, self.working) if each not in self.path_before]
        self.working = str(Path.cwd())
        self.path_before = [entry for entry in sys.path if entry not in added]
        self.folders = list(dict.fromkeys([*map(str, own), *self.folders]))
        sys.path[:] = list(dict.fromkeys([*self.path_before, *self.folders, self.working]))
        importlib.invalidate_caches()


_finder = _Finder()
_loaded: dict[Path, ModuleType] = {}
_current: Path | None = None


def import_file(path: Path, alone: bool = False, dotted: str | None = None) -> ModuleType:
    """The module. It is imported again only when it, or a user's file that it uses, has changed.

    `alone` says that the process is this file's own, so its modules may go on hiding others.
    With `dotted`, the file's name as a module, its packages' `__init__.py` files run first.
    """
    global _current
    path, given = path.resolve(), path
    if not path.is_file() and not (snapshot.current and str(path) in snapshot.current.contents):
        raise UsageError(f"there is no file {given}.")
    # In a process of its own, every file stays as it was first read.
    if alone and path == _current and path in _loaded:
        return _loaded[path]
    ours = {k: v for k, v in list(sys.modules.items()) if isinstance(_loader_of(v), _Loader)}
    if not all(_loader_of(module).is_current() for module in ours.values()):
        _loaded.clear()
        for name in ours:
            del sys.modules[name]
    if path == _current and path in _loaded:
        return _loaded[path]
    named = packages_in(dotted, path)
    _finder.use(path, packages := named or packages_of(path))
    hidden = _hide_namesakes(path)
    _current = path
    try:
        # Its modules may have given way to another folder's since it was loaded.
        if hidden or path not in _loaded:
            _loaded[path] = _execute(path, packages if named or _relative_levels(path) else [])
        return _loaded[path]
    finally:
        if not alone:
            _finder.preferred = {}
            sys.modules.update({k: v for k, v in hidden.items() if k not in ours})


def _hide_namesakes(path: Path) -> dict[str, ModuleType]:
    """Takes from sys.modules, and returns, the modules whose names this file's own modules need."""
    hidden = {}
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        folder = _finder.preferred.get(top)
        if folder is None and isinstance(_loader_of(module), _Loader) and _find(path.parent, top):
            folder = path.parent
        file = getattr(_loader_of(module), "path", "") if folder else ""
        if folder and not str(file).startswith((f"{folder / top}.", f"{folder / top}/")):
            hidden[name] = sys.modules.pop(name)
    return hidden


def _execute(path: Path, packages: list[Path]) -> ModuleType:
    if packages:
        names = path.with_suffix("").relative_to(packages[-1].parent).parts
        return importlib.import_module(".".join(names).removesuffix(".__init__"))
    # Its own name, if that is free, lets other files, pickle and torch.compile import it.
    name = path.stem
    found = sys.modules.get(name)
    if isinstance(loader := _loader_of(found), _Loader) and loader.path == str(path):
        return sys.modules[name]
    taken = found or not name.isidentifier() or name in NEVER_SIBLINGS
    if taken or getattr(importlib.util.find_spec(name), "origin", None) != str(path):
        name = f"xbench_user_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, path, loader=_Loader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _nodes(file: Path) -> Iterable[ast.AST]:
    # The import itself reports such an error.
    with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.walk(ast.parse(snapshot.read(str(file))))
    return ()


def _relative_levels(path: Path) -> int:
    return max((n.level for n in _nodes(path) if isinstance(n, ast.ImportFrom)), default=0)


def packages_of(path: Path) -> list[Path]:
    """The folders above a file that are packages, or that its relative imports take for such."""
    needed = list(path.parents)[: _relative_levels(path)]
    return needed + list(itertools.takewhile(_is_package, path.parents[len(needed) :]))


def packages_in(dotted: str | None, path: Path) -> list[Path]:
    """The folders that a module's name has, unless its file is elsewhere, as a link's may be."""
    names = [*(dotted or "").split("."), *["__init__"] * (path.stem == "__init__")]
    is_there = list(path.with_suffix("").parts[-len(names) :]) == names
    is_whole = len(names) > _relative_levels(path)
    return list(path.parents)[: len(names) - 1] if is_there and is_whole else []


def own_module_file(dotted: str) -> Path | None:
    """A module's file, if it is in the working folder or is not installed. This imports nothing."""
    top, *inner = dotted.split(".")
    roots = [Path()]
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(top)) is not None:
            places = spec.submodule_search_locations or [spec.origin or ""]
            roots += [Path(each).parent for each in places if not _is_installed(each)]
    *folders, name = top, *inner
    files = (_find(root.joinpath(*folders), name) for root in roots if top not in NEVER_SIBLINGS)
    return next(filter(None, files), None)


def is_users(file: str) -> bool:
    """`torch.ops` poses as a module, with a file name that has no folder."""
    return file.endswith(".py") and "/" in file and not _is_installed(file)


def _own_modules(path: Path) -> dict[str, Path]:
    """The folder of each module of its own that a file imports, or that those import in turn."""
    folders: dict[str, Path] = {}
    seen = {path.stem, *NEVER_SIBLINGS, *sys.builtin_module_names}
    for file in (files := [path]):
        tops = {name.partition(".")[0] for node in _nodes(file) for name in imported_by(node)}
        for top in sorted(tops - seen):
            seen.add(top)
            if folder := path.parent if _find(path.parent, top) else own_checkout(path, top):
                folders[top] = folder
                files += filter(None, [_find(folder, top)])
    return folders


def own_checkout(path: Path, top: str) -> Path | None:
    """The folder above a file that has a module, if Python would take another checkout's."""

    def has_it(folder: Path) -> bool:
        return _find(folder, top) is not None or any(folder.glob(f"{top}/*.py"))

    if not top.isidentifier() or top in (*NEVER_SIBLINGS, *sys.stdlib_module_names):
        return None
    above = ((up, folder) for up in path.parents for folder in (up, up / "src") if has_it(folder))
    if (nearest := next(above, None)) is None:
        return None
    places = [Path.cwd()] if has_it(Path.cwd()) else []
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(top)) is not None:
            places = [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]]
    checkout, folder = nearest
    if not places or _is_installed(str(places[0])) or places[0].is_relative_to(checkout):
        return None
    return folder


def imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=str(name), level=0):
            return [name]
        case ast.Call(args=[ast.Constant(value=str(name)), *_]) if "import" in ast.dump(node.func):
            return [name]
    return []


def _find(folder: Path, name: str) -> Path | None:
    files = (folder / name / "__init__.py", folder / f"{name}.py") if name.isidentifier() else ()
    # Not by pathlib, which raises for a folder that may not be read.
    return next(filter(os.path.isfile, files), None)


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _is_installed(file: str) -> bool:
    return file.startswith((_XBENCH_ROOT, sys.base_prefix + "/lib")) or "-packages" in file


def _loader_of(module: object) -> Any:
    """Not by getattr, which makes a lazy module load."""
    with suppress(AttributeError):
        return object.__getattribute__(module, "__dict__").get("__loader__")
    return None
