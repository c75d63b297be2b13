"""Shapes from a CSV file, as spreadsheets really save one."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from xbench.cases.sweep import Shape, parse_range, parse_shapes, product
from xbench.cases.text_files import read_text
from xbench.errors import UsageError

_NAMES = {
    "shape": ("shape", "shapes", "input_shape"),
    "batch": ("batch", "batch_size", "batchsize", "bs", "b"),
    "seq": ("seq", "seq_len", "seqlen", "seq_length", "sequence", "sequence_length", "s"),
    "tokens": ("tokens", "num_tokens", "rows", "m"),
    "hidden": ("hidden", "hidden_size", "hiddensize", "hidden_dim", "cols", "columns", "n", "h"),
    "dtype": ("dtype", "data_type", "datatype", "precision"),
    "op": ("op", "operation"),
}
_COLUMNS = {alias: name for name, aliases in _NAMES.items() for alias in aliases}
_AXES = ("batch", "seq", "tokens", "hidden")
_DELIMITERS = ",;\t|"
# In the languages that spreadsheets most often save them in.
_SWITCHES = {
    **dict.fromkeys(("wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"), "true"),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), "false"),
}
_HOW = "Name its columns `shape`, or `batch`, `seq` and `hidden`, or `tokens` and `hidden`."


@dataclass(frozen=True)
class Line:
    number: int
    shapes: list[Shape]
    values: dict[str, str]
    """The cells that are filled, of `op`, `dtype` and the parameters."""


def read_shapes(path: Path, parameters: Collection[str]) -> list[Line]:
    """Columns with other names, such as notes, are ignored."""
    text = read_text(path)
    try:
        columns, rows = _find_table(text, parameters)
    except (UsageError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None
    lines = []
    for number, cells in rows:
        if not any(cells) or cells[0].startswith("#") or _header(cells, parameters) == columns:
            continue
        try:
            if any(cells[len(columns) :]):
                raise UsageError("it has more cells than the header. Quote any that hold a comma.")
            named = {key: cell for key, cell in zip(columns, cells, strict=False) if key and cell}
            shapes = _shapes(named, columns)
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
        values = {k: _value(v) for k, v in named.items() if k not in (*_AXES, "shape")}
        lines.append(Line(number, shapes, values))
    if not lines:
        raise UsageError(f"{path} has no shapes under its header.")
    return lines


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    for cells in reader:
        # Excel keeps a cell as text by writing ="4096" or '4096.
        stripped = (cell.strip(" \t\n\xa0\u200b\ufeff") for cell in cells)
        yield reader.line_num, [re.sub(r"""^="(.*)"$|^'""", r"\1", cell) for cell in stripped]


def _header(cells: list[str], parameters: Collection[str]) -> list[str | None]:
    words = [re.sub(r"[^a-z0-9]+", "_", re.sub(r"\(.*\)", "", c.lower())).strip("_") for c in cells]
    return [word if word in parameters else _COLUMNS.get(word) for word in words]


def _find_table(
    text: str, parameters: Collection[str]
) -> tuple[list[str | None], list[tuple[int, list[str]]]]:
    """The header is the first row, under any titles, that names a shape's columns."""
    found = []
    for delimiter in _DELIMITERS:
        rows = list(_rows(text, delimiter))
        for at, (_, cells) in enumerate(rows):
            columns = _header(cells, parameters)
            if "shape" in columns or "hidden" in columns:
                found.append((sum(name is not None for name in columns), columns, rows[at + 1 :]))
    if not found:
        rows = [(number, cells) for number, cells in _rows(text, ",") if any(cells)]
        if rows and all(re.fullmatch(r"[0-9]+( ?[xX×] ?[0-9]+)+", ",".join(c)) for _, c in rows):
            return ["shape"], rows
        raise UsageError(f"it has no header that names a shape. {_HOW}")
    _, columns, rows = max(found, key=lambda candidate: candidate[0])
    if twice := next((name for name in columns if name and columns.count(name) > 1), None):
        raise UsageError(f"two of its columns both give {twice}: remove or rename one.")
    axes = [name for name in _AXES if name in columns]
    if "shape" not in columns and axes == ["hidden"]:
        raise UsageError(f"its header gives a width but no number of rows. {_HOW}")
    return columns, rows


def _shapes(named: dict[str, str], columns: list[str | None]) -> list[Shape]:
    if "shape" in columns:
        if "shape" not in named:
            raise UsageError("its shape is empty: fill it in, or remove the row.")
        # One cell holds one shape, so `(2, 64, 256)` can only mean its axes.
        cell = named["shape"].removeprefix("torch.Size").strip("()[], ")
        return parse_shapes(cell if re.search("[xX×]", cell) else cell.replace(",", "x"))
    # Tokens beside batch and seq are their product, and no axis of their own.
    derived = "tokens" if {"batch", "seq"} <= set(columns) else None
    axes = [name for name in _AXES if name in columns and name != derived]
    if empty := [name for name in axes if name not in named]:
        raise UsageError(f"its {empty[0]} is empty: fill it in, or remove the row.")
    return product([parse_range(_whole_number(named[name])) for name in axes])


def _whole_number(cell: str) -> str:
    """A size is whole, so `4,096` and `4.096` can only be thousands. `1.000` could be either."""
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", cell):
        raise UsageError(
            f"{cell!r} may be {cell[:-4]} or {cell[:-4]}000: write it without the separator."
        )
    if re.fullmatch(r"[1-9][0-9]{0,2}([,. '’_\xa0\u202f][0-9]{3})+([.,]0{1,2})?", cell):  # noqa: RUF001
        return re.sub(r"[^0-9]", "", re.sub(r"[.,]0{1,2}$", "", cell))
    if re.fullmatch(r"[0-9][.,][0-9]+[eE]\+?[0-9]+", cell):
        raise UsageError(f"{cell!r} may have lost digits: format the column as whole numbers.")
    return re.sub(r"(?<=[0-9])[.,]0+$", "", cell).removeprefix("+")


def _value(cell: str) -> str:
    if re.fullmatch(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?", cell):
        return cell.replace(",", ".")
    return _SWITCHES.get(cell.lower(), cell.lower().replace("−", "-"))
