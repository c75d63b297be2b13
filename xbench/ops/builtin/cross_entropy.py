"""Each token's loss, in float32: −log softmax(logits)[target], or 0 where the target is −100."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xbench.ops.interface import Tensors
from xbench.ops.traced.op import TracedOp

if TYPE_CHECKING:
    from torch import Tensor


IGNORED = -100


def make_inputs(tokens: int = 256, vocab: int = 32_000, dtype: str = "float16") -> Tensors:
    import torch

    targets = torch.randint(vocab, (tokens,))
    targets[7::8] = IGNORED
    return {
        "logits": torch.randn(tokens, vocab).mul_(3).to(getattr(torch, dtype)),
        "targets": targets,
    }


def reference(logits: Tensor, targets: Tensor) -> Tensor:
    from torch.nn.functional import cross_entropy

    return cross_entropy(logits.float(), targets, ignore_index=IGNORED, reduction="none")


OP = TracedOp(
    "cross_entropy", reference, make_inputs, first_shape=lambda tokens, vocab: (tokens, vocab)
)
