"""A worker's temporary folders."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path


@contextmanager
def scratch_folders() -> Iterator[list[Path]]:
    """One in shared memory, where there is any, and then one on disk."""

    folder = partial(tempfile.TemporaryDirectory, prefix="xbench-", ignore_cleanup_errors=True)
    with ExitStack() as stack:
        folders = []
        with suppress(OSError):
            folders.append(Path(stack.enter_context(folder(dir="/dev/shm"))))
        yield [*folders, Path(stack.enter_context(folder()))]
