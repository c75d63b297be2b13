"""`OP_backward`: OP's cases and parameters, with gradients for operands. No PyTorch is loaded."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from xbench.errors import UsageError
from xbench.ops.bound import Expected
from xbench.ops.interface import (
    Derivative,
    OpCase,
    Operand,
    Operation,
    Signature,
    gradient_of,
)
from xbench.ops.rowwise.op import Fold, Op, Rows
from xbench.schema.case import Case, Param

SUFFIX = "_backward"


class Backward(Operation):
    def __init__(self, forward: Operation) -> None:
        self.forward, self.name = forward, forward.name + SUFFIX
        self.Parameters, self.is_problem = forward.Parameters, forward.is_problem
        self.optional = (*forward.optional, *map(gradient_of, forward.optional))
        self.signature = functools.lru_cache(maxsize=None)(self._find_signature)

    def forward_case(self, case: Case) -> Case:
        return case.model_copy(update={"op": self.forward.name})

    def from_forward(self, case: Case) -> Case:
        """Raises UsageError for a case that has no backward pass."""
        return case.model_copy(update={"op": self.name})

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        return self.from_forward(self.forward.case(shape, dtype, params))

    def parameters(self, params: Mapping[str, object]) -> dict[str, Param]:
        return self.forward.parameters(params)

    def has_value(self, case: Case, name: str, value: object) -> bool:
        return self.forward.has_value(self.forward_case(case), name, value)

    def flag_of(self, parameter: str) -> str:
        return self.forward.flag_of(parameter)

    def flags_of(self, params: Mapping[str, object]) -> list[str]:
        return self.forward.flags_of(params)

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        for case in self.forward.hard_cases(dtypes, given, varied):
            with suppress(UsageError):
                yield self.from_forward(case)

    def inputs(self, case: Case) -> dict[str, Operand]:
        return self.signature(case).inputs

    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        from xbench.ops.backward.traced_case import TracedBackwardCase

        return TracedBackwardCase(self, case, signature or self.signature(case))

    def _find_signature(self, case: Case) -> Signature:
        from xbench.ops.backward.traced_signature import find_signature

        return find_signature(self.forward.for_case(self.forward_case(case)))


class RowwiseBackward(Backward, Op):
    """It has its forward's rows, which a launcher or a demo is told."""

    forward: Op

    def from_forward(self, case: Case) -> Case:
        if random := [k for k, v in self.forward.outputs(case).items() if v.random]:
            raise UsageError(
                f"{self.forward.name} draws its {random[-1]} at random, so no gradient is the "
                "right one. Write a reference that takes the mask as an input, and name its file."
            )
        return super().from_forward(case)

    def fold(self, case: Case) -> Fold:
        return self.forward.fold(self.forward_case(case))

    def outputs(self, case: Case) -> dict[str, Operand]:
        return self.signature(case).outputs

    def bytes_moved(self, case: Case) -> int:
        return self.signature(case).bytes_moved

    def reference(self, case: Case, rows: Rows) -> Mapping[str, Expected]:
        raise NotImplementedError("a gradient may sum over rows, so the whole case is traced")


def forward_of(op: Operation) -> Operation:
    """The op itself, unless it is a backward pass."""
    return op.forward if isinstance(op, Backward) else op


def signature_of(
    derivative: Derivative, saved: Mapping[str, Operand], read_bytes: int, flops: int | None = None
) -> Signature:
    """`read_bytes` are those of the forward's tensors that a direct kernel must read."""
    forward = derivative.forward
    incoming = {gradient_of(k): _dense(forward.outputs[k]) for k in derivative.outputs}
    outputs = {gradient_of(k): _dense(forward.inputs[k]) for k in derivative.inputs}
    if taken := (forward.inputs.keys() | saved.keys()) & {*incoming, *outputs}:
        raise UsageError(f"the op has a tensor {min(taken)}, which a gradient is named: rename it.")
    # The forward, which may change an input, runs before a direct kernel does.
    inputs = {name: replace(each, mutable=False) for name, each in forward.inputs.items()}
    inputs |= incoming | {name: replace(_dense(each), saved=True) for name, each in saved.items()}
    written = sum(each.bytes for each in outputs.values())
    moved = read_bytes + sum(each.bytes for each in incoming.values()) + written
    first_in, first_out = next(iter(incoming.items())), next(iter(outputs.items()))
    return Signature(
        inputs,
        outputs,
        moved,
        {first_out[0]: first_in[0]} if first_in[1] == first_out[1] else {},
        scalars=forward.scalars,
        flops=flops,
        written_share=written / moved if moved else 0.5,
        depends_on_values=forward.depends_on_values,
        derivative=derivative,
    )


def _dense(operand: Operand) -> Operand:
    return Operand(operand.shape, operand.dtype, operand.shared)
