"""The sizes and parameters that `xbench check` tries on a row-wise op."""

import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from xbench.errors import UsageError
from xbench.ops.interface import Operation
from xbench.schema.case import Case

Params = Mapping[str, object]
Sized = tuple[Params, tuple[int, ...]]

# An odd number of rows, and enough for two input sets to hold every kind of hard value.
ROWS = 13
_WIDTHS = (1, 2, 3, 10, 31, 33, 64, 127, 256, 768, 1001, 1024, 1025, 4096, 4099, 8192, 16385)
_SIZES = (
    *((ROWS, width) for width in _WIDTHS),
    *((0, 4096), (1, 512), (1031, 96), (3, 65537), (70_000, 8), (1, 1_000_003)),
)
_VARIED_SIZES = ((ROWS, 10), (ROWS, 1001), (ROWS, 4096), (3, 20011))
_PAST_INDEX_LIMIT = (175_000, 12288)
_HARD_NUMBERS: dict[str, list[object]] = {
    "eps": [1e-12],
    "axis": [0, 1],
    "divisor": [3.0],
    "drop": [0.0, 0.5],
}


def sized(given: Params, variations: Sequence[Params]) -> list[Sized]:
    """Every size with the `given` parameters, and a few with each variation of them."""
    wanted: list[Sized] = [(given, size) for size in _SIZES]
    wanted += [({**given, **each}, size) for each in variations for size in _VARIED_SIZES]
    return wanted


def hard_cases(
    op: Operation,
    dtypes: Sequence[object],
    wanted: Sequence[Sized],
    multiple: Callable[[Params], int] = lambda params: 1,
) -> Iterator[Case]:
    """The first of `wanted` has the given parameters. Widths are rounded up to a `multiple`."""

    def case(size: tuple[int, ...], dtype: object, params: Params) -> Iterator[Case]:
        return _case(op, (*size[:-1], size[-1] + -size[-1] % multiple(params)), dtype, params)

    given = wanted[0][0]
    for dtype in dtypes:
        for params, size in wanted:
            yield from case(size, dtype, params)
        if op.parameters(given).get("axis", -1) == -1:
            yield from case((2, 7, 192), dtype, given)
    yield from case(_PAST_INDEX_LIMIT, dtypes[0], given)


def parameter_sets(op: Operation, parameters: Sequence[str]) -> list[dict[str, object]]:
    """Each other value of each parameter alone, and then every switch and choice together."""
    sets: list[dict[str, object]] = []
    together: dict[str, object] = {}
    for name in parameters:
        field = op.Parameters.model_fields[name]
        values: list[object] = _HARD_NUMBERS.get(name, [])
        if field.annotation is bool or typing.get_origin(field.annotation) is typing.Literal:
            values = list(typing.get_args(field.annotation)) or [not field.default]
            together[name] = values[-1]
        sets += [{name: value} for value in values if value != field.default]
    return [*sets, together] if together else sets


def _case(
    op: Operation, size: tuple[int, ...], dtype: object, params: Mapping[str, object]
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
