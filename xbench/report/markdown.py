"""Blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from xbench.report.blocks import Block, Notes, Styled, Table, Title, note_lines, printable
from xbench.report.layout import layout
from xbench.schema.report import Report

# An underscore inside a word is not emphasis, so `cuda_native` stays readable in the source.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])")
# The comment keeps a pull request from notifying whoever owns the name after an @.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@<!-- -->"})


def render(report: Report) -> str:
    return as_markdown(layout(report))


def as_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Title):
            parts += [f"### {_escape(block.subject)}", _escape(block.remark)]
        elif isinstance(block, Notes) and block.leads:
            parts += [_LIST_MARKER.sub(r"\1\\\2", _escape(item)) for item in block.items]
        elif isinstance(block, Notes):
            parts.append("\n".join(map(_note, block.items)))
        else:
            parts.append(_table(block))
    return "\n\n".join(filter(None, parts)) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split())).translate(_ENTITIES)


def _cell(text: str) -> str:
    bold = isinstance(text, Styled) and text.style != "doubtful"
    return f"**{_escape(text)}**" if bold else _escape(text)


def _table(table: Table) -> str:
    headers = [_escape(", ".join(header)) for header in table.headers]
    rule = [":--" if table.holds_words(i) else "--:" for i in range(len(headers))]
    rows = [[_cell(cell) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows))


def _note(note: str) -> str:
    first, *rest = note_lines(note)
    item = "- " + _LIST_MARKER.sub(r"\1\\\2", _escape(first))
    if not rest:
        return item
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", note))])
    return "\n  ".join([item, fence, *rest, fence])
