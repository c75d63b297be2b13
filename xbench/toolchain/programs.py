"""Finding and running the programs of a build."""

import importlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from xbench.errors import Failed, Unavailable
from xbench.processes import kill_tree

_MAX_ERROR_CHARACTERS = 8000


def find_program(variable: str, candidates: Iterable[str | Path]) -> list[str] | None:
    """The command in an environment variable, or else the first candidate that exists."""
    if chosen := os.environ.get(variable, "").strip():
        words = [chosen]
        if not shutil.which(chosen):
            with suppress(ValueError):
                words = shlex.split(chosen)
        if not (found := shutil.which(words[0])):
            raise Unavailable(f"{variable} is {chosen!r}, which is not a program: fix or unset it.")
        return [str(Path(found).absolute()), *words[1:]]
    for candidate in candidates:
        if found := shutil.which(candidate):
            return [str(Path(found).absolute())]
    return None


def under(variables: Iterable[str], relative: str) -> list[Path]:
    """`relative` inside each folder that one of these environment variables names."""
    return [Path(root, relative) for name in variables if (root := os.environ.get(name))]


def host_compiler() -> list[str]:
    compiler = find_program("CXX", ["c++", "g++", "clang++"])
    if compiler is None:
        raise Unavailable("No C++ compiler: install g++ or clang++, or set CXX to one.")
    return compiler


def build_tool(name: str) -> str:
    """cmake or ninja: the one installed with xbench, which need not be on PATH, or else PATH's."""
    folder = None
    with suppress(ImportError, AttributeError):
        module = importlib.import_module(name)
        folder = module.CMAKE_BIN_DIR if name == "cmake" else module.BIN_DIR
    found = (folder and shutil.which(name, path=folder)) or shutil.which(name)
    if not found:
        raise Unavailable(f"No {name}: run `pip install {name}`.")
    return found


def identity(compiler: Sequence[str]) -> list[str]:
    """The compiler's part of a cache key. Several machines may share one home folder."""
    # The path alone would miss an upgrade behind a wrapper script.
    version = run([*compiler, "--version"], f"{compiler[0]} --version")
    return [*compiler, version, platform.system(), platform.machine(), *platform.libc_ver()]


def run(
    command: Sequence[str],
    what: str,
    *,
    folder: Path | None = None,
    consume: Callable[[str], bool] = lambda line: False,
) -> str:
    """The output, without the lines that `consume` takes. On failure it is the error's text.

    With a folder, the command runs there and keeps its temporary files there.
    """
    environment = {**os.environ, "NINJA_STATUS": "[%f/%t] "}
    if folder:
        environment["TMPDIR"] = "."
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise Failed(f"{what} could not start: {error}") from error
    with process:
        try:
            output = "".join(line for line in process.stdout or () if not consume(line)).strip()
            status = process.wait()
        except BaseException:
            kill_tree(process)
            raise
    if status != 0:
        # A compiler's first error is the one that matters.
        if len(output) > _MAX_ERROR_CHARACTERS:
            output = output[:_MAX_ERROR_CHARACTERS] + "\n… (cut short)"
        raise Failed(f"{what} failed:\n{output or f'exit status {status}'}")
    return output
