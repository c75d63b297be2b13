"""Errors whose message is written for the user, and so is shown without a traceback."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class UsageError(ValueError):
    """A bad flag, argument or file. The message names the cause and the fix."""


class OpError(BaseException):
    """An op's own code failed. Not an Exception, so that no handler blames a backend for it."""

    def __init__(self, case: object, cause: str) -> None:
        super().__init__(f"the op's own code, not a backend, failed on {case}: {cause}")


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


def explain(error: ValidationError, most: int = 3) -> str:
    """A validation error as `key: problem`, without pydantic's links and type names."""
    problems = []
    for item in error.errors()[:most]:
        key = ".".join(str(part) for part in item["loc"])
        message = item["msg"].removeprefix("Value error, ")
        problems.append(f"{key}: {message}" if key else message)
    return "; ".join(problems)
