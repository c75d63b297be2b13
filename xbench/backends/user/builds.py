"""What a user's file compiles for itself: kept apart, cached, and not charged to --timeout."""

import functools
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock
import ninja
import torch

from xbench import snapshot
from xbench.backends.base import Context
from xbench.errors import Failed, Unavailable
from xbench.ops.interface import Function
from xbench.schema.case import as_list
from xbench.toolchain import cache

Built = TypeVar("Built")
_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "CUDA_HOME", "CXX", "CC")
_MOST_ERRORS = 8


def build(name: str, key: object, context: Context, make: Callable[[str], Built]) -> Built:
    """`make` gets a folder that no other sources share. Ninja finds there what is built already."""
    has_gpu = torch.cuda.is_available()
    machine = [torch.__version__, sysconfig.get_config_var("SOABI"), *map(os.getenv, _VARIABLES)]
    machine.append(str(torch.cuda.get_device_capability()) if has_gpu else None)
    folder = cache.entry("extension", cache.digest(name, repr(key), machine))
    # It lasts for one run, so that a build which failed ahead of its row is not repeated.
    failure = context.scratch[-1] / f"{folder.name}.failed"
    if ninja.BIN_DIR not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), ninja.BIN_DIR])
    folder.mkdir(parents=True, exist_ok=True)
    with context.building() as progress:
        progress(f"{'Loading' if any(folder.glob('*.so')) else 'Building'} the extension {name}")
        with filelock.FileLock(f"{folder}.lock"):
            if failure.exists():
                raise Failed(failure.read_text())
            # PyTorch would wait for ever for the lock file of a build that was killed.
            (folder / "lock").unlink(missing_ok=True)
            try:
                return make(str(folder))
            except RuntimeError as error:
                failure.write_text(reason := _build_failure(name, str(error)))
                raise Failed(reason) from None


def _build_failure(name: str, output: str) -> str:
    lines = output.splitlines()
    errors = [line for line in lines if re.search(r"\berror\b.*:|undefined|cannot find", line)]
    shown = [line.rpartition("/")[2] if line.startswith("/") else line for line in errors]
    kept = shown[:_MOST_ERRORS] or lines[-_MOST_ERRORS:]
    return "\n".join([f"its extension {name} does not build:", *(line[:300] for line in kept)])


def require_gpu(what: str) -> None:
    if not torch.cuda.is_available():
        raise Unavailable(f"{what} has GPU code, and PyTorch finds no GPU here.")


def load_extension(context: Context, load: Function, *args: Any, **kwargs: Any) -> Any:
    """`load` is that of torch.utils.cpp_extension, or its `load_inline`."""
    given = inspect.signature(load).bind(*args, **kwargs).arguments
    given = {k: v for k, v in given.items() if k not in ("build_directory", "verbose")}
    files = [Path(each).absolute() for each in as_list(given.get("sources", []))]
    if given.get("cuda_sources") or any(file.suffix in (".cu", ".hip") for file in files):
        require_gpu(f"Its extension {given['name']}")
    if files:
        given["sources"] = [str(snapshot.source_path(file)) for file in files]
    key = (
        sorted(given.items()),
        [cache.file_digest(Path(each)) for each in given.get("sources", ())],
    )
    return build(given["name"], key, context, lambda folder: load(**given, build_directory=folder))


def manage_extensions(context: Context) -> None:
    """For a process that is one file's own. PyTorch alone would choose the folder by the name."""
    files = snapshot.current.contents.values() if snapshot.current else ()
    if not any(b"cpp_extension" in data for data in files):
        return
    from torch.utils import cpp_extension

    for name in ("load", "load_inline"):
        if not isinstance(load := getattr(cpp_extension, name), functools.partial):
            setattr(cpp_extension, name, functools.partial(load_extension, context, load))


def announce_triton(context: Context) -> None:
    """Triton has had these two hooks since 3.4."""
    if (knobs := sys.modules.get("triton.knobs")) is not None:
        knobs.runtime.jit_cache_hook = lambda **_: context.announce_build("Compiling with Triton")
        knobs.runtime.jit_post_compile_hook = lambda **_: context.announce_build(None)
