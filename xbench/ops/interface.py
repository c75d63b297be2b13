"""What an op must provide. `measure/` and `worker/` know nothing else about ops."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from xbench.dtypes import FACTS, Precision, parse_dtype
from xbench.errors import UsageError, explain, unknown
from xbench.schema.case import Case, Param, as_flags
from xbench.schema.result import Allclose, OutputError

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
    """The same for every row, as a weight is. No kernel of a model writes it."""
    fill: Fill = "activations"
    """What kind of values an input gets."""
    magnitude: float = 1.0
    """A factor on those values."""
    random: bool = False
    """An output that should differ from call to call."""

    strides: tuple[int, ...] | None = None
    """In elements, for an input that a kernel gets as a view."""
    mutable: bool = False
    """An input that the op itself changes, so any kernel may."""
    fixed: bool = False
    """A model's weight, which a kernel may read once and keep in another form."""
    saved: bool = False
    """An input of a backward pass that its forward computed, and that follows from the others."""

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * FACTS[self.dtype].size_bytes

    @property
    def span_bytes(self) -> int:
        """From its first element to the end of its last."""
        if self.strides is None or not self.bytes:
            return self.bytes
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * FACTS[self.dtype].size_bytes


def gradient_of(name: str) -> str:
    return f"grad_{name}"


@dataclass(frozen=True)
class Derivative:
    """How a backward pass stands to its forward."""

    forward: Signature
    outputs: tuple[str, ...]
    """Those of the forward's whose gradients are given."""
    inputs: tuple[str, ...]
    """Those of the forward's whose gradients are wanted."""
    twins: Mapping[str, str] = field(default_factory=dict)
    """By further input, the one whose gradient it shares."""

    @property
    def incoming(self) -> tuple[str, ...]:
        """The inputs of the backward pass that are gradients."""
        return tuple(map(gradient_of, self.outputs))


@dataclass(frozen=True)
class Signature:
    """What a backend is told of a case. A row's process gets it from the worker."""

    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    bytes_moved: int
    overwrites: Mapping[str, str]
    """By output, the input that an in-place kernel writes it into."""
    arguments: tuple[str, ...] | None = None
    """The inputs and scalars in order, for an op whose functions may take them so."""
    scalars: Mapping[str, object] = field(default_factory=dict)
    returned_inputs: tuple[str, ...] = ()
    """Those that are also outputs, or that an output is a view of."""
    flops: int | None = None
    written_share: float = 0.5
    """Of `bytes_moved`."""
    depends_on_values: bool = False
    """The op's steps or sizes depend on the values of its inputs."""
    derivative: Derivative | None = None
    """For a backward pass."""

    def tells(self, parameter: str) -> bool:
        """False for a parameter that a kernel need not read, as it only shapes the inputs."""
        if self.derivative is not None:
            return self.derivative.forward.tells(parameter)
        return self.arguments is None or parameter in self.scalars


class Parameters(BaseModel):
    """An op's parameters. Each field needs a default, and becomes a flag."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )


class Unsuitable(Exception):
    """A hard input set that the op does not accept, or that adds nothing."""


class Operation(ABC):
    """An op's parameters, operands and PyTorch implementations. None of this loads PyTorch."""

    Parameters: type[BaseModel] = Parameters
    name: str
    optional: tuple[str, ...] = ()
    """Inputs and outputs that only some cases have. A function that names one may get None."""

    is_problem = False
    """It is from one of the public problem sets."""

    @abstractmethod
    def inputs(self, case: Case) -> dict[str, Operand]: ...

    @abstractmethod
    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        """With the `signature` that another process found, this runs none of the op's code."""

    @abstractmethod
    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        """The sizes that break kernels, with the `given` parameters and hard values of `varied`."""

    def steps(self, case: Case) -> Function | None:
        """The op in elementwise steps, as model code writes it."""
        return None

    def fused(self, case: Case) -> Function | None:
        """The op in PyTorch's own fused operators."""
        return self.steps(case)

    def for_autograd(self, case: Case) -> Function | None:
        """The code whose backward pass shows how far a kernel's may be from the exact one."""
        return self.fused(case)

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

    def flag_of(self, parameter: str) -> str:
        return f"--{parameter.replace('_', '-')}"

    def flags_of(self, params: Mapping[str, object]) -> list[str]:
        """The words of a command line that give these values."""
        return as_flags(params)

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
    weights_apart: bool = False
    """A model's equal weights differ in it, so a solution must have them by their names."""

    def tensors(self, device: torch.device) -> Tensors:
        """Dense, whatever strides a kernel gets. A hard set may raise Unsuitable."""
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


