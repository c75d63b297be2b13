"""Blocks as text that fits the terminal."""

import re
import shutil
from collections.abc import Iterable, Iterator

import click
from tabulate import tabulate
from wcwidth import wcswidth, wrap

from xbench.report.blocks import Block, Notes, Style, Styled, Table, Title, note_lines, printable
from xbench.report.layout import layout
from xbench.schema.report import Report

_WIDTHS = range(60, 201)
_USUAL_WIDTH = 100
_GUTTER = 2
_HEADER_PADDING = 2  # What tabulate adds.
_NARROWEST = 6
_MARGIN = 60
"""Where a title's remark ends, at the least."""
_BREAK = re.compile(r"(?<=\s)(?=\S)|(?<=[/:,])(?=[^\s/:,]{2})|(?<=\S)(?=\[)")
"""Where a label may wrap: after a space or a separator, or before a bracket. Not in `GB/s`."""
_COLOURS: dict[Style, str] = {"best": "green", "failing": "red", "doubtful": "yellow"}


def render(report: Report, colour: bool = False) -> str:
    return as_text(layout(report), colour)


def terminal_width() -> int:
    columns = shutil.get_terminal_size((_USUAL_WIDTH, 24)).columns
    return min(max(columns, _WIDTHS[0]), _WIDTHS[-1])


def as_text(blocks: Iterable[Block], colour: bool = False) -> str:
    """A title's remark is aligned with the right edge of what follows it."""
    parts: list[str] = []
    width, margin = terminal_width(), _MARGIN
    for block in reversed(list(blocks)):
        if isinstance(block, Title):
            parts.append(_title(block, margin, width))
        elif isinstance(block, Notes):
            parts.append("\n".join(line for item in block.items for line in _note(item, width)))
        else:
            tables = list(_tables(block, width, colour))
            margin = max(_MARGIN, wcswidth(tables[0].partition("\n")[0]))
            parts.append("\n\n".join(tables))
    text = "\n\n".join(part for part in reversed(parts) if part)
    return "".join(line.rstrip() + "\n" for line in text.split("\n"))


def _title(title: Title, margin: int, width: int) -> str:
    subject, remark = printable(title.subject), printable(title.remark)
    used = wcswidth(subject) + wcswidth(remark)
    if used + 4 > width:
        return "\n".join(line for text in (subject, remark) if text for line in _wrap(text, width))
    return subject + " " * max(4, margin - used) + remark


def _note(note: str, width: int) -> list[str]:
    first, *rest = note_lines(note)
    lines = _wrap(first, width, indent="  ")
    return lines + [f"    {part}" for line in rest for part in _wrap(line, width - 4)]


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    if wcswidth(text) <= width:
        return [text]
    # Only at spaces where it can, so that a path or a flag can still be copied.
    lines = wrap(text, width, subsequent_indent=indent, break_on_hyphens=False, line_break="ascii")
    return lines or [""]


def _wrap_label(text: str, width: int) -> list[str]:
    if wcswidth(text) <= width:
        return [text]
    lines = [""]
    for piece in _BREAK.split(text):
        if lines[-1] and wcswidth((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [part for line in lines for part in _wrap(line.rstrip(), width)]


class _Column:
    def __init__(self, table: Table, index: int, screen: int) -> None:
        self.header = [printable(line) for line in table.headers[index]]
        self.given = [row[index] for row in table.rows]
        self.cells = [printable(cell) for cell in self.given]
        self.holds_words = table.holds_words(index)
        widest = max(map(wcswidth, self.cells), default=0)
        self.natural = max(widest, max(map(wcswidth, self.header), default=0) + _HEADER_PADDING)
        self.comfortable = max(
            _longest_piece(self.header, screen) + _HEADER_PADDING,
            min(widest, screen // 3) if self.holds_words else widest,
        )
        """With its header wrapped, and its words too if they are long. No figure is."""
        self.least = self.comfortable
        """With its words wrapped wherever they can be."""
        if self.holds_words:
            header = _longest_piece(self.header, screen) + _HEADER_PADDING
            self.least = min(self.least, max(header, _longest_piece(self.cells, screen)))

    def lines(self, width: int, colour: bool) -> tuple[str, list[str]]:
        header = [
            part for line in self.header for part in _wrap_label(line, width - _HEADER_PADDING)
        ]
        cells = []
        for given, cell in zip(self.given, self.cells, strict=True):
            parts = _wrap_label(cell, width)
            if colour and isinstance(given, Styled):
                parts = [click.style(part, fg=_COLOURS[given.style]) for part in parts]
            cells.append("\n".join(parts))
        return "\n".join(header), cells


def _longest_piece(texts: list[str], screen: int) -> int:
    pieces = (piece.rstrip() for text in set(texts) for piece in _BREAK.split(text))
    return min(max(map(wcswidth, pieces), default=0), screen // 3)


def _tables(table: Table, width: int, colour: bool) -> Iterator[str]:
    columns = [_Column(table, index, width) for index in range(len(table.headers))]
    if table.turned and _span([column.comfortable for column in columns]) > width:
        yield from _tables(table.turned, width, colour)
        return
    for shown in _split(columns, table.labels, width):
        sized = zip(shown, _narrow(shown, width), strict=True)
        headers, cells = zip(*(column.lines(own, colour) for column, own in sized), strict=True)
        aligned = ["left" if column.holds_words else "right" for column in shown]
        yield tabulate(
            list(zip(*cells, strict=True)),
            headers,
            colalign=aligned if table.rows else None,
            disable_numparse=True,
            preserve_whitespace=True,
        )


def _span(widths: list[int]) -> int:
    return sum(widths) + _GUTTER * (len(widths) - 1)


def _split(columns: list[_Column], labels: int, width: int) -> Iterator[list[_Column]]:
    """Columns that do not fit go on in further tables, which repeat the labels."""
    shown = columns[:labels]
    if _span([column.least for column in columns]) <= width:
        yield columns
        return
    for column in columns[labels:]:
        if len(shown) > labels and _span([each.comfortable for each in (*shown, column)]) > width:
            yield shown
            shown = columns[:labels]
        shown.append(column)
    yield shown


def _narrow(columns: list[_Column], width: int) -> list[int]:
    """Wrap the headers of figures, then words, and only then anything else, until it fits."""
    widths = [min(column.natural, width) for column in columns]
    steps = (
        [column.natural if column.holds_words else column.comfortable for column in columns],
        [column.comfortable for column in columns],
        [column.least for column in columns],
        [_NARROWEST if column.holds_words else column.least for column in columns],
        [_NARROWEST] * len(columns),
    )
    for least in steps:
        while _span(widths) > width and (wide := [i for i, w in enumerate(widths) if w > least[i]]):
            widths[max(wide, key=widths.__getitem__)] -= 1
    return widths
