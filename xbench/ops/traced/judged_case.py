"""Checking outputs against PyTorch code, with a bound from replays of its steps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from xbench.errors import Unavailable, UsageError, Wrong
from xbench.ops.bound import float64_device
from xbench.ops.interface import Checking, OpCase, Operation, Signature, Tensors
from xbench.ops.precision import products_in
from xbench.ops.strides import copy_as
from xbench.ops.traced.arithmetic import Arithmetic
from xbench.ops.traced.bound import as_real
from xbench.ops.traced.judge import Judge
from xbench.schema.case import Case
from xbench.schema.result import OutputError
from xbench.user_code import describe

# The inputs in float64; and for each output its exact value, its spread and a comparison's work.
_CHECKING_BYTES_PER_INPUT, _CHECKING_BYTES_PER_OUTPUT = 8, 32
_CONSTANT = (
    "An input is all ones or all zeros, as a norm's weights begin, so a kernel that leaves it out "
    "would pass. `xbench check` moves it off that value."
)


class JudgedCase(OpCase):
    _double_as = torch.float32
    """What a kernel may round the reference's float64 steps to."""

    def __init__(self, op: Operation, case: Case, signature: Signature, source: str) -> None:
        """`source` is what messages call the op."""
        super().__init__(op, case, signature)
        self._source = source
        self._given = {name: each for name, each in self.inputs.items() if not each.saved}
        self.checking_bytes = sum(
            size * torch.Size(operand.shape).numel()
            for operands, size in (
                (self._given, _CHECKING_BYTES_PER_INPUT),
                (self.outputs, _CHECKING_BYTES_PER_OUTPUT),
            )
            for operand in operands.values()
        )

    @abstractmethod
    def _outputs_for(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """The reference."""

    @abstractmethod
    def describe_hard(self, number: int) -> str:
        """What is hard about the input set of this number."""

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

    def _own_outputs(self, inputs: Tensors) -> Tensors:
        """The reference as PyTorch runs it. Raises UsageError."""
        copies = {
            name: copy_as(operand, inputs[name])
            if operand.mutable or operand.strides
            else inputs[name]
            for name, operand in self._given.items()
        }
        try:
            with torch.no_grad():
                outputs = self._outputs_for(copies)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self._source}: the reference fails: {describe(error)}") from None
        shapes = {name: tuple(tensor.shape) for name, tensor in outputs.items()}
        if shapes != {name: operand.shape for name, operand in self.outputs.items()}:
            raise UsageError(
                f"{self._source}: the shapes of the reference's outputs depend on its inputs' "
                "values. Pad them to a fixed size."
            )
        return {k: v.detach().resolve_conj().resolve_neg().contiguous() for k, v in outputs.items()}

    def check(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        device = float64_device(next(iter(checking.inputs.values())).device)
        try:
            judge = self._judge(checking, device)
            errors = judge.verdict({k: v.to(device) for k, v in outputs.items()}, checking)
        except Wrong as error:
            if (hard := checking.input_set) is None or not hard.hard:
                raise
            raise Wrong(f"with {self.describe_hard(hard.number)}, {error}") from None
        except (MemoryError, torch.OutOfMemoryError):
            raise Unavailable(
                "Its outputs could not be checked: the reference needs more memory in float64 "
                "than is free. Use smaller sizes, or fewer backends."
            ) from None
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"{self._source}: the reference cannot be traced: "
                f"{describe(error)}. Write it in PyTorch's own operators."
            ) from None
        self._add_warnings(judge, errors, checking)
        return errors

    def _judge(self, checking: Checking, device: torch.device) -> Judge:
        if (kept := checking.cache.get(Judge)) is not None:
            assert isinstance(kept, Judge)
            return kept
        inputs = {name: checking.inputs[name].to(device) for name in self._given}

        def reference(arithmetic: Arithmetic) -> list[Tensor]:
            traced = {k: arithmetic.input(k, inputs[k], v) for k, v in self._given.items()}
            return list(self._outputs_for(traced).values())

        with products_in(checking.precision):
            own = {k: v.to(device) for k, v in self._own_outputs(checking.inputs).items()}
        judge = Judge(reference, own, checking, checking.precision, self._double_as)
        checking.cache.keep_if_room(Judge, judge, judge.size_bytes)
        judge.keeps_stages = Judge in checking.cache
        return judge

    def _add_warnings(
        self, judge: Judge, errors: dict[str, OutputError], checking: Checking
    ) -> None:
        input_set = checking.input_set
        # The hard sets come last, and each has its weights moved.
        if input_set is not None and input_set.hard:
            self.warnings.pop(_CONSTANT, None)
        elif input_set is not None and input_set.number and self._has_constant(checking.inputs):
            self.warnings[_CONSTANT] = None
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

    def _has_constant(self, inputs: Tensors) -> bool:
        # A mutable one is an output's buffer, or state such as a running mean.
        tensors = (inputs[name] for name, each in self._given.items() if not each.mutable)
        floats = (as_real(each) for each in tensors if each.is_floating_point() and each.numel())
        return any(tuple(map(float, each.aminmax())) in ((0, 0), (1, 1)) for each in floats)
