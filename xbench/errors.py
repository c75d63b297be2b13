"""Errors whose message is written for the user, and so is shown without a traceback."""

import difflib
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import ValidationError


class UsageError(ValueError):
    """A bad flag, argument or file. The message names the cause and the fix."""


class OpError(BaseException):
    """An op's own code failed. Not an Exception, so that no handler blames a backend for it."""

    def __init__(self, case: Any, cause: str) -> None:
        super().__init__(f"the op's own code, not a backend, failed on {case}: {cause}")
        self.case, self.cause = case, cause


class TooLarge(UsageError):
    """A case does not fit in a device's memory."""

    def __init__(self, case: Any, message: str) -> None:
        super().__init__(message)
        self.case = case


class Unavailable(RuntimeError):
    """A backend cannot run on this machine."""


class Unsupported(RuntimeError):
    """A backend cannot run this case."""


class Wrong(RuntimeError):
    """A backend's outputs, or the way it made them, are wrong."""


class Failed(RuntimeError):
    """A backend's build or program failed."""


class ProcessDied(Failed):
    """A backend's process crashed, or its kernel faulted the device."""


class TimedOut(Failed):
    """A backend's program ran past its timeout."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the closest valid name as a hint."""
    names = list(known)
    completions = [known for known in names if name and known.startswith(name.lower())]
    nearest = completions or difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def warn(text: str) -> None:
    """Name something that was passed over or assumed. Standard output is kept for the report."""
    if sys.stderr is not None:
        print(f"warning: {text}", file=sys.stderr)


def listed(items: Sequence[object], most: int = 10) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def require_utf8(data: object) -> None:
    """Linux allows any bytes in a path or an argument, but plans and reports are JSON."""
    if isinstance(data, dict | list | tuple):
        for each in data.values() if isinstance(data, dict) else data:
            require_utf8(each)
    elif isinstance(data, str) and re.search("[\ud800-\udfff]", data):
        shown = re.sub("[\ud800-\udfff]", lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", data)
        raise UsageError(f"{shown} is not UTF-8, so no report could hold it. Rename it.")


def explain(error: ValidationError, most: int = 3) -> str:
    """A validation error as `key: problem`, without pydantic's links and type names."""
    problems = []
    for item in error.errors()[:most]:
        key = ".".join(str(part) for part in item["loc"])
        message = item["msg"].removeprefix("Value error, ")
        problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)
