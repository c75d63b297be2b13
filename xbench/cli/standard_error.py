"""Standard error that may be closed, full, or a pipe with no reader, and never stops a run."""

import io
import os
import sys
from contextlib import suppress
from typing import Any


class _IgnoresErrors(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            # None if the descriptor does not block, and is full.
            return super().write(data) or len(data)
        return len(data)


def ignore_write_errors() -> None:
    if sys.stderr is not sys.__stderr__:
        return
    if sys.__stderr__ is None:
        # Started with it closed: the next file to be opened would get its descriptor.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.stderr = io.TextIOWrapper(
        io.BufferedWriter(_IgnoresErrors(2, "w", closefd=False)),
        encoding=getattr(sys.stderr, "encoding", None),
        errors="backslashreplace",
        line_buffering=True,
    )
