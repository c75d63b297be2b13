"""The cases that `xbench check` runs when the user names no sizes."""

import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from xbench.ops.base import Op
from xbench.ops.registry import find_op
from xbench.schema.case import DTYPES, Case
from xbench.schema.errors import UsageError
from xbench.suites.selection import Selection, select
from xbench.suites.sweep import combinations, distinct

INDEX_LIMIT = 2**31
"""A case of more elements runs only on an accelerator."""

# An odd number of rows, and enough for every kind of hard value.
_ROWS = 13
_WIDTHS = (1, 2, 3, 10, 31, 33, 64, 127, 256, 768, 1001, 1024, 1025, 4096, 4099, 8192, 16385)
_SIZES = (
    *((_ROWS, width) for width in _WIDTHS),
    *((0, 4096), (1, 512), (1031, 96), (3, 65537), (70_000, 8), (1, 1_000_003)),
)
_FORM_SIZES = ((_ROWS, 10), (_ROWS, 1001), (_ROWS, 4096), (3, 20011))
_PAST_INDEX_LIMIT = (175_000, 12288)
_HARD_NUMBERS: dict[str, list[object]] = {
    "eps": [1e-12],
    "axis": [0, 1],
    "divisor": [3.0],
    "drop": [0.0, 0.5],
}
_SOURCES = ("suite", "shapes", "model", "inputs")


def names_sizes(selection: Selection) -> bool:
    return bool(selection.given(*_SOURCES, "shape", "batch", "seq", "hidden", "num-tokens"))


def open_parameters(selection: Selection) -> list[str]:
    """Those that the hunt varies."""
    if names_sizes(selection) or selection.op is None:
        return []
    return [name for name in find_op(selection.op).defaults() if name not in selection.params]


def hard_cases(selection: Selection) -> tuple[list[Case], list[str]]:
    """As `select`, but in every dtype, and with the small cases first."""
    if not selection.given(*_SOURCES, "dtype"):
        selection = replace(selection, dtypes=DTYPES)
    if names_sizes(selection) or selection.op is None:
        return select(selection)
    # This also refuses a bad dtype or parameter, in the usual words.
    op_files = select(replace(selection, shapes=[(2,) * 7 + (256,)]))[1]
    op, cases = find_op(selection.op), []
    for given in combinations(selection.params):
        forms = _forms(op, open_parameters(selection))
        wanted = [(given, size) for size in _SIZES]
        wanted += [({**given, **form}, size) for form in forms for size in _FORM_SIZES]
        for dtype in selection.dtypes:
            cases += [case for params, size in wanted for case in _case(op, size, dtype, params)]
            if op.parameters(given).get("axis", -1) == -1:
                cases += _case(op, (2, 7, 192), dtype, given)
        cases += _case(op, _PAST_INDEX_LIMIT, selection.dtypes[0], given)
    # A crash ends a backend's hunt, and the case of no rows is the likeliest to cause one.
    return sorted(distinct(cases), key=lambda case: case.elements or INDEX_LIMIT), op_files


def _forms(op: Op, parameters: list[str]) -> list[dict[str, object]]:
    """Each other value of each parameter alone, and then every switch and choice together."""
    forms: list[dict[str, object]] = []
    together: dict[str, object] = {}
    for name in parameters:
        field = op.Parameters.model_fields[name]
        values: list[object] = _HARD_NUMBERS.get(name, [])
        if field.annotation is bool or typing.get_origin(field.annotation) is typing.Literal:
            values = list(typing.get_args(field.annotation)) or [not field.default]
            together[name] = values[-1]
        forms += [{name: value} for value in values if value != field.default]
    return [*forms, together] if together else forms


def _case(
    op: Op, size: tuple[int, ...], dtype: object, params: Mapping[str, object]
) -> Iterator[Case]:
    """With the last size on the reduced axis; nothing where the op refuses it."""
    with suppress(UsageError):
        axis, shape = int(op.parameters(params).get("axis", -1)), size
        if axis != -1:
            rows, width = size
            before = (2, *[1] * (axis - 1)) if axis > 0 else ()
            shape = (*before, width, rows, *[1] * (-axis - 2))
        case = op.case(shape, dtype, params)
        op.inputs(case)
        yield case
