"""What a document is made of, before it is laid out for a terminal or as Markdown."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

GAP = "–"
Style = Literal["best", "failing", "doubtful"]


class Styled(str):
    """A cell or a note that stands out. Its text says as much, for readers with no colour."""

    style: Style


def styled(text: str, style: Style | None) -> str:
    if style is None:
        return text
    marked = Styled(text)
    marked.style = style
    return marked


@dataclass(frozen=True)
class Title:
    subject: str
    remark: str = ""


@dataclass(frozen=True)
class Table:
    headers: list[tuple[str, ...]]
    """The lines of each column's header."""
    rows: list[list[str]]
    labels: int
    """How many columns at the left name the row."""
    remarks: int = 0
    """How many columns at the right hold words."""
    turned: "Table | None" = None
    """The same cells with rows and columns exchanged, for where this one is too wide."""

    def holds_words(self, column: int) -> bool:
        return column < self.labels or column >= len(self.headers) - self.remarks


@dataclass(frozen=True)
class Notes:
    items: list[str]
    """Sentences. Lines after an item's first, such as a compiler's, keep their layout."""
    leads: bool = False
    """Whether they are the conclusion, and so paragraphs rather than a list."""


Block = Title | Table | Notes

_MOST_LINES = 24
_JOINERS = "\u200c\u200d"  # Part of ordinary words in Persian and Indic scripts.


def printable(text: str) -> str:
    """Text from a file with its control characters spelled out, so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(char: str) -> str:
    if char.isprintable() or char in _JOINERS:
        return char
    return " " if unicodedata.category(char) == "Zs" else ascii(char)[1:-1]


def note_lines(note: str) -> list[str]:
    """A note's printable lines. A very long one loses its middle: errors are at either end."""
    lines = note.strip().replace("\r\n", "\n").expandtabs(4).split("\n")
    if len(lines) > _MOST_LINES + 1:
        half = _MOST_LINES // 2
        lines[half:-half] = [f"({len(lines) - _MOST_LINES} more lines in --format json)"]
    return [printable(line).rstrip() for line in lines]
