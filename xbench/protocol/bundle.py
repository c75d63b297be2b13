"""Sending the user's files with a Plan, and writing them out on the other machine."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from xbench.protocol.plan import Entry, Frozen, Plan, Problem
from xbench.protocol.problem_formats import SavedInput, Workload
from xbench.protocol.spec import parse_spec

_CHUNK_BYTES = 1 << 20


class BundledFile(Frozen):
    path: str
    """Absolute, on the sender's machine."""
    size_bytes: int
    executable: bool = False


class FileBundle(NamedTuple):
    """The files as they were when the run began, so that every worker gets the same."""

    origin: str | None
    """The working folder, or None if the worker is on this machine."""
    files: list[BundledFile]
    contents: list[bytes]


class Request(Frozen):
    """What a reaper is sent: this as one JSON line, and then the bytes of each file."""

    plan: Plan
    origin: str | None = None
    """The sender's working folder, if it is on another machine."""
    files: list[BundledFile] = []
    serves: bool = False
    """More Requests follow, each once the worker is Idle. They are from the same machine."""
    silence_s: float | None = None
    """A sender that is silent for this long counts as disconnected, even if no pipe has closed."""


def with_paths(plan: Plan, move: Callable[[str], str]) -> Plan:
    """The Plan with each path of a user's file changed. The rows keep their names."""

    def entry(old: Entry) -> Entry:
        if old.external or (file := parse_spec(old.spec).file) is None:
            return old
        return old.model_copy(update={"spec": move(file) + old.spec.removeprefix(file)})

    def workload(old: Workload) -> Workload:
        saved = {k: v for k, v in old.inputs.items() if isinstance(v, SavedInput)}
        moved = {k: v.model_copy(update={"path": move(v.path)}) for k, v in saved.items()}
        return old.model_copy(update={"inputs": {**old.inputs, **moved}})

    def problem(old: Problem) -> Problem:
        return Problem(
            file=old.file and move(old.file),
            workloads={name: workload(each) for name, each in old.workloads.items()},
            solutions={label: move(file) for label, file in old.solutions.items()},
            error=old.error,
        )

    if isinstance(inputs := plan.settings.inputs, dict):
        inputs = {name: move(path) for name, path in inputs.items()}
    elif inputs is not None:
        inputs = move(inputs)
    return plan.model_copy(
        update={
            "entries": [entry(each) for each in plan.entries],
            "op_files": [move(file) for file in plan.op_files],
            "problems": {name: problem(each) for name, each in plan.problems.items()},
            "settings": plan.settings.model_copy(update={"inputs": inputs}),
        }
    )


def unpack(request: Request, stream: IO[bytes], folder: Path) -> tuple[Plan, dict[str, bytes]]:
    """Copies the sender's layout under `folder`, where relative imports and includes still work.

    On the sender's own machine the files stay where they are, and their contents are returned.
    Raises OSError, or EOFError if the stream stops short.
    """
    if (origin := request.origin) is None:
        files = {file.path: b"".join(_chunks(stream, file.size_bytes)) for file in request.files}
        return request.plan, files
    copies = {}
    for file in request.files:
        copy = folder / os.path.normpath(f"/{file.path}").lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as written:
            written.writelines(_chunks(stream, file.size_bytes))
        copy.chmod(0o700 if file.executable else 0o600)
        copies[file.path] = str(copy)
    plan = with_paths(request.plan, lambda path: copies.get(path, path))
    entries = [_relocated(entry, origin) for entry in plan.entries]
    configured = [_relocated(entry, origin) for entry in plan.configured]
    return plan.model_copy(update={"entries": entries, "configured": configured}), {}


def _chunks(stream: IO[bytes], size_bytes: int) -> Iterator[bytes]:
    while size_bytes:
        if not (chunk := stream.read(min(size_bytes, _CHUNK_BYTES))):
            raise EOFError
        size_bytes -= len(chunk)
        yield chunk


def _relocated(entry: Entry, origin: str) -> Entry:
    """A program is built for its machine and stays there, under that machine's working folder."""
    if entry.external is None or not (old := Path(entry.external.folder)).is_relative_to(origin):
        return entry
    folder = str(Path.cwd() / old.relative_to(origin))
    external = entry.external.model_copy(update={"folder": folder})
    return entry.model_copy(update={"external": external})
