"""Compiling the next solutions in parallel, between problems, while nothing is being timed."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

import psutil

from xbench import snapshot
from xbench.backends.base import Context
from xbench.backends.registry import find_backend
from xbench.protocol.events import Building, Listener, Turn
from xbench.protocol.plan import LOADING_S, Plan, Settings
from xbench.protocol.spec import file_of
from xbench.toolchain import cache
from xbench.worker.process_state import new_context

# What nvcc takes for PyTorch's headers.
_JOB_BYTES = 3 << 30
_BATCH_PER_JOB = 4
_COMPILES = (b"cpp_extension", b"PYBIND11_MODULE", b"TVM_FFI_")
_BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; from xbench.worker.build_ahead import load;"
    " load(*sys.argv[1:4])"
)


class BuildAhead:
    """A solution builds its extensions as it loads, so each is loaded once, and then dropped."""

    def __init__(self, plan: Plan, context: Context) -> None:
        self._context = context
        cores = len(os.sched_getaffinity(0))
        self._jobs = max(min(cores, psutil.virtual_memory().available // _JOB_BYTES), 1)
        self._waiting = [
            (name, spec)
            for name in dict.fromkeys(case.op for case in plan.cases)
            for spec in map(plan.problems[name].spec_of, plan.problems[name].solutions)
            if any(word in _source(spec) for word in _COMPILES) and not _marker(spec).exists()
        ]

    def reach(self, problem: str, emit: Listener) -> None:
        own = [at for at, (name, _) in enumerate(self._waiting) if name == problem]
        if not own or self._jobs == 1 or len(self._waiting) == 1:
            return
        count = max(own[0] + self._jobs * _BATCH_PER_JOB, own[-1] + 1)
        batch, self._waiting = self._waiting[own[0] : count], self._waiting[count:]
        text = f"Building {len(batch)} solutions, {min(self._jobs, len(batch))} at a time"
        emit(Building(text=text))
        with ThreadPoolExecutor(self._jobs) as pool:
            started = [pool.submit(self._load, spec) for _, spec in batch]
            for number, _ in enumerate(as_completed(started), 1):
                emit(Building(text=f"{text}: step {number}"))
        emit(Turn())

    def _load(self, spec: str) -> None:
        """Its row reports any error. The mark only saves the next run a start of Python."""
        settings, scratch = self._context.settings.model_dump_json(), self._context.scratch[-1]
        command = [sys.executable, "-c", _BOOT, spec, settings, str(scratch), *sys.path]
        quiet = subprocess.DEVNULL
        with suppress(OSError):
            subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, check=False)
            _marker(spec).parent.mkdir(parents=True, exist_ok=True)
            _marker(spec).touch()


def _source(spec: str) -> bytes:
    return snapshot.kept(file_of(spec) or Path()) or b""


def _marker(spec: str) -> Path:
    import torch

    return cache.entry("loaded", cache.digest(_source(spec).hex(), torch.__version__))


def load(spec: str, settings: str, scratch: str) -> None:
    """In a process of its own, which the alarm ends if it hangs anywhere but in a build."""
    from xbench.backends.user.builds import manage_extensions
    from xbench.processes import die_with_parent

    die_with_parent()
    context = new_context(Settings.model_validate_json(settings), [Path(scratch)])

    def announce_build(text: str | None) -> None:
        signal.alarm(0 if text else int(LOADING_S))

    context.announce_build = announce_build
    announce_build(None)
    path = (file_of(spec) or Path()).absolute()
    with snapshot.using({str(path): path.read_bytes()}, Path(scratch) / "ahead"):
        manage_extensions(context)
        find_backend(spec).device(context)
    os._exit(0)
