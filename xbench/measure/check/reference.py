"""Checking a backend's outputs: the op's own comparison, and what holds for every op."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace

import torch

from xbench.dtypes import FACTS
from xbench.errors import OpError, Wrong
from xbench.ops.bits import poisoned
from xbench.ops.interface import Checking, ReferenceCache, Tensors
from xbench.schema.result import OutputError


@dataclass(frozen=True)
class Reference(Checking):
    blame_op: Callable[[], AbstractContextManager[object]] = nullcontext
    """Wraps the op's own code, so that its time and errors are not blamed on a backend."""
    observe: Callable[[Tensors, Tensors], None] = lambda outputs, inputs: None
    """Sees each launch's outputs before they are checked."""

    def check_random(self, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        with self.blame_op():
            self.op_case.check_random(outputs, earlier)

    def accepts(self, inputs: Tensors) -> bool:
        """Whether the op's reference runs on other inputs."""
        with suppress(OpError), self.blame_op():
            self.op_case.adopted(inputs)
            return True
        return False

    def check_with(self, inputs: Tensors, outputs: Tensors) -> None:
        """As `check`, for outputs that were computed from other inputs, if the op accepts those."""
        with suppress(OpError):
            replace(self, inputs=inputs, cache=ReferenceCache()).check(outputs)

    def check(self, outputs: Tensors) -> dict[str, OutputError]:
        """Each output's error, or Wrong. Expects dense tensors of the right shape and dtype."""
        self.observe(outputs, self.inputs)
        for name, tensor in outputs.items():
            if tensor.dtype == torch.bool and tensor.numel() and tensor.view(torch.uint8).max() > 1:
                raise Wrong(f"{name} holds bytes other than 0 and 1: part of it was left unwritten")
        with self.blame_op():
            errors = self.op_case.check(outputs, self)
        for name in outputs:
            operand = self.op_case.outputs[name]
            if operand.bytes and not operand.random and name not in errors:
                raise OpError(self.op_case.case, f"its reference does not give the output {name}")
            # Where the right value is NaN, the poison has passed for it.
            if FACTS[operand.dtype].is_continuous and (unwritten := poisoned(outputs[name])).any():
                count, total = int(unwritten.count_nonzero()), unwritten.numel()
                raise Wrong(f"{count} of {total} elements of {name} were never written")
        return errors
