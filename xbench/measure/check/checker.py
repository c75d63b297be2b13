"""Checking one backend's many launches on one set of inputs."""

from collections import deque

from xbench.errors import Wrong
from xbench.measure.check.reference import Reference
from xbench.ops.bits import poisoned, same_bits
from xbench.ops.interface import Tensors
from xbench.schema.result import OutputError

_REMEMBERED_CALLS = 2


class Checker:
    """Outputs that repeat accepted ones bit for bit need no float64 reference."""

    def __init__(self, reference: Reference, earlier: "Checker | None" = None) -> None:
        """`earlier` checked the same backend on other inputs."""
        self.reference = reference
        self.earlier = earlier
        self.errors: dict[str, OutputError] = {}
        self.varies = False
        """Whether correct launches have differed."""
        self.is_slow = False
        """Whether they have differed in more than their sums, so that each costs a full check."""
        operands = reference.op_case.outputs
        self._random = [name for name, operand in operands.items() if operand.random]
        self._accepted: Tensors | None = None
        self._earlier_random: deque[Tensors] = deque(maxlen=_REMEMBERED_CALLS)

    def accept(self, outputs: Tensors) -> None:
        """Raise Wrong unless the outputs of one more launch are right."""
        if self._random or not self.repeats(outputs):
            self._check(outputs)
        if self._random:
            self.reference.check_random(outputs, self._earlier_random)
            self._earlier_random.append({name: outputs[name].clone() for name in self._random})

    def accept_quickly(self, outputs: Tensors) -> None:
        """As `accept`, but skips the random outputs if the others repeat bit for bit."""
        if not self.repeats(outputs):
            self._check(outputs)

    def accept_in_layout(self, outputs: Tensors) -> None:
        """Another layout may give other bits, which does not count as varying."""
        if self._random or not self.repeats(outputs):
            self.reference.check(outputs)
        if self._random:
            self.reference.check_random(outputs, [])

    def accepts(self, outputs: Tensors) -> bool:
        try:
            self._check(outputs) if self._random else self.accept_quickly(outputs)
        except Wrong:
            return False
        return True

    def repeats(self, outputs: Tensors) -> bool:
        if self._accepted is None:
            return False
        return all(same_bits(outputs[name], kept) for name, kept in self._accepted.items())

    def _check(self, outputs: Tensors) -> None:
        sums, accepted = self.reference.op_case.sums, self._accepted
        only_sums = bool(sums and accepted) and all(
            name in sums or same_bits(outputs[name], kept)
            for name, kept in (accepted or {}).items()
        )
        try:
            errors = self.reference.check({k: outputs[k] for k in sums} if only_sums else outputs)
        except Wrong as error:
            raise Wrong(f"{self._reason_prefix(outputs)}{error}") from None
        if self._accepted is None:
            self.errors = errors
            self._accepted = {k: v.clone() for k, v in outputs.items() if k not in self._random}
        elif not self.repeats(outputs):
            self.varies, self.is_slow = True, self.is_slow or not only_sums

    def _reason_prefix(self, outputs: Tensors) -> str:
        earlier = self.earlier
        if self._accepted is None and earlier is None:
            return ""
        if all(poisoned(tensor).all() for tensor in outputs.values()):
            return "it relies on a remembered (cached) result, and wrote nothing on a later call: "
        if self._accepted is not None:
            return "it is right on some calls only: "
        if earlier is not None and earlier.repeats(outputs):
            return "it returned a remembered (cached) result after its inputs had changed: "
        return "on a second set of inputs, "
