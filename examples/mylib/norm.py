import torch
from torch import Tensor, nn

from .steps import inverse_rms


def normalise(gamma: Tensor, hidden_states: Tensor, epsilon: float = 1e-5) -> Tensor:
    return (hidden_states * inverse_rms(hidden_states, epsilon) * gamma).to(hidden_states.dtype)


def add_and_normalise(hidden_states: Tensor, skip: Tensor, gamma: Tensor, epsilon: float) -> None:
    skip.add_(hidden_states)
    hidden_states.copy_(normalise(gamma, skip, epsilon))


class Norm(nn.Module):
    def __init__(self, dim: int, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.gamma, self.epsilon = nn.Parameter(torch.ones(dim)), epsilon

    def forward(self, hidden_states: Tensor) -> Tensor:
        return normalise(self.gamma, hidden_states, self.epsilon)
