"""What an operation must say about itself."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from xbench.schema.case import Case, Param, parse_dtype
from xbench.schema.errors import UsageError, explain, unknown

if TYPE_CHECKING:
    from torch import Tensor

    from xbench.ops.bound import Expected

Tensors: TypeAlias = "dict[str, Tensor]"
Function = Callable[..., Any]
Fill = Literal["activations", "logits", "mask", "weight", "bias", "scale"]

MAX_ELEMENTS = 2**38
MAX_AXES = 8
_ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1, "bool": 1}


@dataclass(frozen=True)
class Operand:
    """An input or an output."""

    shape: tuple[int, ...]
    dtype: str
    shared: bool = False
    """The same for every row, as a weight is."""
    fill: Fill = "activations"
    """What kind of values an input gets."""
    magnitude: float = 1.0
    """A factor on those values."""
    random: bool = False
    """An output that should differ from call to call."""

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * _ITEM_BYTES[self.dtype]


class Fold(NamedTuple):
    """A shape as what precedes the reduced axis, that axis, and what follows it."""

    outer: int
    width: int
    inner: int


@dataclass(frozen=True)
class Rows:
    """A block of rows for the reference: float64, [rows, width], reduced along the last axis."""

    inputs: Tensors
    outputs: Tensors
    """The backend's own outputs, for a result that is judged against another of them."""
    habits: frozenset[str] = field(default_factory=frozenset)


class Parameters(BaseModel):
    """An op's parameters. Each field needs a default, and becomes a flag."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=False
    )


class Op(ABC):
    """An operation on the rows of `x`. Subclass it in one file to add your own."""

    if not TYPE_CHECKING:
        # So that a plugin needs no name but `xbench.Op`.
        Operand = Operand
    Parameters: ClassVar[type[BaseModel]] = Parameters

    name: ClassVar[str]
    optional: ClassVar[tuple[str, ...]] = ()
    """Inputs and outputs that only some cases have. A function that names one may get None."""

    @abstractmethod
    def inputs(self, case: Case) -> dict[str, Operand]: ...

    def outputs(self, case: Case) -> dict[str, Operand]:
        """In the order in which a function returns them."""
        return {"y": Operand(case.shape, case.dtype)}

    @abstractmethod
    def reference(self, case: Case, rows: Rows) -> Mapping[str, Tensor | Expected]:
        """The exact outputs for a block of rows. A bare tensor gets the default bound."""

    def bytes_moved(self, case: Case) -> int:
        operands = [*self.inputs(case).values(), *self.outputs(case).values()]
        return sum(operand.bytes for operand in operands)

    def steps(self, case: Case) -> Function | None:
        """The op in elementwise steps, as model code writes it."""
        return None

    def fused(self, case: Case) -> Function | None:
        """The op in PyTorch's own fused operators."""
        return self.steps(case)

    def check_draw(self, case: Case, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        """Raise Wrong unless the random outputs are a fair draw, unlike the `earlier` ones."""
        return None

    def fold(self, case: Case) -> Fold:
        axis = int(case.params.get("axis", -1)) % len(case.shape)
        shape = case.shape
        return Fold(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    def defaults(self) -> dict[str, Any]:
        return {name: spec.default for name, spec in self.Parameters.model_fields.items()}

    def changed(self, case: Case) -> dict[str, Any]:
        """The parameters away from their defaults. The last axis, however named, is not."""
        changed = {k: v for k, v in case.params.items() if v != self.defaults().get(k)}
        if self.defaults().get("axis") == -1 and changed.get("axis") == len(case.shape) - 1:
            del changed["axis"]
        return changed

    def parameters(self, params: Mapping[str, object]) -> dict[str, Param]:
        """Valid values with the defaults filled in, or a UsageError."""
        for name in params:
            if name not in self.Parameters.model_fields:
                raise unknown(f"{self.name} parameter", name, self.Parameters.model_fields)
        try:
            return self.Parameters.model_validate(params).model_dump()
        except ValidationError as error:
            raise UsageError(f"{self.name}: {explain(error)}.") from None

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        """A valid case, or a UsageError."""
        filled = self.parameters(params)
        try:
            case = Case(op=self.name, shape=tuple(shape), dtype=parse_dtype(dtype), params=filled)
        except ValidationError as error:
            raise UsageError(f"{self.name}: {explain(error)}.") from None
        axes = len(case.shape)
        if not 1 <= axes <= MAX_AXES:
            raise UsageError(f"a shape has 1 to {MAX_AXES} axes, not {axes}.")
        if math.prod(size or 1 for size in case.shape) > MAX_ELEMENTS:
            raise UsageError(f"{case} is too large for any memory: the limit is 2^38 elements.")
        if not -axes <= int(filled.get("axis", -1)) < axes:
            raise UsageError(f"{case} has no axis {filled['axis']}: use {-axes} to {axes - 1}.")
        if self.fold(case).width == 0:
            raise UsageError(f"{case} has rows of no elements: make the reduced axis 1 or more.")
        return case
