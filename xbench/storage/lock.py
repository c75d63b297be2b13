"""Keeping two commands from writing one `--output`.

A lock on the file would be lost when the file is replaced, and a lock file would outlive a killed
run. So the lock is on one byte of the file's folder, at an offset that the file's name gives.
"""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xbench.errors import UsageError

_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid.


@contextmanager
def only_writer(path: Path | None) -> Iterator[None]:
    """Raises UsageError if another command holds `path`. Any number may share a pipe or device."""
    with ExitStack() as stack:
        # A file system that has no locks must not stop a run.
        with suppress(OSError, RuntimeError):
            if path is not None and (path.is_file() or not path.exists()):
                target = path.resolve()
                folder = os.open(target.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                if not _lock(folder, target.name):
                    raise UsageError(
                        f"another run is writing {path}. Wait for it to end, or choose another "
                        "--output: `xbench report` can merge the two files."
                    )
        yield


def _lock(folder: int, name: str) -> bool:
    """A folder takes only shared locks, so this takes one and then looks for any other."""
    offset = int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7], "big")
    shared, exclusive = (
        _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0) for kind in (fcntl.F_RDLCK, fcntl.F_WRLCK)
    )
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, shared)
    other: int = _FLOCK.unpack(fcntl.fcntl(folder, fcntl.F_OFD_GETLK, exclusive))[0]
    return other == fcntl.F_UNLCK
