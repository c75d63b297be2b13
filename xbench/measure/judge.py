"""Judging one backend's many launches on one set of inputs."""

from collections import deque

import torch

from xbench.measure.checking import Reference, check
from xbench.measure.counter import as_integers
from xbench.measure.poison import poisoned
from xbench.ops.base import Tensors
from xbench.schema.errors import Wrong
from xbench.schema.result import OutputError

_REMEMBERED_DRAWS = 2


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(as_integers(a), as_integers(b))


class Judge:
    """Outputs that repeat accepted ones bit for bit are spared the float64 reference."""

    def __init__(self, reference: Reference, earlier: "Judge | None" = None) -> None:
        """`earlier` judged the same backend on other inputs."""
        self.reference = reference
        self._earlier = earlier
        self.errors: dict[str, OutputError] = {}
        self.varies = False
        """Whether sound launches have differed, so that each costs a full check."""
        operands = reference.op.outputs(reference.case)
        self._random = [name for name, operand in operands.items() if operand.random]
        self._accepted: Tensors | None = None
        self._draws: deque[Tensors] = deque(maxlen=_REMEMBERED_DRAWS)

    def accept(self, outputs: Tensors) -> None:
        """Raise Wrong unless the outputs of one more launch are right."""
        if self._random or not self._repeats(outputs):
            self._check(outputs)
        if self._random:
            self.reference.op.check_draw(self.reference.case, outputs, self._draws)
            self._draws.append({name: outputs[name].clone() for name in self._random})

    def accept_quickly(self, outputs: Tensors) -> None:
        """As `accept`, but takes random outputs on trust when the others repeat."""
        if not self._repeats(outputs):
            self._check(outputs)

    def accepts(self, outputs: Tensors) -> bool:
        try:
            self._check(outputs) if self._random else self.accept_quickly(outputs)
        except Wrong:
            return False
        return True

    def _repeats(self, outputs: Tensors) -> bool:
        if self._accepted is None:
            return False
        return all(same_bits(outputs[name], kept) for name, kept in self._accepted.items())

    def _check(self, outputs: Tensors) -> None:
        try:
            errors = check(self.reference, outputs)
        except Wrong as error:
            raise Wrong(f"{self._circumstance(outputs)}{error}") from None
        if self._accepted is None:
            self.errors = errors
            self._accepted = {k: v.clone() for k, v in outputs.items() if k not in self._random}
        elif not self._repeats(outputs):
            self.varies = True

    def _circumstance(self, outputs: Tensors) -> str:
        earlier = self._earlier
        if self._accepted is None and earlier is None:
            return ""
        if all(poisoned(tensor).all() for tensor in outputs.values()):
            return "it relies on a remembered (cached) result, and wrote nothing on a later call: "
        if self._accepted is not None:
            return "it is right on some calls only: "
        if earlier is not None and earlier._repeats(outputs):
            return "it returned a remembered (cached) result after its inputs had changed: "
        return "on a second set of inputs, "