class ReferenceCache(dict[Hashable, Any]):
    """What the reference gave for one input set, so that the next check need not compute it."""

    def __init__(self, room_bytes: int = 0) -> None:
        self._room_bytes = room_bytes

    def keep_if_room(self, key: Hashable, value: object, size_bytes: int) -> None:
        self._room_bytes -= size_bytes
        if self._room_bytes >= 0:
            self[key] = value


@dataclass(frozen=True)
class Checking:
    """One set of inputs, and the rules for outputs that were computed from them."""

    op_case: OpCase
    inputs: Tensors
    input_set: InputSet | None = None
    """Where the inputs came from, unless they are the user's or have been changed."""
    tolerance: float = 1.0
    precision: Precision = "float32"
    habits: frozenset[str] = frozenset()
    cache: ReferenceCache = field(default_factory=ReferenceCache)
    own_poison: bool = False
    """The backend is a program, which may have poisoned its outputs itself, with bytes 0xFF."""


class OpCase(ABC):
    """An op on one case: how to make its inputs, and what its outputs should be."""

    shrink_steps = 0
    checking_bytes = 0
    """The least memory that a check needs, where that grows with the case."""
    forward: OpCase | None = None
    """For a backward pass."""
    sums: tuple[str, ...] = ()
    """Outputs that atomics may add up in any order. `check` takes them alone too, and quickly."""

    def __init__(self, op: Operation, case: Case, signature: Signature) -> None:
        self.op, self.case, self.signature = op, case, signature
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.bytes_moved, self.overwrites = signature.bytes_moved, signature.overwrites
        self.warnings: dict[str, None] = {}
        """What the checks so far could not do. Each holds for every row."""

    @abstractmethod
    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        """The same bytes on every device."""

    def with_fp8(self, dtype: str) -> OpCase:
        """The case on a device with this variant of fp8. Its inputs are the same."""
        return self

    def adopted(self, inputs: Tensors) -> Tensors:
        """Inputs that it did not make, as an input set has them; or the op's own error."""
        return inputs

    @abstractmethod
    def check(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        """Each output's error, or Wrong. Expects dense tensors of the right shape and dtype."""

    def allclose(self, outputs: Tensors | None, inputs: Tensors) -> Allclose | None:
        """For a problem of a public set, that set's own test, and how any outputs fare in it."""
        return None

    def check_random(self, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        """Raise Wrong unless random outputs have the right distribution, and are new."""
        return None

    @abstractmethod
    def hard_input_sets(self, seed: int) -> list[InputSet]:
        """As many as it takes to try every kind of hard value."""

    def views(self) -> list[Layout]:
        """The strides with which a caller may pass the inputs."""
        from xbench.ops.strides import views

        return list(views(self.inputs))

    def smallest_batch(self) -> OpCase | None:
        """The case for one of the independent parts of this one, if it has several."""
        return None

    def batch_samples(self, tensors: Tensors) -> Iterator[Tensors]:
        """Copies of a few such parts of the inputs or outputs, always the same ones."""
        yield from ()

    @abstractmethod
    def smaller(self, input_set: InputSet, step: int) -> Iterator[InputSet]:
        """Candidates for one of the `shrink_steps` that shrink a failure, the smallest first."""
