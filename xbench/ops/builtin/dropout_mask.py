"""Whether a dropout mask looks independently random. A correct one fails about once in 10⁹."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xbench.errors import Wrong

if TYPE_CHECKING:
    from torch import Tensor

_LOG_ODDS = math.log(1e11)
# A generator may spend only 16 bits on an element.
_RESOLUTION = 2.0**-16


def _max_deviation(samples: int, chance: float, tests: int = 1) -> float:
    """How far a count may be from samples × chance: Bernstein's inequality, for many tests."""
    log_odds = _LOG_ODDS + math.log(tests)
    variance = samples * chance * (1 - chance)
    deviation = log_odds / 3 + math.sqrt(log_odds**2 / 9 + 2 * log_odds * variance)
    return deviation + 2 * samples * _RESOLUTION


def _correlated(a: Tensor, b: Tensor, drop: float, overlapping: bool) -> bool:
    chance, pairs = 2 * drop * (1 - drop), a.numel()
    # Pairs that share elements split into two sets which do not.
    limit = (
        2 * _max_deviation((pairs + 1) // 2, chance)
        if overlapping
        else _max_deviation(pairs, chance)
    )
    return abs(int((a != b).count_nonzero()) - pairs * chance) > limit


def _check_unrepeated(keep: Tensor, drop: float) -> None:
    total = keep.numel()
    for axis, size in enumerate(keep.shape):
        before, after = keep.narrow(axis, 0, size - 1), keep.narrow(axis, 1, size - 1)
        if size > 1 and _correlated(before, after, drop, overlapping=True):
            raise Wrong(
                f"keep repeats along axis {axis}: neighbouring rows or elements share their "
                "random numbers"
            )
    # Any power-of-two period, such as one mask for every block of threads, divides this one.
    flat, period = keep.flatten(), 1 << max(total.bit_length() - 2, 0)
    if total > 1 and _correlated(flat[:period], flat[period : 2 * period], drop, overlapping=False):
        raise Wrong(f"keep repeats every {period} elements or sooner: its counter wraps")


def check_mask(keep: Tensor, drop: float) -> None:
    total = keep.numel()
    if total == 0:
        return
    kept = int(keep.count_nonzero())
    if abs(kept - total * (1 - drop)) > _max_deviation(total, drop) or (drop == 0 and kept < total):
        # Repeated random numbers also move the kept share, so report them first as the cause.
        _check_unrepeated(keep, 1 - kept / total)
        raise Wrong(
            f"keep has a kept share of {kept / total:.4f}, expected {1 - drop:.4f}: "
            "drop is the chance of a zero"
        )
    _check_unrepeated(keep, drop)
    table = keep.reshape(-1, keep.shape[-1])
    for axis, kind in enumerate(("column", "row")):
        samples = table.shape[axis]
        deviation = (table.sum(axis) - samples * (1 - drop)).abs()
        if float(deviation.max()) > _max_deviation(samples, drop, tests=deviation.numel()):
            index = int(deviation.argmax())
            share = float(table.select(1 - axis, index).float().mean())
            raise Wrong(f"keep has a kept share of {share:.4f} in {kind} {index}, not {1 - drop:g}")


def check_mask_is_new(keep: Tensor, earlier: Tensor, drop: float) -> None:
    if keep.numel() and _correlated(keep, earlier, drop, overlapping=False):
        raise Wrong(
            "keep repeats the mask of an earlier call or replay: the generator's counter must "
            "advance with every launch, on the device if a graph is to replay it"
        )
