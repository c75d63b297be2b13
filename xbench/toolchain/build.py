"""Building a target's demo and launcher with CMake, into the cache."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from xbench.errors import Unavailable
from xbench.toolchain.cache import Progress, cached, digest, file_digest, quiet
from xbench.toolchain.programs import build_tool, host_compiler, identity, run
from xbench.toolchain.target import Target, sources_root
from xbench.toolchain.targets import archs_for, check_run_mode, find_target


@dataclass(frozen=True)
class Built:
    demo: Path
    library: Path


def build(
    target: str, *, arch: str | None = None, run_mode: str = "npu", progress: Progress = quiet
) -> Built:
    """Raises Unavailable without a toolchain, and Failed with the compiler's own errors."""
    check_run_mode(run_mode)
    found = find_target(target)
    archs = archs_for(found, arch)
    compilers = {tuple(found.compiler()), tuple(host_compiler())}
    root = sources_root()
    if not (root / "native" / target / "CMakeLists.txt").is_file():
        raise Unavailable(f"This copy of xbench has no sources for {target}: reinstall it.")
    definitions = {
        "XBENCH_TARGETS": target,
        "XBENCH_WERROR": "ON" if os.environ.get("XBENCH_WERROR") == "1" else "OFF",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_COMPILER": ";".join(host_compiler()),
        **found.cmake_definitions(archs, run_mode),
    }
    variables = {name: os.environ.get(name) for name in ("CXXFLAGS", "LDFLAGS", *found.variables)}
    settings = [definitions, variables, sorted(map(identity, compilers))]
    demo, library = f"xbench_{target}_demo", f"libxbench_{target}.so"
    folder = cached(
        target,
        lambda: digest(settings, _sources(root, found)),
        [demo, library],
        lambda scratch: _run_cmake(target, root, scratch, definitions, progress),
        progress,
    )
    return Built(folder / demo, folder / library)


def _sources(root: Path, target: Target) -> dict[str, str | None]:
    files = [root / "CMakeLists.txt"]
    for folder in ("include", "common", *target.folders):
        # Editors keep their swap files beside the sources.
        files += [path for path in (root / "native" / folder).rglob("[!.]*") if path.is_file()]
    return {path.relative_to(root).as_posix(): file_digest(path) for path in files}


def _run_cmake(
    target: str, root: Path, scratch: Path, definitions: dict[str, str], progress: Progress
) -> None:
    cmake, ninja = build_tool("cmake"), build_tool("ninja")
    progress(f"Building the {target} demo, which is then cached")
    flags = [f"-D{name}={value}" for name, value in definitions.items()]
    flags += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}", "--log-level=WARNING"]
    run([cmake, "-S", str(root), "-B", ".", *flags], f"configuring {target}", folder=scratch)
    command_follows = False

    def is_ninja_status(line: str) -> bool:
        nonlocal command_follows
        # After FAILED, ninja echoes the whole command line, which would bury the error.
        is_command, command_follows = command_follows, line.startswith("FAILED: ")
        step = re.match(r"\[([0-9]+)/([0-9]+)\] ", line)
        if step:
            progress(f"Building the {target} demo: step {step[1]} of {step[2]}")
        return bool(step) or is_command or command_follows

    run([ninja], f"building {target}", folder=scratch, consume=is_ninja_status)
