"""A norm's backward pass on one case: its inputs, and its check in blocks of rows."""

import dataclasses
import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from xbench.ops.backward.gradients import make_gradient
from xbench.ops.backward.norm import NormBackward
from xbench.ops.backward.norm_bound import Normalised, expect_sums, statistics
from xbench.ops.bound import Expected, float64_device
from xbench.ops.diagnosis import factor_text
from xbench.ops.interface import Checking, InputSet, Signature, Tensors, Unsuitable
from xbench.ops.rowwise.blocks import blocks
from xbench.ops.rowwise.comparison import OutputPart, compare
from xbench.ops.rowwise.inputs import row_descriptions
from xbench.ops.rowwise.op_case import RowwiseCase
from xbench.schema.case import Case
from xbench.schema.result import OutputError

_SUMS = "column sums"
_SUMMED_FROM = ("x", "residual", "grad_y")


class NormBackwardCase(RowwiseCase):
    op: NormBackward

    def __init__(self, op: NormBackward, case: Case, signature: Signature) -> None:
        super().__init__(op, case, signature)
        assert signature.derivative is not None
        self._gradients = signature.derivative.incoming
        self.forward = op.forward.for_case(op.forward_case(case), signature.derivative.forward)
        self.sums = tuple(name for name, operand in self.outputs.items() if operand.shared)

    def make_inputs(self, input_set: InputSet, device: torch.device) -> Tensors:
        assert self.forward is not None
        inputs = dataclasses.replace(input_set, op_case=self.forward).tensors(device)
        if input_set.hard and input_set.number < self._hard_kinds:
            # One NaN makes all of grad_weight NaN, so those rows have input sets of their own.
            inputs = {name: each.nan_to_num(1.0, 1.0, 1.0) for name, each in inputs.items()}
        elif input_set.hard and inputs["x"].isfinite().all():
            raise Unsuitable
        inputs |= {k: make_gradient(input_set, k, device, edges=True) for k in self._gradients}
        return self.adopted(inputs)

    def adopted(self, inputs: Tensors) -> Tensors:
        """With what a forward saves, which takes its statistics from the sum that it wrote."""
        h, saved = inputs["x"], {}
        if "residual" in inputs:
            h = saved["residual_out"] = h + inputs["residual"]
        device, centred = float64_device(h.device), self.op.forward.centred
        mean, rstd = (h.new_empty(h.shape[:-1], dtype=torch.float32) for _ in range(2))
        for block in blocks(self._fold, device):
            found = statistics(block.rows(h, device), self.case, centred)
            for whole, part in zip((mean, rstd), found, strict=True):
                block.view(whole).copy_(part[:, None].float())
        made = {**inputs, **saved, "mean": mean, "rstd": rstd}
        return {name: made[name] for name in self.inputs}

    @functools.cached_property
    def _hard_kinds(self) -> int:
        assert self.forward is not None
        return len(row_descriptions(InputSet(self.forward, 0, hard=True), self._fold))

    def hard_input_sets(self, seed: int) -> list[InputSet]:
        finite = super().hard_input_sets(seed)
        later = (dataclasses.replace(e, number=e.number + self._hard_kinds) for e in finite)
        return [*finite, *later]

    def check(self, outputs: Tensors, checking: Checking) -> dict[str, OutputError]:
        by_row = {name: each for name, each in outputs.items() if name not in self.sums}
        errors = super().check(by_row, checking) if by_row else {}
        return errors | compare(self._sum_parts(outputs, checking), outputs, checking)

    def _sum_parts(self, outputs: Tensors, checking: Checking) -> Iterator[OutputPart]:
        # Always kept: they are small, and a sum by atomics is checked after every sample.
        if _SUMS not in checking.cache:
            checking.cache[_SUMS] = self._column_sums(checking.inputs)
        sums, (rows, width, _), dtype = checking.cache[_SUMS], self._fold, self.case.dtype
        found = (
            expect_sums(sums, rows, dtype, checking.habits)
            if rows
            else dict.fromkeys(self.sums, Expected(torch.zeros(1, width, dtype=torch.float64)))
        )
        is_cpu_layernorm = "grad_bias" in outputs and checking.inputs["x"].is_cpu
        like_pytorch = is_cpu_layernorm and dtype != "float32"
        for name, expected in found.items():
            got = outputs[name].to(expected.value.device).double()[None]
            got = got.masked_fill(got.isinf() & expected.may_be_nan, torch.nan)
            hints = functools.partial(_likely_causes, like_pytorch, got, expected.value)
            yield OutputPart(name, got, expected, lambda column: [column], hints)

    def _column_sums(self, inputs: Tensors) -> Tensors:
        device, sums = float64_device(inputs["x"].device), dict[str, Tensor]()
        for block in blocks(self._fold, device):
            rows = {k: block.rows(v, device) for k, v in inputs.items() if k in _SUMMED_FROM}
            terms = Normalised(rows, self.case, self.op.forward.centred).column_terms()
            sums = {name: each + sums.get(name, 0) for name, each in terms.items()}
        return sums

    def batch_samples(self, tensors: Tensors) -> Iterator[Tensors]:
        """A sum over the rows depends on them all."""
        return super().batch_samples({k: v for k, v in tensors.items() if k not in self.sums})


def _likely_causes(
    like_pytorch: bool, got: Tensor, value: Tensor, bound: Tensor, share: Tensor
) -> list[str]:
    wrong = (share[0] > 1).nonzero().flatten()
    first, last, width = int(wrong[0]), int(wrong[-1]), share.shape[1]
    if not got[0, wrong].isfinite().all():
        return ["something overflowed, or was added to a buffer that had not been zeroed"]
    if not value[0, wrong].isfinite().all():
        return ["it hides a NaN or an infinity, which must reach the output"]
    if (got[0, wrong] == 0).all():
        return ["every wrong element is zero"]
    if 0 < last - first < min(width // 4, 2 * len(wrong)):
        return [f"only columns {first} to {last} of {width} are wrong"]
    factor = float((got * value).nansum() / value.square().nansum())
    left = (got - factor * value).abs()
    explains = left.norm() < (got - value).norm() / 2
    if width > 1 and explains and (left <= bound * max(abs(factor), 1)).all():
        cause = ", as when the sum is not zeroed between calls" * (factor > 1.9)
        return [f"all of it is {factor_text(factor, 4)} times what it should be{cause}"]
    cause = "a row is missing from the sum or is in it twice, or the sum is kept in 16 bits"
    return [cause + ", as PyTorch's own layer_norm keeps it on a CPU" * like_pytorch]
