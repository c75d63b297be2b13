"""A worker's temporary folders."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def scratch_folders() -> Iterator[list[Path]]:
    """One in shared memory, where there is any, and then one on disk."""

    def folder(parent: str | None) -> Path:
        made = tempfile.TemporaryDirectory(prefix="xbench-", dir=parent, ignore_cleanup_errors=True)
        return Path(stack.enter_context(made))

    with ExitStack() as stack:
        folders = []
        with suppress(OSError):
            folders.append(folder("/dev/shm"))
        yield [*folders, folder(None)]
