"""Sweeps of cases, from sizes as people type them: `8,16`, `8..128+8`, `1..256*2`, `2x64`."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from xbench.errors import UsageError
from xbench.ops.backward.op import forward_of
from xbench.ops.interface import Operation
from xbench.ops.traced.op import TracedOp
from xbench.protocol.plan import MAX_CASES
from xbench.schema.case import Case

Shape = tuple[int, ...]
DEFAULT_DTYPE = "float16"
_NUMBER = r"([0-9]{1,18})"
_RANGE = re.compile(rf"{_NUMBER}(?:\s*\.\.\s*{_NUMBER}(?:\s*([+*])\s*{_NUMBER})?)?")


def check_count(count: int) -> None:
    if count > MAX_CASES:
        raise UsageError(
            f"this sweep has {count:,} cases, and the limit is {MAX_CASES:,}. "
            "Take larger steps, as in 8..4096+64 or 1..65536*2."
        )


def parse_range(text: str) -> Sequence[int]:
    text = text.strip()
    if (match := _RANGE.fullmatch(text)) is None:
        problem = "is negative" if re.fullmatch(r"[-−][0-9]+", text) else "is not a size"
        raise UsageError(
            f"{text!r} {problem}: write 4096, or a range such as 8..128+8 or 1..256*2."
        )
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[4] or 1)
    if last < first:
        raise UsageError(f"the range {text!r} runs backwards: put its smaller end first.")
    if match[3] == "*":
        if first < 1 or step < 2:
            raise UsageError(
                f"the range {text!r} never grows: start at 1 and multiply by 2 or more."
            )
        powers = (first * step**power for power in itertools.count())
        return list(itertools.takewhile(lambda size: size <= last, powers))
    if step < 1:
        raise UsageError(f"the range {text!r} never grows: take a step of 1 or more.")
    sizes = range(first, last + 1, step)
    check_count(len(sizes))
    return sizes


def parse_sizes(text: str) -> list[int]:
    ranges = [parse_range(part) for part in _split(text)]
    check_count(sum(map(len, ranges)))
    return list(dict.fromkeys(itertools.chain(*ranges)))


def sizes_of(written: object) -> list[int]:
    """A number, text as for --size, or a list of those. A keyword such as `dim` may be negative."""
    items = written if isinstance(written, list | tuple | range) else [written]
    parts = [part.strip() for item in items for part in _split(str(item))]
    found = [[int(p)] if re.fullmatch(f"-{_NUMBER}", p) else parse_range(p) for p in parts]
    check_count(sum(map(len, found)))
    return list(dict.fromkeys(itertools.chain(*found)))


def parse_named_sizes(texts: Iterable[str]) -> dict[str, list[int]]:
    """Each text is as `k=1024,4096` or `m=64,n=1..256*2`."""
    sizes: dict[str, list[int]] = {}
    for text in texts:
        before, *parts = re.split(r"(?:^|[,\s])\s*([^\W\d]\w*)\s*=", text)
        if before.strip() or not parts:
            raise UsageError(f"{text!r} names no size: write a name and sizes, as k=1024,4096.")
        for name, values in zip(parts[::2], parts[1::2], strict=True):
            sizes.setdefault(name, []).extend(sizes_of(values))
    return sizes


def product(axes: Sequence[Sequence[int]]) -> list[Shape]:
    check_count(math.prod(map(len, axes)))
    return list(itertools.product(*axes))


def parse_shapes(text: str) -> list[Shape]:
    """Commas separate shapes, and each axis may be a range."""
    shapes: list[Shape] = []
    for part in _split(text):
        shapes += product([parse_range(axis) for axis in re.split(r"[xX×]", part)])
        check_count(len(shapes))
    return list(dict.fromkeys(shapes))


def _split(text: str) -> list[str]:
    # A zero after the comma makes it a thousands separator, as no size starts with one.
    if re.search(r"[0-9],0[0-9]{2}(?![0-9])", text):
        raise UsageError(f"{text!r} has a thousands separator: remove it, as commas split sizes.")
    return text.split(",")


Value = TypeVar("Value")


def combinations(choices: Mapping[str, Sequence[Value]]) -> list[dict[str, Value]]:
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def default_dtypes(op: Operation) -> Sequence[str]:
    op = forward_of(op)
    return op.default_dtypes(hard=False) if isinstance(op, TracedOp) else [DEFAULT_DTYPE]


def sweep(
    op: Operation,
    shapes: Sequence[Shape],
    dtypes: Sequence[object],
    params: Mapping[str, Sequence[object]],
) -> list[Case]:
    """For an op that has sizes, the shape () leaves it to them."""
    check_count(len(shapes) * len(dtypes) * math.prod(map(len, params.values())))
    return distinct(
        op.case(shape, dtype, chosen)
        for chosen in combinations(params)
        for dtype in dtypes
        for shape in shapes
    )


def distinct(cases: Iterable[Case]) -> list[Case]:
    found = list({case.key: case for case in cases}.values())
    check_count(len(found))
    return found
