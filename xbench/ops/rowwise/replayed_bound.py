"""The bound of an op from any reference, for a plugin that gives only its exact result."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress

import torch
from torch import Tensor

from xbench.ops.bound import Expected
from xbench.ops.interface import Checking, Tensors
from xbench.ops.traced.arithmetic import Arithmetic
from xbench.ops.traced.bound import ELEMENT_SIGMAS, Replays

_REPLAYS = 32
# These replays also show how far the errors of a row move together.
_SHIFTS = 8
_SHIFT_SIGMAS = 2.5


def with_replays(
    defaults: Mapping[str, Expected],
    reference: Callable[[Tensors], list[Tensor]],
    inputs: Tensors,
    checking: Checking,
) -> Mapping[str, Expected]:
    """`defaults`, where each step of `reference` may also be rounded to the case's dtype.

    A reference that cannot be traced, as one in NumPy, keeps them as they are.
    """
    dtype = getattr(torch, checking.op_case.case.dtype)

    def run(arithmetic: Arithmetic) -> list[Tensor]:
        return reference({name: arithmetic.input(name, each) for name, each in inputs.items()})

    with suppress(Exception):
        replays = Replays(run, dtype, checking.precision, double_as=dtype)
        samples = list(itertools.islice(replays.deviations(), _SHIFTS))
        replays.advance(_REPLAYS)
        return {
            name: Expected(
                default.value,
                (spread.sigma * ELEMENT_SIGMAS).double().maximum(torch.as_tensor(default.rounding)),
                default.slack,
                tuple(sample[at] * (_SHIFT_SIGMAS / _SHIFTS) for sample in samples),
            )
            for at, ((name, default), spread) in enumerate(
                zip(defaults.items(), replays.spreads(), strict=True)
            )
        }
    return defaults
