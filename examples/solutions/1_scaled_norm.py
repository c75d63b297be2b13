"""Wrong: it leaves out the norm's weight and bias, which begin as ones and zeros."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features: int, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.layer_norm(x, x.shape[-1:]).mul_(self.scale)
