"""The parts of a backend as it is typed, such as `mylib.norm:fused(x, weight, epsilon=eps)`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

EXTENSION_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".hip")
PICKLED = ".xbench-pickle"
"""The suffix of a file in which the pytest fixture sends a Python object to a worker."""
_CALL = re.compile(r"(.*?:[\w.]+|torch\.ops\.[\w.]+)\s*(\(.*)", re.DOTALL)
_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


class Spec(NamedTuple):
    file: str | None = None
    module: str | None = None
    attribute: str | None = None
    call: str | None = None
    """With its parentheses."""


def parse_spec(spec: str) -> Spec:
    """Every part is None for a plain name."""
    if os.path.isfile(spec) and ("/" in spec or "." in spec):  # noqa: PTH113 (a long name)
        return Spec(file=spec)
    found = _CALL.fullmatch(spec)
    target, call = found.groups() if found else (spec, None)
    place, colon, attribute = target.rpartition(":")
    if colon and place.endswith((".py", *EXTENSION_SUFFIXES)) and "/" not in attribute:
        return Spec(place, None, attribute, call)
    if colon and _DOTTED.fullmatch(place) and _DOTTED.fullmatch(attribute):
        return Spec(None, place, attribute, call)
    if target.startswith("torch.ops.") and _DOTTED.fullmatch(target):
        return Spec(None, "torch", target, call)
    return Spec(file=spec) if Path(spec).suffix or "/" in spec else Spec()


def file_of(spec: str) -> Path | None:
    """The file that a spec refers to, unless it is a plain name or a module's."""
    file = parse_spec(spec).file
    return None if file is None else Path(file)


def is_inside_call(text: str) -> bool:
    """Whether the text ends inside a call's parentheses, where a comma or `=` is the call's."""
    found = _CALL.fullmatch(text) or _CALL.fullmatch(text.partition("=")[2].strip())
    return found is not None and found[2].count("(") > found[2].count(")")
