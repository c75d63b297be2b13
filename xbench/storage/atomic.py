"""Atomic writes: no reader sees half a file, and no crash or full disk leaves half of one."""

import contextlib
import errno
import os
import secrets
import stat
from pathlib import Path

from xbench.errors import UsageError


def write_text(text: str, path: str | os.PathLike[str]) -> None:
    """Write UTF-8. On failure, raise UsageError and leave an existing file as it was."""
    try:
        _write(text.encode(errors="backslashreplace"), Path(path))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from None


def _write(data: bytes, path: Path) -> None:
    try:
        existing = path.stat()
    except FileNotFoundError:
        _replace(data, path, mode=None)
        return
    if (descriptor := _standard_stream(existing)) is not None:
        # /dev/stdout can lead to a plain file. Replacing that would cut the shell off from it.
        with os.fdopen(os.dup(descriptor), "wb") as stream:
            stream.write(data)
    elif not stat.S_ISREG(existing.st_mode):
        path.write_bytes(data)
    elif not os.access(path, os.W_OK):  # A rename would ignore the permissions.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    else:
        _replace(data, path, stat.S_IMODE(existing.st_mode))


def _standard_stream(file: os.stat_result) -> int | None:
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(file, os.fstat(descriptor)):
                return descriptor
    return None


def _replace(data: bytes, path: Path, mode: int | None) -> None:
    target = path.resolve()  # So that a symlink is not replaced.
    temporary = target.with_name(f".xbench-{secrets.token_hex(6)}.tmp")
    try:
        with temporary.open("xb") as file:  # Not tempfile, whose files ignore the umask.
            if mode is not None:
                temporary.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
