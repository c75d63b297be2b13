"""Reading a file that a person saved, with whatever editor."""

import codecs
import sys
from pathlib import Path
from typing import Any

from xbench.schema.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MOST_BYTES = 16 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    try:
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
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # What Windows saves when it is not asked for UTF-8.
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        document: dict[str, Any] = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    return document
