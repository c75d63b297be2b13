"""Sending the user's files with a Plan, and setting them out on the other machine."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xbench.runner.local_files import absolute, files_of, with_paths
from xbench.schema.envelope import Enclosure, Envelope
from xbench.schema.errors import UsageError
from xbench.schema.plan import Entry, Plan

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Parcel:
    """The files as they were when the run began, so that every worker gets the same."""

    origin: str
    files: list[Enclosure]
    contents: list[bytes]

    @classmethod
    def of(cls, plan: Plan) -> "Parcel":
        files, contents = [], []
        for path in files_of(plan):
            try:
                contents.append(path.read_bytes())
            except OSError as error:
                raise UsageError(f"cannot read {path}: {error.strerror}.") from None
            executable = os.access(path, os.X_OK)
            files.append(
                Enclosure(path=str(path), size_bytes=len(contents[-1]), executable=executable)
            )
        return cls(str(Path.cwd()), files, contents)


def addressed(plan: Plan) -> Plan:
    """With paths that mean the same whatever the working folder."""
    return with_paths(plan, lambda path: absolute(path) if Path(path).is_file() else path)


def unpack(envelope: Envelope, stream: IO[bytes], folder: Path) -> Plan:
    """Copies the sender's layout under `folder`, where relative imports and includes still hold.

    Raises OSError, or EOFError if the stream stops short.
    """
    if (origin := envelope.origin) is None:
        return envelope.plan
    copies = {}
    for file in envelope.files:
        copy = folder / os.path.normpath(f"/{file.path}").lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as written:
            written.writelines(_chunks(stream, file.size_bytes))
        copy.chmod(0o700 if file.executable else 0o600)
        copies[file.path] = str(copy)
    plan = with_paths(envelope.plan, lambda path: copies.get(path, path))
    entries = [_rehoused(entry, origin) for entry in plan.entries]
    configured = [_rehoused(entry, origin) for entry in plan.configured]
    return plan.model_copy(update={"entries": entries, "configured": configured})


def _chunks(stream: IO[bytes], size_bytes: int) -> Iterator[bytes]:
    while size_bytes:
        if not (chunk := stream.read(min(size_bytes, _CHUNK_BYTES))):
            raise EOFError
        size_bytes -= len(chunk)
        yield chunk


def _rehoused(entry: Entry, origin: str) -> Entry:
    """A program is built for its machine and stays there, under that machine's working folder."""
    if entry.external is None or not (old := Path(entry.external.folder)).is_relative_to(origin):
        return entry
    folder = str(Path.cwd() / old.relative_to(origin))
    return entry.model_copy(
        update={"external": entry.external.model_copy(update={"folder": folder})}
    )
