"""The product of shapes, dtypes and parameters."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from xbench.ops.base import Op
from xbench.schema.case import Case
from xbench.suites.sizes import Shape, check_count

Value = TypeVar("Value")


def combinations(choices: Mapping[str, Sequence[Value]]) -> list[dict[str, Value]]:
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def sweep(
    op: Op,
    shapes: Sequence[Shape],
    dtypes: Sequence[object],
    params: Mapping[str, Sequence[object]],
) -> list[Case]:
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
