import torch


def inverse_rms(values: torch.Tensor, epsilon: float) -> torch.Tensor:
    return torch.rsqrt(values.float().square().mean(-1, keepdim=True) + epsilon)
