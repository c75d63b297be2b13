"""The backward pass of any op on one case, whose bound comes from replays of autograd's steps."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from xbench.ops.backward.gradients import make_gradient
from xbench.ops.backward.op import Backward
from xbench.ops.backward.reference import (
    Forward,
    forward_function,
    gradients,
    run_with_leaves,
    source_of,
    uses_row_reference,
)
from xbench.ops.interface import InputSet, OpCase, Signature, Tensors, Unsuitable, gradient_of
from xbench.ops.strides import copy_as
from xbench.ops.traced.judged_case import JudgedCase
from xbench.schema.case import Case


class TracedBackwardCase(JudgedCase):
    op: Backward
    forward: OpCase

    def __init__(self, op: Backward, case: Case, signature: Signature) -> None:
        assert signature.derivative is not None
        self._derivative = signature.derivative
        self.forward = op.forward.for_case(op.forward_case(case), self._derivative.forward)
        super().__init__(op, case, signature, source_of(self.forward))
        self.shrink_steps = self.forward.shrink_steps

    @functools.cached_property
    def _function(self) -> Forward:
        """`adopted` asks for it first, so no model is built while steps are traced."""
        if uses_row_reference(self.forward):
            # It is written in float64 whatever the case's dtype.
            self._double_as = getattr(torch, self.case.dtype)
        return forward_function(self.forward, for_bound=True)

    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        inputs = dataclasses.replace(input_set, op_case=self.forward).tensors(device)
        for name in self._derivative.incoming:
            inputs[name] = make_gradient(input_set, name, device, edges=False)
        if not input_set.hard:
            return self.adopted(inputs)
        # One NaN may reach a whole gradient, and hide all else.
        finite = {
            k: v.nan_to_num(1.0, 1.0, -1.0) for k, v in inputs.items() if v.is_floating_point()
        }
        own = self.make_inputs(InputSet(self, input_set.seed), device)
        for each in (inputs, inputs | finite):
            if self._accepts(each, as_finite_as=own):
                return self.adopted(each)
        self.warnings[
            f"It was not checked with {self.describe_hard(input_set.number)}: there the "
            "reference's gradients do not stay finite."
        ] = None
        raise Unsuitable

    def adopted(self, inputs: Tensors) -> Tensors:
        """With the forward's outputs, as PyTorch gives them."""
        self._own_outputs(inputs)
        given = {
            name: copy_as(operand, inputs[name]) for name, operand in self.forward.inputs.items()
        }
        with torch.no_grad():
            saved = {k: v.resolve_conj().contiguous() for k, v in self._function(given).items()}
        return {name: saved[name] if name in saved else inputs[name] for name in self.inputs}

    def _outputs_for(self, tensors: Mapping[str, Tensor]) -> Tensors:
        derivative = self._derivative
        leaves, results = run_with_leaves(self._function, self.forward, tensors, derivative.inputs)
        roots = [results[name] for name in derivative.outputs]
        found = gradients(leaves, roots, [tensors[name] for name in derivative.incoming])
        return {gradient_of(name): gradient for name, gradient in found.items()}

    def describe_hard(self, number: int) -> str:
        forward = self.forward
        return forward.describe_hard(number) if isinstance(forward, JudgedCase) else "hard rows"

    def hard_input_sets(self, seed: int) -> list[InputSet]:
        return [dataclasses.replace(e, op_case=self) for e in self.forward.hard_input_sets(seed)]

    def smaller(self, input_set: InputSet, step: int) -> Iterator[InputSet]:
        for each in self.forward.smaller(
            dataclasses.replace(input_set, op_case=self.forward), step
        ):
            case = self.op.from_forward(each.op_case.case)
            yield dataclasses.replace(each, op_case=self.op.for_case(case))
