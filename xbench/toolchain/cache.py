"""The per-user cache of builds. A folder under its final name is always complete."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from xbench.errors import Failed

Progress = Callable[[str], None]
_CONTENTS = "contents.json"


def quiet(_: str) -> None:
    """A Progress that prints nothing."""


def cache_dir() -> Path:
    if chosen := os.environ.get("XBENCH_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("xbench")


def digest(*parts: object) -> str:
    """A key for JSON data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str | None:
    """A key for a file's contents, or None if it cannot be read."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()


def entry(name: str, key: str) -> Path:
    return cache_dir() / "builds" / f"{name}-{key}"


def _contents(folder: Path, files: list[str]) -> str:
    return json.dumps(
        {file: [file_digest(folder / file), os.access(folder / file, os.X_OK)] for file in files}
    )


def intact(folder: Path, files: list[str]) -> bool:
    """Whether the files are as they were built. A power cut or a full disk can damage them."""
    with suppress(OSError, ValueError):
        return (folder / _CONTENTS).read_text() == _contents(folder, files)
    return False


@contextmanager
def scratch_beside(folder: Path, progress: Progress) -> Iterator[Path]:
    """An empty folder to work in, while holding the lock on `folder`."""
    lock = filelock.FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            progress("Waiting for the same build in another process")
            lock.acquire()
        prefix = f"{folder.name}.partial-"
        for left_by_killed_build in folder.parent.glob(f"{prefix}*"):
            shutil.rmtree(left_by_killed_build, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=folder.parent, ignore_cleanup_errors=True
        ) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise Failed(
            f"cannot build in {cache_dir()}: {error}. "
            "Set XBENCH_CACHE_DIR to a writable folder with free space."
        ) from error
    finally:
        lock.release()


def cached(
    name: str,
    key: Callable[[], str],
    files: list[str],
    make: Callable[[Path], None],
    progress: Progress,
) -> Path:
    """The folder that holds `files`, which `make` leaves in the scratch folder that it is given."""
    while not intact(folder := entry(name, key()), files):
        with scratch_beside(folder, progress) as scratch:
            if intact(folder, files):
                break
            make(scratch)
            # A source saved during the build would otherwise be cached under its old key.
            if entry(name, key()) != folder:
                continue
            finished = scratch / "finished"
            finished.mkdir()
            for file in files:
                (finished / file).parent.mkdir(parents=True, exist_ok=True)
                (scratch / file).rename(finished / file)
            (finished / _CONTENTS).write_text(_contents(finished, files))
            shutil.rmtree(folder, ignore_errors=True)
            finished.rename(folder)
    return folder


def written(name: str, texts: dict[str, str]) -> Path:
    """The folder that holds these texts, by their relative paths."""

    def write(folder: Path) -> None:
        for relative, text in texts.items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_text(text, encoding="utf-8", errors="replace")

    return cached(name, lambda: digest(texts), list(texts), write, quiet)
