"""From a failure to a small case that fails too."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xbench.measure.inputs import Draw
from xbench.schema.errors import UsageError


@dataclass(frozen=True)
class Failure:
    draw: Draw
    reason: str


def shrink(failure: Failure, fails: Callable[[Draw], str | None], budget_s: float) -> Failure:
    """`fails` gives the reason, or None for a draw that passes."""
    deadline = time.monotonic() + budget_s

    def first_failing(draws: Iterator[Draw]) -> Failure | None:
        for draw in draws:
            if time.monotonic() > deadline:
                break
            if (reason := fails(draw)) is not None:
                return Failure(draw, reason)
        return None

    case = failure.draw.case
    reduced = int(case.params.get("axis", -1)) % len(case.shape)
    failure = first_failing(_one_row(failure.draw, reduced)) or failure
    # Rows first: a narrower row is more often a different fault.
    for axis in sorted(range(len(case.shape)), key=lambda axis: axis == reduced):
        failure = (
            first_failing(_shorter(failure.draw, axis, 2 if axis == reduced else 1)) or failure
        )
    return failure


def _one_row(draw: Draw, reduced: int) -> Iterator[Draw]:
    """A row of each kind alone."""
    shape = tuple(size if axis == reduced else 1 for axis, size in enumerate(draw.case.shape))
    if draw.case.elements and shape != draw.case.shape:
        for number in range(len(draw.abouts())):
            yield from _reshaped(dataclasses.replace(draw, number=number), shape)


def _shorter(draw: Draw, axis: int, least: int) -> Iterator[Draw]:
    """Powers of two and the sizes just past them, where a kernel's blocks and limits end."""
    shape = draw.case.shape
    sizes = {2**bit + past for bit in range(shape[axis].bit_length()) for past in (0, 1)}
    for size in sorted(sizes):
        if least <= size < shape[axis]:
            yield from _reshaped(draw, (*shape[:axis], size, *shape[axis + 1 :]))


def _reshaped(draw: Draw, shape: tuple[int, ...]) -> Iterator[Draw]:
    try:
        case = draw.op.case(shape, draw.case.dtype, draw.case.params)
        draw.op.inputs(case)
    except UsageError:
        return
    yield dataclasses.replace(draw, case=case)
