"""Blocks as plain text, within 100 columns."""

from collections.abc import Iterable, Iterator

from tabulate import tabulate
from wcwidth import wcswidth, wrap

from xbench.report.blocks import Block, Notes, Table, Title, note_lines, printable
from xbench.report.layout import layout
from xbench.schema.report import Report

WIDTH = 100
_GUTTER = 2
_HEADER_PADDING = 2  # What tabulate adds.
_WIDEST_HEADER = 30
_NARROWEST = 8
_MARGIN = 64
"""Where a title's remark ends, at the least."""


def render(report: Report) -> str:
    return as_text(layout(report))


def as_text(blocks: Iterable[Block]) -> str:
    """A title's remark is aligned with the right edge of what follows it."""
    parts: list[str] = []
    margin = _MARGIN
    for block in reversed(list(blocks)):
        if isinstance(block, Title):
            parts.append(_title(block, margin))
        elif isinstance(block, Notes):
            parts.append("\n".join(line for item in block.items for line in _note(item)))
        else:
            tables = list(_tables(block))
            margin = max(_MARGIN, wcswidth(tables[0].partition("\n")[0]))
            parts.append("\n\n".join(tables))
    text = "\n\n".join(part for part in reversed(parts) if part)
    return "".join(line.rstrip() + "\n" for line in text.split("\n"))


def _title(title: Title, margin: int) -> str:
    subject, remark = printable(title.subject), printable(title.remark)
    used = wcswidth(subject) + wcswidth(remark)
    if used + 4 > WIDTH:
        return "\n".join(_wrap(subject, WIDTH) + _wrap(remark, WIDTH))
    return subject + " " * max(4, margin - used) + remark


def _note(note: str) -> list[str]:
    first, *rest = note_lines(note)
    lines = _wrap(first, WIDTH, indent="  ")
    return lines + [f"    {part}" for line in rest for part in _wrap(line, WIDTH - 4)]


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    if wcswidth(text) <= width:
        return [text]
    # Only at spaces where it can, so that a path or a flag can still be copied.
    lines = wrap(text, width, subsequent_indent=indent, break_on_hyphens=False, line_break="ascii")
    return lines or [""]


def _tables(table: Table) -> Iterator[str]:
    headers = [
        [part for line in header for part in _wrap(printable(line), _WIDEST_HEADER)]
        for header in table.headers
    ]
    rows = [[printable(cell) for cell in row] for row in table.rows]
    widths = [
        max(max(map(wcswidth, header)) + _HEADER_PADDING, *(wcswidth(row[i]) for row in rows), 0)
        for i, header in enumerate(headers)
    ]
    for shown in _split(table, widths):
        words = [table.holds_words(i) for i in shown]
        fitted = _narrow([widths[i] for i in shown], words)
        sized = list(zip(shown, fitted, strict=True))
        yield tabulate(
            [["\n".join(_wrap(row[i], width)) for i, width in sized] for row in rows],
            [_header(headers[i], width) for i, width in sized],
            colalign=["left" if is_words else "right" for is_words in words] if rows else None,
            disable_numparse=True,
            preserve_whitespace=True,
        )


def _header(lines: list[str], width: int) -> str:
    return "\n".join(part for line in lines for part in _wrap(line, width - _HEADER_PADDING))


def _span(widths: list[int]) -> int:
    return sum(widths) + _GUTTER * (len(widths) - 1)


def _split(table: Table, widths: list[int]) -> Iterator[list[int]]:
    """The columns of each table that this one becomes."""
    labels = list(range(table.labels))
    shown = list(labels)
    for column in range(table.labels, len(widths)):
        too_wide = _span([widths[i] for i in (*shown, column)]) > WIDTH
        if table.splits and too_wide and shown != labels:
            yield shown
            shown = list(labels)
        shown.append(column)
    yield shown


def _narrow(widths: list[int], words: list[bool]) -> list[int]:
    """Wrap the widest columns of words, and only then anything else, until the table fits."""
    for candidates in ([i for i, is_words in enumerate(words) if is_words], range(len(widths))):
        while candidates and _span(widths) > WIDTH:
            widest = max(candidates, key=widths.__getitem__)
            if widths[widest] <= _NARROWEST:
                break
            widths[widest] = min(widths[widest] - 1, WIDTH)
    return widths
