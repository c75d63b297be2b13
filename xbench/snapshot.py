"""The user's files as they were when the run began, so that saving one during it changes no row."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

MAX_FILE_BYTES = 256 << 20
LOG_VARIABLE = "_XBENCH_FILES_READ"
"""Names where --watch learns of the files that only running the code finds, even if it crashes."""


@dataclass
class Snapshot:
    contents: dict[str, bytes]
    """By absolute path. A file that is missing here is added when it is first read."""
    folder: Path
    """Where copies are written, once an original has changed."""
    _same_at: dict[str, tuple[int, int]] = field(default_factory=dict)

    def has_changed(self, file: str) -> bool:
        with suppress(OSError):
            stat = Path(file).stat()
            if self._same_at.get(file) == (stamp := (stat.st_ctime_ns, stat.st_size)):
                return False
            if Path(file).read_bytes() == self.contents[file]:
                self._same_at[file] = stamp
                return False
        return True

    def copy_of(self, file: str) -> Path:
        """The copies keep the originals' layout, so that relative includes still work."""
        for name, data in self.contents.items():
            if not (copy := self.folder / name.lstrip("/")).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
                copy.chmod(0o700)
        return self.folder / file.lstrip("/")


current: Snapshot | None = None


@contextmanager
def using(contents: Mapping[str, bytes], folder: Path) -> Iterator[None]:
    global current
    before, current = current, Snapshot(dict(contents), folder)
    try:
        yield
    finally:
        current = before


def read(file: str) -> bytes:
    if current is None:
        return Path(file).read_bytes()
    if file not in current.contents:
        data = current.contents[file] = Path(file).read_bytes()
        if (log := os.environ.get(LOG_VARIABLE)) and not file.startswith(tempfile.gettempdir()):
            with suppress(OSError), Path(log).open("a") as lines:
                lines.write(json.dumps([file, hashlib.sha256(data).hexdigest()]) + "\n")
    return current.contents[file]


def kept(path: Path) -> bytes | None:
    return current.contents.get(os.path.normpath(path.absolute())) if current else None


def source_path(path: Path) -> Path:
    """Where to compile a source from: its own place, unless it or a header has changed."""
    file = os.path.normpath(path.absolute())
    if current is None or file not in current.contents:
        return path
    changed = any(current.has_changed(each) for each in current.contents if each[-3:] != ".py")
    return current.copy_of(file) if changed else path


def program_file(word: str, folder: Path) -> str | None:
    """The path of the program or script that a word of a command names, if it names one."""
    with suppress(OSError, ValueError):
        file = Path(os.path.normpath(folder.absolute() / word))
        runs = file.suffix in (".py", ".sh") or os.access(file, os.X_OK)
        if runs and file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return str(file)
    return None


def command_word(word: str, folder: Path) -> str:
    """The word, or if it names a program or script that has changed, the path of its copy."""
    if current is None:
        return word
    with suppress(OSError):
        if file := program_file(word, folder):
            read(file)
    file = os.path.normpath(folder.absolute() / word)
    changed = file in current.contents and current.has_changed(file)
    return str(current.copy_of(file)) if changed else word
