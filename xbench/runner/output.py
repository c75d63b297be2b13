"""`--output`: every finished case on disk at once, and the whole report at the end."""

import os
from pathlib import Path

from xbench.report import journal
from xbench.report.files import save
from xbench.schema.errors import UsageError
from xbench.schema.events import Event, Finished
from xbench.schema.report import Report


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
    """It listens after the collector of `report`."""

    def __init__(self, path: Path, report: Report) -> None:
        self._path, self._report = path, report
        self._is_stream = path.exists() and not path.is_file()
        self._begun = False

    def __call__(self, event: Event) -> None:
        if self._is_stream or not isinstance(event, Finished):
            return
        try:
            self._keep(event)
        except UsageError as error:
            raise UsageError(
                f"{error} The run has stopped. Mend that, and add --resume to go on."
            ) from None

    def _keep(self, event: Finished) -> None:
        if self._begun:
            journal.append(self._path, self._report, event.results)
            return
        if not self._path.exists():
            save(self._report, self._path)
        journal.begin(self._path, self._report)
        self._begun = True

    def close(self) -> None:
        """On failure, what is on disk stays as it is."""
        complete = all(run.complete for run in self._report.runs.values())
        # A run that got nowhere is not worth an earlier one's file.
        if self._begun or complete or self._is_stream or not self._path.exists():
            save(self._report, self._path)
            if not self._is_stream:
                journal.discard(self._path)
