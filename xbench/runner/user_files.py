"""The user's files that a Plan names, and the files that they import or include."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from xbench.errors import UsageError, require_utf8
from xbench.protocol.bundle import BundledFile, FileBundle, with_paths
from xbench.protocol.plan import Plan
from xbench.protocol.problem_formats import Solution
from xbench.protocol.spec import file_of
from xbench.snapshot import MAX_FILE_BYTES, program_file
from xbench.text_files import read_json
from xbench.user_code import NEVER_SIBLINGS, imported_by, own_checkout, packages_in, packages_of

MOST_FILES = 10_000
_MOST_IMPORTED = 300
_MOST_LEVELS_UP = 3
_C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".asc", ".h", ".hpp", ".cuh")
_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]+)[">]', re.M)


def absolute(path: str | Path) -> str:
    """Python looks for imports beside a symlink's target, and C for headers beside the link."""
    path = Path(path)
    if path.suffix == ".py" and path.resolve().suffix == ".py":
        return str(path.resolve())
    return os.path.normpath(path.absolute())


def with_absolute_paths(plan: Plan) -> Plan:
    """With paths that mean the same whatever the working folder."""
    return with_paths(plan, lambda path: absolute(path) if Path(path).is_file() else path)


def bundle_of(plan: Plan, remote: bool = True) -> FileBundle:
    bundle = FileBundle(str(Path.cwd()) if remote else None, [], [])
    require_utf8(bundle.origin)
    for path in files_of(plan) + ([] if remote else programs_of(plan)):
        if not (remote or _can_snapshot(path)):
            continue
        require_utf8(str(path))
        try:
            data = path.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}.") from None
        executable = os.access(path, os.X_OK)
        file = BundledFile(path=str(path), size_bytes=len(data), executable=executable)
        bundle.files.append(file)
        bundle.contents.append(data)
    return bundle


def _can_snapshot(path: Path) -> bool:
    """A local worker opens the others itself, and reports one that it cannot read."""
    with suppress(OSError, UsageError):
        require_utf8(str(path))
        # Tensors are read from their own place, so a copy would only cost each row's process time.
        return (
            path.suffix != ".safetensors"
            and path.stat().st_size <= MAX_FILE_BYTES
            and os.access(path, os.R_OK)
        )
    return False


def programs_of(plan: Plan) -> list[Path]:
    """Those of xbench.toml. They are built for one machine, and are never sent to another."""
    tables = [entry.external for entry in (*plan.entries, *plan.configured) if entry.external]
    files = (program_file(word, Path(table.folder)) for table in tables for word in table.command)
    return [Path(file) for file in dict.fromkeys(files) if file]


def files_of(plan: Plan) -> list[Path]:
    """Absolute paths, in an order that depends only on the Plan and the files' contents."""
    return _files_of(plan, wide=True) or _files_of(plan, wide=False)


def _files_of(plan: Plan, wide: bool) -> list[Path]:
    """`wide` also follows imports from the working folder and a file's own package, unless those
    are so many that they are a library, which each machine should have installed."""
    waiting: list[tuple[Path, Path]] = []

    def collect(text: str) -> str:
        path = Path(absolute(text))
        waiting.append((path, path.parent))
        return text

    with_paths(plan, collect)
    for entry in plan.entries:
        if entry.module and (file := file_of(entry.spec)):
            packages = packages_in(entry.module, Path(absolute(file)))
            waiting += [(each / "__init__.py", each) for each in packages]
    found: dict[Path, None] = {}
    named = len(waiting)
    for path, root in waiting:
        if path in found or not _is_file(path):
            continue
        found[path] = None
        if wide and len(found) > named + _MOST_IMPORTED:
            return []
        if len(found) > MOST_FILES:
            raise UsageError(
                f"the kernels use over {MOST_FILES} files in {root}, the most that can be sent. "
                "Install them as a package."
            )
        with suppress(OSError):
            waiting += [(Path(os.path.normpath(each)), root) for each in _used_by(path, root, wide)]
    return list(found)


def _is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.is_file()
    return False


def _used_by(path: Path, root: Path, wide: bool) -> Iterator[Path]:
    """Candidates, most of which do not exist. `root` holds the file that the user named."""
    if path.suffix == ".py":
        yield from _used_by_python(path, root, wide)
    elif path.suffix == ".json":
        with suppress(UsageError):
            sources = read_json(path, Solution).sources
            yield from (path.parent / each.path for each in sources if not each.content)
    elif path.suffix in (*_C_FAMILY, ".hh", ".hxx", ".inc", ".inl", ".ipp", ".tpp"):
        for name in map(os.fsdecode, _INCLUDE.findall(path.read_bytes())):
            if not name.startswith("/"):
                yield path.parent / name


def _used_by_python(path: Path, root: Path, wide: bool) -> Iterator[Path]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return  # The worker says what is wrong with it.
    packages = packages_of(path)
    others = [packages[-1].parent if packages else path.parent, Path.cwd(), *_inserted(path, tree)]

    def absolutely(dotted: str) -> Iterator[Path]:
        yield from _modules(root, dotted)
        if wide and (top := dotted.partition(".")[0]) not in NEVER_SIBLINGS:
            checkout = own_checkout(path, top) if path.parent == root else None
            for folder in filter(None, (*others, checkout)):
                yield from _modules(folder, dotted)

    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.Call):
            for dotted in imported_by(node):
                yield from absolutely(dotted)
        elif isinstance(node, ast.ImportFrom):
            for dotted in (f"{node.module or ''}.{alias.name}" for alias in node.names):
                base = path.joinpath(*[".."] * node.level)
                yield from _modules(base, dotted) if node.level else absolutely(dotted)
            yield from (each / "__init__.py" for each in packages if node.level)
        elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            # A source that it compiles itself, as with torch.utils.cpp_extension.
            is_source = text.endswith(_C_FAMILY) and not text.startswith("/")
            if is_source:
                yield path.parent / text


def _inserted(path: Path, tree: ast.AST) -> list[Path]:
    """Where a file that changes sys.path may look: near itself, or in a folder that it names."""
    nodes = list(ast.walk(tree))
    if not any(isinstance(n, ast.Attribute) and ast.unparse(n) == "sys.path" for n in nodes):
        return []
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    names, starts = dict.fromkeys(["", *texts]), (*path.parents[:_MOST_LEVELS_UP], Path.cwd())
    # Not by pathlib, which raises for a text that is too long for a name.
    return list(filter(os.path.isdir, (start / name for start in starts for name in names)))


def _modules(folder: Path, dotted: str) -> Iterator[Path]:
    for part in filter(None, dotted.split(".")):
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"
