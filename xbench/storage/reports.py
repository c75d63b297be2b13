"""Loading and saving a report."""

import json
import os
from pathlib import Path
from typing import Any

import pydantic_core
from pydantic import ValidationError

from xbench.errors import UsageError, explain
from xbench.report.formats import render
from xbench.schema.report import SCHEMA_VERSION, Report
from xbench.storage import journal
from xbench.storage.atomic import write_text

MOST_BYTES = 2**30
_CHUNK_BYTES = 2**22
_HOW = "Make one with `xbench compare ... --output FILE`."


def save(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the report whole, or leave what was there and raise UsageError."""
    write_text(render(report, "json"), path)


def load(path: str | os.PathLike[str]) -> Report:
    """The report in a file, or a UsageError that says why there is none."""
    if (unfinished := journal.read(Path(path))) is not None:
        return unfinished
    data = _parse(_read(Path(path)), path)
    _check_version(data, path)
    try:
        return Report.model_validate(data)
    except ValidationError as error:
        raise UsageError(f"{path} is not a valid report: {explain(error)}.") from None


def _read(path: Path) -> bytes:
    data = bytearray()
    try:
        with path.open("rb") as file:  # In pieces: a pipe has no size to check first.
            while len(data) <= MOST_BYTES and (chunk := file.read(_CHUNK_BYTES)):
                data += chunk
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise UsageError(f"{path} is over {MOST_BYTES >> 20} MiB, the most that a report may be.")
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise UsageError(f"{path} is compressed. Unpack it first.")
    return bytes(data)


def _parse(content: bytes, path: object) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds {constant}, where a figure that was not measured is null")

    try:
        data = json.loads(content, parse_constant=refuse)
        # Half of a surrogate pair could not be saved again.
        pydantic_core.to_json(data)
        return data
    except UnicodeDecodeError as error:
        if error.reason.startswith(("unexpected end", "truncated")):
            raise _truncated(path) from None
        raise UsageError(
            f"{path} is not UTF-8 or UTF-16 text (see byte {error.start}). "
            "If it is a report, save it as UTF-8."
        ) from None
    except json.JSONDecodeError as error:
        text, where = error.doc, f"line {error.lineno}, column {error.colno}"
        if not text.lstrip().startswith("{"):
            what = "not JSON, so it is not a report" if text.strip() else "empty"
            raise UsageError(f"{path} is {what}. {_HOW}") from None
        if error.msg == "Extra data":
            raise UsageError(
                f"{path} goes on after its JSON ends ({where}). Keep one report in a file, "
                "and merge several with `xbench report A B --output C`."
            ) from None
        if error.msg.startswith("Unterminated") or "}" not in text[error.pos :]:
            raise _truncated(path) from None
        raise UsageError(f"{path} is not valid JSON at {where}: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a valid report: {error}.") from None


def _truncated(path: object) -> UsageError:
    return UsageError(
        f"{path} is truncated: its JSON stops part-way. Copy it again, or repeat the run."
    )


def _check_version(data: Any, path: object) -> None:
    if isinstance(data, dict) and "benchmarks" in data and "schema_version" not in data:
        raise UsageError(f"{path} is another tool's benchmark JSON, not an xbench report. {_HOW}")
    if not isinstance(data, dict) or "schema_version" not in data:
        raise UsageError(f"{path} is not an xbench report: it has no schema_version. {_HOW}")
    version = data["schema_version"]
    if isinstance(version, int | float) and version > SCHEMA_VERSION:
        raise UsageError(
            f"{path} has schema version {version}, from a newer xbench; "
            f"this one reads version {SCHEMA_VERSION}. Upgrade xbench to read it."
        )
    if "results" not in data:
        raise UsageError(f"{path} is not an xbench report: it has no results. {_HOW}")
