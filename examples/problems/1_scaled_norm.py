"""A problem in KernelBench's form. examples/solutions has a solution of the same name."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features: int, scale: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(features)
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x) * self.scale


batch_size = 64
features = 256


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(batch_size, features)]


def get_init_inputs() -> list[object]:
    return [features, 2.0]
