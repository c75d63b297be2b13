"""`--output`: every finished case on disk at once, and the whole report at the end."""

import os
from pathlib import Path

from xbench.errors import UsageError
from xbench.schema.report import Report
from xbench.schema.result import Result
from xbench.storage import journal
from xbench.storage.reports import save


def check_writable(path: Path) -> None:
    folder = path.resolve().parent
    try:
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder. Name a file in it.")
        if path.exists() and not path.is_file():
            return
        if not folder.is_dir():
            raise UsageError(f"cannot write {path}: there is no folder {folder}. Make it first.")
        probe = folder / f".xbench-{os.getpid()}.tmp"
        probe.touch()
        probe.unlink()
        for each in (path, journal.journal_of(path)):
            if each.exists():
                each.open("ab").close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another.") from None


class Output:
    """`add` takes the rows that have just been added to `report`."""

    def __init__(self, path: Path, report: Report) -> None:
        self._path, self._report = path, report
        self._is_stream = path.exists() and not path.is_file()
        self._begun = False

    def add(self, results: list[Result]) -> None:
        if self._is_stream:
            return
        try:
            if self._begun:
                journal.append(self._path, self._report, results)
            else:
                if not self._path.exists():
                    save(self._report, self._path)
                journal.begin(self._path, self._report)
                self._begun = True
        except UsageError as error:
            advice = "The run has stopped. Fix that, and add --resume to go on."
            raise UsageError(f"{error} {advice}") from None

    def close(self) -> None:
        """On failure, what is on disk stays as it is."""
        complete = all(run.complete for run in self._report.runs.values())
        # A run with no finished case does not replace an earlier file.
        if self._begun or complete or self._is_stream or not self._path.exists():
            save(self._report, self._path)
            if not self._is_stream:
                journal.discard(self._path)
