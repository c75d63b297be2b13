"""The op interface, for an op from a PyTorch reference."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from xbench.errors import UsageError
from xbench.ops.bits import as_integers, digest
from xbench.ops.interface import (
    Function,
    InputSet,
    Signature,
    Tensors,
    Unsuitable,
)
from xbench.ops.strides import copy_as
from xbench.ops.traced import hard_inputs
from xbench.ops.traced.arguments import (
    call_reference,
    make_arguments,
    named_outputs,
    operands_of,
    tensors_of,
)
from xbench.ops.traced.judged_case import JudgedCase
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case
from xbench.schema.result import Allclose

_SAMPLE_ELEMENTS = 4096


class TracedCase(JudgedCase):
    op: TracedOp

    def __init__(self, op: TracedOp, case: Case, signature: Signature) -> None:
        super().__init__(op, case, signature, op.source)
        self.shrink_steps = len(op.sizes)
        self._changes = hard_inputs.changes(self.inputs)
        self._first_samples: dict[int, str] = {}
        for name, operand in self.inputs.items():
            if operand.mutable and not operand.fixed and name not in signature.returned_inputs:
                self.warnings[
                    f"The reference changes its input {name}, and only outputs are checked. To "
                    f"check {name} too, return it."
                ] = None

    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        seed, number = input_set.seed, input_set.number
        if input_set.hard:
            return self._hard_inputs(input_set, device)
        # Sizes and scalars may be drawn at random too, and a kernel is prepared for only one draw.
        if (made := self._drawn(seed, number)) is not None:
            made = {name: tensor.to(device) for name, tensor in made.items()}
            if (seed, number) == (0, 0):
                return self.adopted(made)
            if self._accepts(made):
                return made
        first = self._drawn(0, 0)
        if first is None:
            raise UsageError(
                f"{self.op.source}: make_inputs gives other shapes or scalars on each call, under "
                "one seed. Use torch's, Python's or NumPy's global generator."
            )
        floats = [k for k, v in first.items() if v.is_floating_point() and v.numel()]
        floats = [name for name in floats if not self.inputs[name].fixed]
        other = hard_inputs.changed(first, hard_inputs.another_set(floats, number), seed)
        if self._accepts(other := self._as_seen(other, device)):
            return other
        return self.adopted(self._as_seen(first, device))

    def _as_seen(self, inputs: Tensors, device: torch.device | None = None) -> Tensors:
        """A view that repeats elements, as `expand` gives, has only one value for each."""
        return {
            name: (copy_as(operand, inputs[name]) if operand.strides else inputs[name])
            .to(device)
            .contiguous()
            for name, operand in self.inputs.items()
        }

    def _drawn(self, seed: int, number: int) -> Tensors | None:
        """None if they do not fit the signature, or are the first set's again."""
        arguments = make_arguments(self.op, self.case.dtype, self.case.params, seed, number)
        tensors = tensors_of(arguments)
        scalars = {name: value for name, value in arguments.items() if name not in tensors}
        kinds = [
            {k: (v.shape, v.dtype) for k, v in each.items()}
            for each in (operands_of(arguments), self.inputs)
        ]
        if kinds[0] != kinds[1] or repr(scalars) != repr(self.signature.scalars):
            return None
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        sample = digest(
            {k: as_integers(v).flatten()[:_SAMPLE_ELEMENTS] for k, v in tensors.items()}
        )
        if number == 0:
            self._first_samples[seed] = sample
        elif seed not in self._first_samples:
            self._drawn(seed, 0)
        return None if number and sample == self._first_samples.get(seed) else tensors

    def _hard_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        if input_set.number >= len(self._changes):
            raise Unsuitable
        change, seed = self._changes[input_set.number], input_set.seed
        own = self.make_inputs(InputSet(self, seed), device)
        on_cpu = {name: tensor.cpu() for name, tensor in own.items()}
        move = functools.partial(hard_inputs.with_weights_moved, on_cpu, self.inputs, seed)
        made = hard_inputs.changed(before := move(change), change, seed)
        if not change.names:
            before = move(self._changes[0]) if input_set.number else on_cpu
        if digest(made) == digest(before):
            raise Unsuitable
        if not self._accepts(made := self._as_seen(made, device), as_finite_as=own):
            self.warnings[
                f"It was not checked with {change.description}: there the reference fails, or "
                "does not stay finite."
            ] = None
            raise Unsuitable
        return made

    def adopted(self, inputs: Tensors) -> Tensors:
        self._own_outputs(inputs := self._as_seen(inputs))
        return inputs

    @functools.cached_property
    def _reference(self) -> Function:
        """`_own_outputs` asks for it first, so no model is built while steps are traced."""
        return self.op.reference_of(self.case.params)

    def _outputs_for(self, tensors: Mapping[str, Tensor]) -> Tensors:
        given = {**self.signature.scalars, **tensors}
        arguments = {name: given[name] for name in self.signature.arguments or ()}
        return named_outputs(self.op, call_reference(self._reference, arguments), arguments)

    def allclose(self, outputs: Tensors | None, inputs: Tensors) -> Allclose | None:
        if (rule := self.op.allclose(self.case)) is None:
            return None
        return rule.record(None if outputs is None else (outputs, self._own_outputs(inputs)))

    def describe_hard(self, number: int) -> str:
        return self._changes[number].description

    def hard_input_sets(self, seed: int) -> list[InputSet]:
        return [
            InputSet(self, seed, number, hard=True, weights_apart=change.weights_apart)
            for number, change in enumerate(self._changes)
        ]

    def smaller(self, input_set: InputSet, step: int) -> Iterator[InputSet]:
        case, name = self.case, self.op.sizes[step]
        now = int(case.params[name])
        # Powers of two and the sizes just past them, where a kernel's blocks and limits end.
        for size in sorted({2**bit + past for bit in range(now.bit_length()) for past in (0, 1)}):
            smaller = (
                self.op.accepted(case.dtype, {**case.params, name: size}) if size < now else None
            )
            if (
                smaller is not None
                and (op_case := self.op.for_case(smaller)).bytes_moved < self.bytes_moved
            ):
                yield dataclasses.replace(input_set, op_case=op_case)
