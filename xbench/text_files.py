"""Reading a file that a person saved, with whatever editor."""

import json
import re
import sys
from pathlib import Path
from typing import Any, TypeVar

import ftfy
from pydantic import BaseModel, ValidationError

from xbench import snapshot
from xbench.errors import UsageError, explain

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MOST_BYTES = 16 << 20
Document = TypeVar("Document", bound=BaseModel)


def read_text(path: Path) -> str:
    try:
        if (data := snapshot.kept(path)) is None:
            with path.open("rb") as file:
                data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise UsageError(
            f"{path} is over {MOST_BYTES >> 20} MiB, the most that such a file may be."
        )
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UsageError(f"{path} is a workbook or an archive. Save it as plain text, such as CSV.")
    try:
        text = ftfy.guess_bytes(data)[0].removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not valid UTF-16 text. Save it again, as UTF-8.") from None
    if "\0" in text:
        raise UsageError(
            f"{path} is not text, or is UTF-16 with no byte order mark. Save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line as repr shows it, as the cause may be invisible, such as a no-break space.
        at = re.search(r"at line ([0-9]+)", str(error))
        lines = text.split("\n")
        line = f" That line is {lines[int(at[1]) - 1][:200]!r}." if at else ""
        raise UsageError(f"{path} is not valid TOML: {error}.{line}") from None


def parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not valid JSON: {error}.") from None


def validated(data: object, kind: type[Document], where: object) -> Document:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise UsageError(f"{where} is not a {kind.__name__}: {explain(error)}.") from None


def read_json(path: Path, kind: type[Document]) -> Document:
    return validated(parse_json(read_text(path), path), kind, path)
