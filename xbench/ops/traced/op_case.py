"""The op interface, for an op from a PyTorch reference."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from xbench.errors import Unavailable, UsageError, Wrong
from xbench.ops.bits import as_integers, digest
from xbench.ops.bound import float64_device
from xbench.ops.interface import (
    Checking,
    Function,
    InputSet,
    OpCase,
    Signature,
    Tensors,
    Unsuitable,
)
from xbench.ops.precision import products_in
from xbench.ops.strides import copy_as
from xbench.ops.traced import hard_inputs
from xbench.ops.traced.arguments import (
    call_reference,
    make_arguments,
    named_outputs,
    operands_of,
    tensors_of,
)
from xbench.ops.traced.arithmetic import Arithmetic
from xbench.ops.traced.bound import as_real
from xbench.ops.traced.judge import Judge
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import Case
from xbench.schema.result import Allclose, OutputError
from xbench.user_code import describe

_SAMPLE_ELEMENTS = 4096
# The inputs in float64; and for each output its exact value, its spread and a comparison's work.
_CHECKING_BYTES_PER_INPUT, _CHECKING_BYTES_PER_OUTPUT = 8, 32


class TracedCase(OpCase):
    op: TracedOp

    def __init__(self, op: TracedOp, case: Case, signature: Signature) -> None:
        super().__init__(op, case, signature)
        self.shrink_steps = len(op.sizes)
        self.checking_bytes = sum(
            size * torch.Size(operand.shape).numel()
            for operands, size in (
                (self.inputs, _CHECKING_BYTES_PER_INPUT),
                (self.outputs, _CHECKING_BYTES_PER_OUTPUT),
            )
            for operand in operands.values()
        )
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
        moved = hard_inputs.with_weights_moved(on_cpu, self.inputs, seed)
        made = hard_inputs.changed(moved, change, seed)
        if digest(made) == digest(moved if change.names else on_cpu):
            raise Unsuitable
        if not self._accepts(made := self._as_seen(made, device), as_finite_as=own):
            self.warnings[
                f"It was not checked with {change.description}: there the reference fails, or "
                "does not stay finite."
            ] = None
            raise Unsuitable
        return made

    def _accepts(self, inputs: Tensors, as_finite_as: Tensors | None = None) -> bool:
        def not_finite(given: Tensors) -> int:
            outputs = self._own_outputs(given).values()
            return sum(int((~as_real(each).isfinite()).count_nonzero()) for each in outputs)

        try:
            if as_finite_as is None:
                return bool(self._own_outputs(inputs))
            return (count := not_finite(inputs)) == 0 or count <= not_finite(as_finite_as)
        except UsageError:
            return False

    def adopted(self, inputs: Tensors) -> Tensors:
        self._own_outputs(inputs := self._as_seen(inputs))
        return inputs

    def _own_outputs(self, inputs: Tensors) -> Tensors:
        """The reference as PyTorch runs it. Raises UsageError."""
        copies = {
            name: copy_as(operand, inputs[name])
            if operand.mutable or operand.strides
            else inputs[name]
            for name, operand in self.inputs.items()
        }
        try:
            with torch.no_grad():
                outputs = self._outputs_for(copies)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self.op.source}: the reference fails: {describe(error)}") from None
        shapes = {name: tuple(tensor.shape) for name, tensor in outputs.items()}
        if shapes != {name: operand.shape for name, operand in self.outputs.items()}:
            raise UsageError(
                f"{self.op.source}: the shapes of the reference's outputs depend on its inputs' "
                "values. Pad them to a fixed size."
            )
        return {k: v.detach().resolve_conj().resolve_neg().contiguous() for k, v in outputs.items()}

    @functools.cached_property
    def _reference(self) -> Function:
        """`_own_outputs` asks for it first, so no model is built while steps are traced."""
        return self.op.reference_of(self.case.params)

    def _outputs_for(self, tensors: Mapping[str, Tensor]) -> Tensors:
        given = {**self.signature.scalars, **tensors}
        arguments = {name: given[name] for name in self.signature.arguments or ()}
        return named_outputs(self.op, call_reference(self._reference, arguments), arguments)

    def check(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        device = float64_device(next(iter(checking.inputs.values())).device)
        try:
            judge = self._judge(checking, device)
            errors = judge.verdict({k: v.to(device) for k, v in outputs.items()}, checking)
        except Wrong as error:
            if (hard := checking.input_set) is None or not hard.hard:
                raise
            raise Wrong(f"with {self._changes[hard.number].description}, {error}") from None
        except (MemoryError, torch.OutOfMemoryError):
            raise Unavailable(
                "Its outputs could not be checked: the reference needs more memory in float64 "
                "than is free. Use smaller sizes, or fewer backends."
            ) from None
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"{self.op.source}: the reference cannot be traced: "
                f"{describe(error)}. Write it in PyTorch's own operators."
            ) from None
        self._add_warnings(judge, errors, checking.input_set)
        return errors

    def allclose(self, outputs: Tensors | None, inputs: Tensors) -> Allclose | None:
        if (rule := self.op.allclose(self.case)) is None:
            return None
        return rule.record(None if outputs is None else (outputs, self._own_outputs(inputs)))

    def _judge(self, checking: Checking, device: torch.device) -> Judge:
        if (kept := checking.cache.get(Judge)) is not None:
            assert isinstance(kept, Judge)
            return kept
        inputs = {name: tensor.to(device) for name, tensor in checking.inputs.items()}

        def reference(arithmetic: Arithmetic) -> list[Tensor]:
            traced = {k: arithmetic.input(k, inputs[k], v) for k, v in self.inputs.items()}
            return list(self._outputs_for(traced).values())

        with products_in(checking.precision):
            own = {k: v.to(device) for k, v in self._own_outputs(checking.inputs).items()}
        judge = Judge(reference, own, checking, checking.precision)
        checking.cache.keep_if_room(Judge, judge, judge.size_bytes)
        judge.keeps_stages = Judge in checking.cache
        return judge

    def _add_warnings(
        self, judge: Judge, errors: dict[str, OutputError], input_set: InputSet | None
    ) -> None:
        if judge.unknown_steps:
            self.warnings[
                f"The bound has no rule for {', '.join(judge.unknown_steps)}, and so allows each "
                "element of its result an error in proportion to the whole."
            ] = None
        if input_set is None or (input_set.number, input_set.hard) == (0, False):
            for name, why in judge.cannot_tell(errors):
                self.warnings[
                    f"The output {name} cannot tell right from wrong, as it {why}: a kernel that "
                    "ignores its inputs would pass. Change the inputs or the sizes."
                ] = None

    def hard_input_sets(self, seed: int) -> list[InputSet]:
        return [InputSet(self, seed, number, hard=True) for number in range(len(self._changes))]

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
