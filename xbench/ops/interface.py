"""What an op must provide. `measure/` and `worker/` know nothing else about ops."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from xbench.dtypes import FACTS, parse_dtype
from xbench.errors import UsageError, explain, unknown
from xbench.ops.bound import Expected
from xbench.schema.case import Case, Param

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Tensors: TypeAlias = "dict[str, Tensor]"
Function = Callable[..., Any]
Fill = Literal["activations", "logits", "mask", "weight", "bias", "scale"]

MAX_ELEMENTS = 2**38
MAX_AXES = 8
INDEX_LIMIT = 2**31
"""A signed 32-bit index overflows at this many elements."""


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
        return math.prod(self.shape) * FACTS[self.dtype].size_bytes


class Parameters(BaseModel):
    """An op's parameters. Each field needs a default, and becomes a flag."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Operation(ABC):
    """An op's parameters, operands and PyTorch implementations. None of this loads PyTorch."""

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
    def for_case(self, case: Case) -> OpCase: ...

    @abstractmethod
    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        """The sizes that break kernels, with the `given` parameters and hard values of `varied`."""

    def bytes_moved(self, case: Case) -> int:
        operands = [*self.inputs(case).values(), *self.outputs(case).values()]
        return sum(operand.bytes for operand in operands)

    def steps(self, case: Case) -> Function | None:
        """The op in elementwise steps, as model code writes it."""
        return None

    def fused(self, case: Case) -> Function | None:
        """The op in PyTorch's own fused operators."""
        return self.steps(case)

    def defaults(self) -> dict[str, Any]:
        return {name: spec.default for name, spec in self.Parameters.model_fields.items()}

    def has_value(self, case: Case, name: str, value: object) -> bool:
        """Whether the case's parameter means the same as `value`."""
        return bool(case.params[name] == value)

    def changed(self, case: Case) -> dict[str, Any]:
        """The parameters that are not at their defaults."""
        defaults = self.defaults()
        return {
            k: v for k, v in case.params.items() if not self.has_value(case, k, defaults.get(k))
        }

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
        return case


@dataclass(frozen=True)
class InputSet:
    """Says which inputs to make. Set 0 is timed, and set 1 is for the check after timing."""

    op_case: OpCase
    seed: int
    number: int = 0
    hard: bool = False
    """Values of the kinds that have broken widely used kernels."""

    def tensors(self, device: torch.device) -> Tensors:
        return self.op_case.make_inputs(self, device)


@dataclass(frozen=True)
class Layout:
    """Where a case's operands lie. One that is not named is dense and aligned."""

    kind: str
    """A row reports the layouts of one kind together."""
    where: str
    """The start of a failure's reason."""
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """In elements. A layout that has any is a view."""
    offsets_bytes: Mapping[str, int] = field(default_factory=dict)
    unmapped: Literal["before", "after"] | None = None


@dataclass(frozen=True)
class OutputPart:
    """A part of one output in float64, small enough to check at once, and what it should be."""

    name: str
    got: Tensor
    expected: Expected
    index: Callable[[int], list[int]]
    """From a flat position in this part to the index in the whole output."""
    hints: Callable[[Tensor, Tensor], list[str]]
    """From each element's bound, and its error over that bound, to the likely causes."""


class ReferenceCache(dict[Hashable, Mapping[str, Expected]]):
    """What the reference gave for one input set, so that the next backend need not compute it."""

    def __init__(self, room_bytes: int = 0) -> None:
        self._room_bytes = room_bytes

    def keep_if_room(self, key: Hashable, expected: Mapping[str, Expected]) -> None:
        self._room_bytes -= sum(each.size_bytes for each in expected.values())
        if self._room_bytes >= 0:
            self[key] = expected


class OpCase(ABC):
    """An op on one case: how to make its inputs, and what its outputs should be."""

    overwrites: Mapping[str, str] = {}
    """By output, the input that an in-place kernel writes it into."""
    shrink_steps = 0

    def __init__(self, op: Operation, case: Case) -> None:
        self.op, self.case = op, case
        self.inputs, self.outputs = op.inputs(case), op.outputs(case)
        self.bytes_moved = op.bytes_moved(case)

    @abstractmethod
    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        """The same bytes on every device and host."""

    @abstractmethod
    def expected(
        self,
        inputs: Tensors,
        outputs: Tensors,
        input_set: InputSet | None,
        habits: frozenset[str],
        cache: ReferenceCache,
    ) -> Iterator[OutputPart]:
        """Run the reference. `outputs` are the backend's, and `input_set` is None for a file."""

    @abstractmethod
    def check_random(self, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        """Raise Wrong unless random outputs have the right distribution, and are new."""

    @abstractmethod
    def hard_input_sets(self, seed: int) -> list[InputSet]:
        """As many as it takes to try every kind of hard value."""

    def views(self) -> list[Layout]:
        """The strides with which a caller may pass the inputs."""
        return []

    def smallest_batch(self) -> OpCase | None:
        """The case for one of the independent parts of this one, if it has several."""
        return None

    def batch_samples(self, tensors: Tensors) -> Iterator[Tensors]:
        """Copies of a few such parts of the inputs or outputs, always the same ones."""
        yield from ()

    @abstractmethod
    def smaller(self, input_set: InputSet, step: int) -> Iterator[InputSet]:
        """Candidates for one of the `shrink_steps` that shrink a failure, the smallest first."""
