"""Compiling a user's single source file into a launcher, in the cache."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from xbench.errors import UsageError
from xbench.toolchain import cache
from xbench.toolchain.cache import Progress, digest, file_digest, quiet
from xbench.toolchain.programs import identity, run
from xbench.toolchain.target import sources_root
from xbench.toolchain.targets import archs_for, find_target, target_names

_LIBRARY = "launcher.so"
_NAMED_HEADER = re.compile(rb'include(?:_next)?[ \t(]*["<]([^">\r\n\0]+)[">]')


def source_target(path: Path) -> str:
    """The name of the target that compiles such a file."""
    owners = {suffix: name for name in target_names() for suffix in find_target(name).suffixes}
    if path.suffix not in owners:
        raise UsageError(f"cannot compile {path}: a source file ends in {', '.join(owners)}.")
    return owners[path.suffix]


def compile_source(
    path: Path,
    definitions: Mapping[str, str],
    *,
    arch: str | None = None,
    capability: int | None = None,
    progress: Progress = quiet,
) -> Path:
    """The shared library. Its path changes with its contents, so a process can load each.

    Without `arch`, it is built for the NVIDIA GPU of this `capability`, or else for those present.
    """
    target = find_target(source_target(path))
    if not path.is_file() or not os.access(path, os.R_OK):
        raise UsageError(f"cannot read the source file {path}: check its path.")
    path = path.absolute()
    wrapper, text = f"xbench_source{path.suffix}", _wrapper_text(path, definitions)
    header = sources_root() / "native" / "include" / "xbench.h"
    # Otherwise two libraries in one process share the statics of their inline functions.
    exports = sources_root() / "native" / "common" / "exports.map"
    command = [*target.source_command(path, archs_for(target, arch), capability), "-I.", wrapper]
    variables = [os.environ.get(name) for name in ("CPATH", "LIBRARY_PATH", *target.variables)]
    settings = digest(
        text,
        file_digest(exports),
        command,
        variables,
        identity(target.compiler()),
        file_digest(header),
        _cpu_features(),
    )
    # It names the files that this source included when it was last compiled.
    listing = cache.entry("includes", settings)

    def key() -> str:
        files = {file: [file_digest(Path(file)), _headers_present(Path(file))] for file in included}
        return digest(settings, files)

    def compile_in(scratch: Path, *flags: str) -> None:
        (scratch / wrapper).write_bytes(os.fsencode(text))
        shutil.copy(exports, scratch)
        shutil.copy(header, scratch)
        run([*command, *flags], f"compiling {path.name}", folder=scratch)

    with suppress(OSError, ValueError):
        included: list[str] = json.loads(listing.read_text())
        if cache.intact(folder := cache.entry("source", key()), [_LIBRARY]):
            return folder / _LIBRARY

    progress(f"Compiling {path.name}")
    with cache.scratch_beside(listing, progress) as scratch:
        compile_in(scratch, "-MM", "-MF", "includes.d")
        included = sorted({str(path), *_included(scratch / "includes.d")})
        (scratch / "listing").write_text(json.dumps(included))
        (scratch / "listing").replace(listing)
    link = ["-Xlinker", "--version-script=exports.map", "-o", _LIBRARY]
    folder = cache.cached(
        "source", key, [_LIBRARY], lambda scratch: compile_in(scratch, *link), progress
    )
    return folder / _LIBRARY


def _wrapper_text(path: Path, definitions: Mapping[str, str]) -> str:
    """Users' text goes in a file, as nvcc splits arguments at commas and hands them to a shell."""
    if re.search(r'["\r\n]', str(path)):
        raise UsageError(
            f"cannot compile {str(path)!r}: take quotes and line breaks out of its path."
        )
    lines = []
    for name, value in sorted(definitions.items()):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError(f"cannot define {name!r} for {path.name}: it is not a C identifier.")
        if re.search(r"[\r\n\0]|/\*|\\\s*$", value):
            raise UsageError(f"cannot define {name} as {value!r}: give a value on one plain line.")
        lines.append(f"#define {name} {value}\n")
    return "".join(lines) + f'#include "{path}"\n'


def _included(rule: Path) -> list[str]:
    """The files in a Makefile rule, except the scratch folder's own, whose paths are relative."""
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(rule.read_bytes()))
    names = [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
    return [name for name in names if name.startswith("/")]


def _headers_present(file: Path) -> list[str]:
    """A new header changes what `__has_include` gives, or hides one in a later folder."""
    folders = [file.parent, *map(Path, filter(None, os.environ.get("CPATH", "").split(":")))]
    with suppress(OSError):
        names = map(os.fsdecode, _NAMED_HEADER.findall(file.read_bytes()))
        return [str(each / name) for name in names for each in folders if (each / name).is_file()]
    return []


def _cpu_features() -> str:
    """Sources are compiled for this exact CPU, and several machines may share a home folder."""
    with Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
