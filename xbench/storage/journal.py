"""The rows of a run in progress, in `FILE.journal`, to which each case adds one line.

The first line has the digest that FILE had. Each other line is a Report, and they add up. The
journal is read instead of FILE only while FILE is unchanged, so replacing FILE invalidates it.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from xbench.errors import UsageError, explain
from xbench.schema.report import Report
from xbench.schema.result import Result
from xbench.storage.atomic import write_text
from xbench.toolchain.cache import file_digest

_MARK = b'{"xbench_journal": 1, '


def journal_of(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f"{target.name}.journal")


def _header(path: Path) -> bytes:
    if (digest := file_digest(path)) is None:
        raise UsageError(f"cannot read {path}: check its permissions.")
    return _MARK + f'"stands_for": "{digest}"}}\n'.encode()


def begin(path: Path, report: Report) -> None:
    """FILE must exist, and is not touched. Raises UsageError."""
    write_text(f"{_header(path).decode()}{report.model_dump_json()}\n", journal_of(path))


def append(path: Path, report: Report, results: Sequence[Result]) -> None:
    """`results` are the newest of the report's. Raises UsageError."""
    keys = {result.device for result in results}
    devices = {key: report.devices[key] for key in keys if key and key in report.devices}
    line = Report(runs=report.runs, devices=devices, results=list(results)).model_dump_json()
    try:
        # Not created again if it has been deleted: its first lines would be missing.
        with os.fdopen(os.open(journal_of(path), os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(line.encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UsageError(f"cannot write {journal_of(path)}: {error.strerror}.") from None


def discard(path: Path) -> None:
    with suppress(OSError):
        journal_of(path).unlink()


def read(path: Path) -> Report | None:
    """The unfinished run that a journal holds, given its own path or that of its file."""
    # A pipe cannot be read twice.
    with suppress(OSError, RuntimeError):
        for journal in (path, journal_of(path)) if path.is_file() else ():
            with journal.open("rb") as file:
                header = file.readline(len(_MARK) + 100)
                if header.startswith(_MARK) and (journal == path or header == _header(path)):
                    return _add_up(file.readlines(), journal)
    return None


def _add_up(lines: list[bytes], journal: Path) -> Report:
    report = Report()
    for number, line in enumerate(lines, 2):
        try:
            part = Report.model_validate_json(line)
        except ValidationError as error:
            # Only the last line can have been cut short, by a kill, a full disk or a power cut.
            if number > 2 and number == len(lines) + 1:
                break
            raise UsageError(
                f"{journal} is damaged at line {number}: {explain(error, 1)}. "
                "Delete that line, and --resume runs its case again."
            ) from None
        report.runs.update(part.runs)
        report.devices.update(part.devices)
        report.results += part.results
    return report
