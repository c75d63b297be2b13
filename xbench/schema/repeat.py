"""What `xbench check` adds to a failing row, as its field `repeat`."""

import re

from xbench.schema.case import Case, Record
from xbench.schema.result import Result


class Repeat(Record):
    """A small case that fails too."""

    case: Case
    reason: str
    inputs: str | None = None
    """A safetensors file for `--inputs`."""
    command: str | None = None

    @classmethod
    def of(cls, result: Result) -> "Repeat | None":
        found = (result.model_extra or {}).get("repeat")
        return None if found is None else cls.model_validate(found)

    def attach(self, result: Result) -> None:
        assert result.model_extra is not None
        result.model_extra["repeat"] = self.model_dump(mode="json")


def symptom(reason: str) -> str:
    """A reason without its figures, so that one fault reads alike in every case."""
    return re.sub(
        r"\[[^]]*\]|b?float\d+|[-+]?\b(?:\d[\d.]*(?:e[-+]?\d+)?|nan|inf)\b", "#", reason[:400]
    )
