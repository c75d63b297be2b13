"""`xbench.Op`: the public base class of ops that work on each row by itself."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from xbench.errors import UsageError
from xbench.ops.bound import Expected
from xbench.ops.interface import OpCase, Operand, Operation, Signature, Tensors
from xbench.ops.rowwise.hard_cases import hard_cases, parameter_sets, sized
from xbench.schema.case import Case

if TYPE_CHECKING:
    from torch import Tensor

Compute = Callable[[], Mapping[str, Expected]]
_OVERWRITES = {"y": "x", "residual_out": "residual"}


class Fold(NamedTuple):
    """A shape as what precedes the reduced axis, that axis, and what follows it."""

    outer: int
    width: int
    inner: int


class Rows:
    """A block of rows for the reference: float64, [rows, width], reduced along the last axis."""

    def __init__(
        self,
        inputs: Tensors,
        outputs: Tensors,
        habits: frozenset[str] = frozenset(),
        once: Callable[[Compute], Mapping[str, Expected]] = lambda compute: compute(),
        dtypes: Mapping[str, str] | None = None,
    ) -> None:
        self.inputs, self._outputs, self._habits = inputs, outputs, habits
        self.once = once
        """Calls a function that depends only on the inputs, and caches it for other backends."""
        self.dtypes = dtypes or {}
        """Those of the outputs on this device."""
        self.depends_on_backend = False

    @property
    def outputs(self) -> Tensors:
        """The backend's own outputs, for an output whose right value depends on another."""
        self.depends_on_backend = True
        return self._outputs

    @property
    def habits(self) -> frozenset[str]:
        self.depends_on_backend = True
        return self._habits


def reduced_axis(case: Case) -> int:
    return int(case.params.get("axis", -1)) % len(case.shape)


class Op(Operation):
    """An operation on the rows of `x`. Subclass it in one file to add your own."""

    if not TYPE_CHECKING:
        # So that a plugin needs no name but `xbench.Op`.
        Operand = Operand

    def outputs(self, case: Case) -> dict[str, Operand]:
        """In the order in which a function returns them."""
        return {"y": Operand(case.shape, case.dtype)}

    def bytes_moved(self, case: Case) -> int:
        operands = [*self.inputs(case).values(), *self.outputs(case).values()]
        return sum(operand.bytes for operand in operands)

    @abstractmethod
    def reference(self, case: Case, rows: Rows) -> Mapping[str, Tensor | Expected]:
        """The exact outputs for a block of rows. A bare tensor gets the default bound."""

    def check_draw(self, case: Case, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        """Raise Wrong unless random outputs have the right distribution, and are new."""

    def fold(self, case: Case) -> Fold:
        axis, shape = reduced_axis(case), case.shape
        return Fold(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    def has_value(self, case: Case, name: str, value: object) -> bool:
        if name == "axis" and isinstance(value, int):
            return reduced_axis(case) in (value, value + len(case.shape))
        return super().has_value(case, name, value)

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        case = super().case(shape, dtype, params)
        axes, axis = len(case.shape), int(case.params.get("axis", -1))
        if not -axes <= axis < axes:
            raise UsageError(f"{case} has no axis {axis}: use {-axes} to {axes - 1}.")
        if self.fold(case).width == 0:
            raise UsageError(f"{case} has rows of no elements: make the reduced axis 1 or more.")
        return case

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        return hard_cases(self, dtypes, sized(given, parameter_sets(self, varied)))

    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        from xbench.ops.rowwise.op_case import RowwiseCase

        return RowwiseCase(self, case, signature or self._signature(case))

    def _signature(self, case: Case) -> Signature:
        return Signature(self.inputs(case), self.outputs(case), self.bytes_moved(case), _OVERWRITES)
