"""A user's single source file, compiled into a launcher."""

from collections.abc import Callable
from pathlib import Path

from xbench import snapshot
from xbench.backends.base import Job
from xbench.backends.native.launcher import Launcher


class SourceFile(Launcher):
    path: Path
    ops: tuple[str, ...] | None = None
    tunable: bool = True

    def takes(self, parameter: str) -> bool:
        """Nothing says which fields of xbench_args it reads."""
        return False

    def library(self, job: Job, progress: Callable[[str], None]) -> Path:
        from xbench.toolchain.source import compile_source

        definitions = {
            name: str(int(value) if isinstance(value, bool) else value)
            for name, value in job.variant.items()
        }
        arch, capability = job.context.settings.arch, job.device.capability
        path = snapshot.source_path(self.path)
        while True:
            library = compile_source(
                path, definitions, arch=arch, capability=capability, progress=progress
            )
            # A file may have been saved while it compiled.
            if path == (path := snapshot.source_path(self.path)):
                return library
