"""Choosing an op's sizes: those that give some shapes, and those that break kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from xbench.errors import UsageError
from xbench.schema.case import Case, Param

if TYPE_CHECKING:
    from xbench.ops.traced.op import Shapes, TracedOp

# A smaller default is likelier an option, such as an axis or a stride, than a size.
_SMALLEST_SIZE = 8
_CAPS = (256, 128, 64, 32, 16, 8)
_SMALL_ELEMENTS = 1 << 14
_LONG_ELEMENTS = 1 << 21


def fitted(
    shapes: Callable[[Mapping[str, Param]], Shapes],
    wanted: Shapes,
    params: Mapping[str, Param],
    free: Sequence[str],
) -> dict[str, Param]:
    """`params`, with each free size set by an axis that is in proportion to it and to no other."""
    found, now = dict(params), shapes(params)
    if all(wanted.get(name, shape) == shape for name, shape in now.items()):
        return found
    follows: dict[tuple[str, int], list[str]] = {}
    for size in free:
        with suppress(UsageError):
            doubled = shapes({**params, size: 2 * int(params[size])})
            for name, shape in now.items():
                for axis, (old, new) in enumerate(zip(shape, doubled.get(name, ()), strict=False)):
                    if new == 2 * old > 0 and len(wanted.get(name, ())) == len(shape):
                        follows.setdefault((name, axis), []).append(size)
    for (name, axis), (size, *others) in follows.items():
        if not others:
            found[size] = int(params[size]) * wanted[name][axis] // now[name][axis]
    return found


def hard_cases(
    op: TracedOp, dtype: object, given: Mapping[str, object], varied: Sequence[str]
) -> Iterator[Case]:
    """Around a small case: each size odd, 1 and long, each switch turned, and all sizes odd."""
    own = op.parameters(given)
    names = [name for name in op.sizes if name in varied and int(own[name]) >= _SMALLEST_SIZE]
    if (small := _small_case(op, dtype, own, names)) is None:
        # So that the run says what the reference's error is.
        if dtype == op.default_dtypes(hard=False)[0] or len(op.default_dtypes(hard=True)) == 1:
            yield op.case((), dtype, own)
        return
    base, changes = small.params, list[dict[str, Param]]()
    for name in names:
        size = int(base[name])
        long = min(int(own[name]) + 3, max(_LONG_ELEMENTS * size // max(small.elements, 1), size))
        # The even ones are for a size that has to be even, as a rotary embedding's has.
        for choices in (
            (1, 2),
            (size + 1, size + 2),
            (size // 2 - 3, size // 2 - 2),
            (long, long - 3),
        ):
            changes += _first_accepted(op, dtype, base, name, choices)
    odd = dict(base)
    for name in names:
        for change in _first_accepted(op, dtype, odd, name, (int(base[name]) - 1,)):
            odd |= change
    switches = [
        {name: not value}
        for name, value in own.items()
        if name in varied and isinstance(value, bool)
    ]
    yield small
    yield from (op.case((), dtype, base | change) for change in (*changes, odd))
    yield from filter(None, (op.accepted(dtype, odd | switch) for switch in switches))


def _small_case(
    op: TracedOp, dtype: object, own: Mapping[str, Param], names: Sequence[str]
) -> Case | None:
    """The largest that is small, or else the smallest that the op accepts."""

    def under(size: int, cap: int) -> int:
        # Halving keeps one size a multiple of another.
        while size > cap:
            size = size // 2 if size % 2 == 0 else cap
        return size

    tried = [{**own, **{name: under(int(own[name]), cap) for name in names}} for cap in _CAPS]
    cases = []
    for params in (*tried, own):
        with suppress(UsageError):
            cases.append(op.case((), dtype, params))
    cases.sort(
        key=lambda case: -case.elements if case.elements <= _SMALL_ELEMENTS else case.elements
    )
    return next(filter(None, (op.accepted(dtype, case.params) for case in cases)), None)


def _first_accepted(
    op: TracedOp, dtype: object, base: Mapping[str, Param], name: str, sizes: Sequence[int]
) -> list[dict[str, Param]]:
    accepted = (size for size in sizes if size > 0 and op.accepted(dtype, {**base, name: size}))
    return [{name: size} for size in (next(accepted, None),) if size is not None]
