"""Whether a correct kernel's bits change from call to call, or with the rest of the batch."""

from dataclasses import dataclass

from xbench.measure.check.checker import Checker
from xbench.measure.session import Session
from xbench.ops.bits import same_bits
from xbench.ops.interface import OpCase, Tensors


@dataclass
class Facts:
    """None is for what could not be told."""

    repeatable: bool | None = None
    batch_invariant: bool | None = None
    alone: tuple[OpCase, list[tuple[Tensors, Tensors]]] | None = None
    """A smaller case, with inputs for it and the outputs that they got as part of the whole."""


def first_facts(session: Session, checker: Checker) -> Facts:
    op_case, inputs = checker.reference.op_case, checker.reference.inputs
    if not (fixed := [name for name, out in op_case.outputs.items() if not out.random]):
        return Facts()
    outputs = {k: v.clone() for k, v in session.run(inputs).items() if k in fixed}
    if checker.varies or not _same(session.run(inputs), outputs):
        return Facts(repeatable=False)
    if (smaller := op_case.smallest_batch()) is None:
        return Facts(repeatable=True)
    pairs = zip(op_case.batch_samples(inputs), op_case.batch_samples(outputs), strict=True)
    return Facts(repeatable=True, alone=(smaller, list(pairs)))


def same_alone(session: Session, samples: list[tuple[Tensors, Tensors]]) -> bool:
    """`session` is for the smaller case."""
    return all(_same(session.run(inputs), outputs) for inputs, outputs in samples)


def _same(outputs: Tensors, earlier: Tensors) -> bool:
    return all(same_bits(outputs[name], tensor) for name, tensor in earlier.items())
