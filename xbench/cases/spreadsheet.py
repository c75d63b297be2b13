"""Cases from a CSV file, as spreadsheets really save one. What is not used gets a warning."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xbench.cases import spreadsheet_cells as cells
from xbench.cases.spreadsheet_columns import AXES, Columns, meanings, word_of
from xbench.cases.sweep import Shape, check_count, default_dtypes, product, sweep
from xbench.errors import UsageError, listed, warn
from xbench.ops.backward.op import forward_of
from xbench.ops.interface import Operation
from xbench.ops.registry import all_ops, find_op, is_op_file
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case
from xbench.text_files import read_text

_DELIMITERS = ",;\t|"
_HOW = "Name its columns `shape`, or `batch`, `seq` and `hidden`, or `tokens` and `hidden`."
_TOTAL = re.compile(r"(grand_|sub_?)?(total[se]?|totaal|summe|gesamt(summe|ergebnis)?)")
_STATISTIC = re.compile(r"sum|average|avg|mean|mittelwert|moyenne")
_UNCLOSED = 'a quote (") is never closed, so it would hide the rows below. Close or remove it.'


@dataclass(frozen=True)
class Flags:
    """What fills in the columns and cells that the file leaves out."""

    op: Operation | None
    sizes: Mapping[str, Sequence[int]]
    """By axis, those that were given."""
    dtypes: Sequence[object]
    params: Mapping[str, Sequence[object]]


@dataclass(frozen=True)
class _Row:
    number: int
    cells: list[str]
    lines: int
    unclosed_quote: bool

    def cell(self, at: int | None) -> str:
        return self.cells[at] if at is not None and at < len(self.cells) else ""

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))


def read_spreadsheet(path: Path, flags: Flags) -> list[Case]:
    return _Spreadsheet(path, flags).cases()


class _Spreadsheet:
    def __init__(self, path: Path, flags: Flags) -> None:
        self._path, self._flags = path, flags
        self._header, self._titles, self._rows = _find_table(path, flags)
        self._meanings = meanings(self._header)
        self._op_at = self._meanings.index("op") if "op" in self._meanings else None
        self._columns: dict[str, Columns] = {}
        self._remarks: defaultdict[str, list[int]] = defaultdict(list)

    def cases(self) -> list[Case]:
        found: dict[str, Case] = {}
        for row in [*self._titles, *self._rows]:
            if row.unclosed_quote:
                raise UsageError(f"{self._path}, line {row.number}: {_UNCLOSED}")
            if row.lines > 1:
                self._remark(row, "a quoted cell goes on in the lines below, which are no rows")
        for row in self._titles:
            self._remark(row, "skipped, above the header")
        for row in self._rows:
            if [*filter(None, map(word_of, row.cells))] == [
                *filter(None, map(word_of, self._header))
            ]:
                continue
            if (what := self._not_a_case(row)) is not None:
                self._remark(row, f"skipped as {what}")
                continue
            try:
                cases = {case.key: case for case in self._cases_of(row)}
                if cases.keys() <= found.keys():
                    self._remark(row, "the same as an earlier row, so it runs once")
                found |= cases
                check_count(len(found))
            except UsageError as error:
                self._warn_of_columns()
                raise UsageError(f"{self._path}, line {row.number}: {error}") from None
        self._warn_of_columns()
        for remark, numbers in self._remarks.items():
            warn(f"{self._path}, line{'s' * (len(numbers) > 1)} {listed(numbers)}: {remark}.")
        if not found:
            raise UsageError(f"{self._path} has no shapes under its header.")
        return list(found.values())

    def _remark(self, row: _Row, remark: str) -> None:
        self._remarks[remark].append(row.number)

    def _not_a_case(self, row: _Row) -> str | None:
        if row.cells[0].startswith("#"):
            return "a comment"
        first = word_of(row.filled[0])
        # A row named `mean` may be a case, unless it is one of the last.
        is_statistic = (
            _STATISTIC.fullmatch(first) and row in self._rows[max(len(self._rows) - 3, 1) :]
        )
        is_op = row.cell(self._op_at) == row.filled[0]
        is_total = first.endswith("_total") or any(map(_TOTAL.fullmatch, map(word_of, row.filled)))
        if is_total or (is_statistic and not is_op):
            return "a total or an average"
        is_text = len(row.filled) == 1 and row.filled[0] == row.cells[0] and not first[:1].isdigit()
        if is_text and len(self._header) > 1 and not first.startswith("torch_size"):
            return "text with no sizes"
        return None

    def _cases_of(self, row: _Row) -> list[Case]:
        if any(row.cells[len(self._header) :]):
            raise UsageError("it has more cells than the header. Quote any that hold a comma.")
        name, flags = row.cell(self._op_at).lower(), self._flags
        if is_op_file(name):
            raise UsageError("a spreadsheet cannot run a file: name it on the command line.")
        if (op := find_op(name) if name else flags.op) is None:
            raise UsageError("it has no op: add an `op` column, or name one as an argument.")
        own = forward_of(op)
        if op.name not in self._columns:
            columns_of = Columns.of_sizes if isinstance(own, TracedOp) else Columns.of
            self._columns[op.name] = columns_of(self._header, op.defaults())
        columns, sizes = self._columns[op.name], own.sizes if isinstance(own, TracedOp) else None
        by_sizes = sizes is not None and not row.cell(columns.own.get("shape"))
        shapes = [()] if by_sizes else self._shapes(row, columns)
        dtype = row.cell(columns.own.get("dtype"))
        if not dtype and not flags.dtypes and "dtype" in columns.own:
            self._remark(row, f"no dtype, so {default_dtypes(op)[0]} is assumed")
        dtypes = [dtype.lower()] if dtype else flags.dtypes or default_dtypes(op)
        params = dict(flags.params)
        for key, at in columns.parameters.items():
            cell, is_whole = row.cell(at), op.Parameters.model_fields[key].annotation is int
            is_size = cell and key in (sizes or ()) and cell[0] != "-"
            if is_size or (is_whole and cells.has_thousands(cell)):
                params[key] = self._sizes(row, cell)
            elif cell:
                params[key] = [cells.value(cell)]
            elif key not in params:
                self._remark(row, f"no {key}, so {op.defaults()[key]} is assumed")
        return sweep(op, shapes, dtypes, params)

    def _shapes(self, row: _Row, columns: Columns) -> list[Shape]:
        if "shape" in columns.own:
            if not (cell := row.cell(columns.own["shape"])):
                raise UsageError("its shape is empty: fill it in, or remove the row.")
            return cells.shapes(cell)
        given, sizes = self._flags.sizes, []
        for axis in _axes(columns, given):
            if cell := row.cell(columns.own.get(axis)):
                sizes.append(self._sizes(row, cell))
            elif axis in given:
                sizes.append(given[axis])
            else:
                raise UsageError(f"its {axis} is empty: fill it in, or remove the row.")
        return product(sizes)

    def _sizes(self, row: _Row, cell: str) -> Sequence[int]:
        sizes = cells.sizes(cell)
        if cells.could_be_a_list(cell):
            self._remark(row, f"{cell!r} is read as the one size {sizes[0]}")
        return sizes

    def _warn_of_columns(self) -> None:
        ignored: defaultdict[str, list[str]] = defaultdict(list)
        for at, cell in enumerate(self._header):
            ops = [op for op, columns in self._columns.items() if columns.is_ignored(at)]
            if ops and (cell or any(row.cell(at) for row in self._rows)):
                where = "" if len(ops) == len(self._columns) else f" for {', '.join(ops)}"
                ignored[where].append(repr(cell) if cell else f"number {at + 1}, with no name")
        for where, names in ignored.items():
            warn(f"{self._path}: columns that are not used{where}: {listed(names, most=50)}.")
        guesses = dict.fromkeys(g for columns in self._columns.values() for g in columns.guesses())
        if guesses:
            warn(f"{self._path}: it reads the column {', '.join(guesses)}.")


def _axes(columns: Columns, given: Mapping[str, object]) -> list[str]:
    """A flag adds an axis only where the file does not count the rows in another way."""
    axes = {*columns.own, "hidden"}
    if "tokens" not in axes:
        axes |= given.keys() & {"batch", "seq"}
    if axes.isdisjoint(("batch", "seq")):
        axes |= given.keys() & {"tokens"}
    if len(found := [axis for axis in AXES if axis in axes]) == 1:
        raise UsageError(f"it gives a width but no number of rows: add --num-tokens. Or: {_HOW}")
    return found


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    """Those that are not blank."""
    lines, start = io.StringIO(text).readlines(), 0
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        for written in reader:
            own = lines[start : reader.line_num]
            unclosed = len(own) > 1 and not _is_strict_csv(own, delimiter)
            row = _Row(start + 1, list(map(cells.plain, written)), len(own), unclosed)
            start = reader.line_num
            if row.filled:
                yield row
    except csv.Error as error:
        raise UsageError(f"{path}, line {start + 1}: {error}. Is a quote not closed?") from None


def _is_strict_csv(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _find_table(path: Path, flags: Flags) -> tuple[list[str], list[_Row], list[_Row]]:
    """The header, and the rows above and below it. It is the row that names the most columns."""
    text, wanted = read_text(path), {"shape", *(AXES if "hidden" in flags.sizes else ["hidden"])}
    ops = [
        op for op in ([flags.op] if flags.op else all_ops().values()) if isinstance(op, TracedOp)
    ]
    sizes = {word_of(size) for op in ops for size in op.sizes}

    def named(row: _Row) -> list[str]:
        """The columns that it names, if one of them gives a size."""
        names = meanings(row.cells)
        own = sizes if flags.op or "op" in names else set()
        found = [
            n or w for n, w in zip(names, map(word_of, row.cells), strict=True) if n or w in own
        ]
        return [] if (wanted | own).isdisjoint([*found, *map(word_of, row.cells)]) else found

    tables = {delimiter: list(_rows(path, text, delimiter)) for delimiter in _DELIMITERS}
    found = [
        (len(names), rows, at)
        for rows in tables.values()
        for at, row in enumerate(rows)
        if (names := named(row))
    ]
    if found:
        _, rows, at = max(found, key=lambda candidate: candidate[0])
        if rows[at].unclosed_quote:
            raise UsageError(f"{path}, line {rows[at].number}: {_UNCLOSED}")
        return rows[at].cells, rows[:at], rows[at + 1 :]
    rows = tables[","]
    if rows and all(re.fullmatch(r"[0-9]+( ?[xX×] ?[0-9]+)+", ",".join(r.cells)) for r in rows):
        return ["shape"], [], rows
    for row in (row for rows in tables.values() for row in rows if row.unclosed_quote):
        raise UsageError(f"{path}, line {row.number}: {_UNCLOSED}")
    first = f" Its first row is {listed(list(map(repr, rows[0].cells)))[:200]}." if rows else ""
    how = f"Name its columns for the sizes: {listed(ops[0].sizes)}." if flags.op and ops else _HOW
    raise UsageError(f"{path}: it has no header that names a shape.{first} {how}")
