"""The op interface, for an op that works on rows."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast

import torch
from torch import Tensor

from xbench.dtypes import FACTS
from xbench.errors import UsageError, Wrong
from xbench.ops.bound import Expected, default_bound, float64_device, integer_bound
from xbench.ops.diagnosis import Mismatch, likely_causes
from xbench.ops.interface import Checking, InputSet, OpCase, Signature, Tensors
from xbench.ops.rowwise.blocks import Block, blocks
from xbench.ops.rowwise.comparison import OutputPart, compare
from xbench.ops.rowwise.inputs import make_tensor, row_descriptions
from xbench.ops.rowwise.op import Compute, Op, Rows, reduced_axis
from xbench.ops.rowwise.replayed_bound import with_replays
from xbench.schema.case import Case
from xbench.schema.result import OutputError

_ROWS_ALONE = 4


class RowwiseCase(OpCase):
    op: Op
    _has_default_bound = False

    def __init__(self, op: Op, case: Case, signature: Signature) -> None:
        super().__init__(op, case, signature)
        self._fold = op.fold(case)
        self.shrink_steps = 1 + len(case.shape)

    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        maker = float64_device(device)
        return {k: make_tensor(input_set, k, self._fold, maker).to(device) for k in self.inputs}

    def check(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        try:
            return compare(self._parts(outputs, checking, traced=False), outputs, checking)
        except Wrong:
            if not self._has_default_bound:
                raise
        # The replays take many times as long, and what the quick bound passes, they would too.
        return compare(self._parts(outputs, checking, traced=True), outputs, checking)

    def _parts(self, outputs: Tensors, checking: Checking, traced: bool) -> Iterator[OutputPart]:
        inputs, cache = checking.inputs, checking.cache
        device = float64_device(next(iter(inputs.values())).device)
        shared = {k: v.to(device).double() for k, v in inputs.items() if self.inputs[k].shared}
        dtypes = {name: operand.dtype for name, operand in self.outputs.items()}

        def keep(key: Hashable, found: Mapping[str, Expected]) -> None:
            cache.keep_if_room(key, found, sum(each.size_bytes for each in found.values()))

        def once(block: Block, compute: Compute) -> Mapping[str, Expected]:
            found: Mapping[str, Expected] | None = cache.get((block, "part"))
            if found is None:
                keep((block, "part"), found := compute())
            return found

        for block in blocks(self._fold, device):
            got = {name: block.rows(tensor, device) for name, tensor in outputs.items()}
            if (found := cache.get((block, traced))) is None:
                given = {k: block.rows(v, device) for k, v in inputs.items() if k not in shared}
                cached = functools.partial(once, block)
                rows = Rows(given | shared, got, checking.habits, cached, dtypes)
                found = self._expected(rows, got, checking if traced else None)
                if not rows.depends_on_backend:
                    keep((block, traced), found)
            for name, expected in found.items():
                index = functools.partial(block.index, shape=self.outputs[name].shape)
                hints = functools.partial(self._hints, checking, block, name, got, expected.value)
                yield OutputPart(name, got[name], expected, index, hints)

    def _expected(self, rows: Rows, got: Tensors, traced: Checking | None) -> dict[str, Expected]:
        found, defaults = {}, {}
        for name, value in self.op.reference(self.case, rows).items():
            if isinstance(value, Expected):
                found[name] = value
                continue
            is_float = FACTS[self.outputs[name].dtype].eps > 0
            bound = default_bound if is_float else integer_bound
            found[name] = bound(
                value.double().view_as(got[name]), self.case.dtype, self._fold.width
            )
            if is_float:
                self._has_default_bound, defaults[name] = True, found[name]
        if traced is None or not defaults:
            return found

        def reference(inputs: Tensors) -> list[Tensor]:
            outputs = self.op.reference(self.case, Rows(inputs, got, traced.habits))
            return [cast(Tensor, outputs[name]).view_as(got[name]) for name in defaults]

        return {**found, **with_replays(defaults, reference, rows.inputs, traced)}

    def _hints(
        self, checking: Checking, block: Block, name: str, got: Tensors, *tensors: Tensor
    ) -> list[str]:
        mismatch, input_set = Mismatch(got[name], *tensors), checking.input_set
        row, column = divmod(int(mismatch.share.argmax()), mismatch.share.shape[1])
        hints = likely_causes(mismatch, row, column)
        if input_set is not None:
            # The kind of row points at the step that the kernel skipped.
            number = int(block.row_numbers(mismatch.got.device).flatten()[row]) + input_set.number
            kinds = row_descriptions(input_set, self._fold)
            hints.append(f"that row is {kinds[number % len(kinds)]}")
        return hints

    def check_random(self, outputs: Tensors, earlier: Sequence[Tensors]) -> None:
        self.op.check_draw(self.case, outputs, earlier)

    def hard_input_sets(self, seed: int) -> list[InputSet]:
        kinds = len(row_descriptions(InputSet(self, seed, hard=True), self._fold))
        rows = self._fold.outer * self._fold.inner
        return [InputSet(self, seed, number, hard=True) for number in range(0, kinds, rows)]

    def smallest_batch(self) -> OpCase | None:
        if self._fold.outer * self._fold.inner < 2:
            return None
        alone = next(self._reshaped(InputSet(self, 0), self._one_row()), None)
        return None if alone is None else alone.op_case

    def batch_samples(self, tensors: Tensors) -> Iterator[Tensors]:
        alone, (outer, _, inner) = self.smallest_batch(), self._fold
        assert alone is not None
        operands = {**alone.inputs, **alone.outputs}
        for row in sorted(
            {(outer * inner - 1) * n // (_ROWS_ALONE - 1) for n in range(_ROWS_ALONE)}
        ):
            at, within = divmod(row, inner)
            yield {
                name: tensor
                if operands[name].shared
                else tensor.view(outer, -1, inner)[at, :, within].clone().view(operands[name].shape)
                for name, tensor in tensors.items()
            }

    def _one_row(self) -> tuple[int, ...]:
        reduced = reduced_axis(self.case)
        return tuple(size if axis == reduced else 1 for axis, size in enumerate(self.case.shape))

    def smaller(self, input_set: InputSet, step: int) -> Iterator[InputSet]:
        shape, reduced = self.case.shape, reduced_axis(self.case)
        if step == 0:
            # One row of each kind, alone.
            if self.case.elements and (row := self._one_row()) != shape:
                for number in range(len(row_descriptions(input_set, self._fold))):
                    yield from self._reshaped(dataclasses.replace(input_set, number=number), row)
            return
        # The reduced axis goes last: a narrower row more often shows a different fault.
        axis = sorted(range(len(shape)), key=lambda axis: axis == reduced)[step - 1]
        # Powers of two and the sizes just past them, where a kernel's blocks and limits end.
        sizes = {2**bit + past for bit in range(shape[axis].bit_length()) for past in (0, 1)}
        for size in sorted(sizes):
            if (2 if axis == reduced else 1) <= size < shape[axis]:
                yield from self._reshaped(input_set, (*shape[:axis], size, *shape[axis + 1 :]))

    def _reshaped(self, input_set: InputSet, shape: tuple[int, ...]) -> Iterator[InputSet]:
        """Nothing, if the op refuses the shape."""
        with suppress(UsageError):
            case = self.op.case(shape, self.case.dtype, self.case.params)
            yield dataclasses.replace(input_set, op_case=self.op.for_case(case))
