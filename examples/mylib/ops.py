import torch
from torch import Tensor

from mylib.norm import normalise


@torch.library.custom_op("mylib::rmsnorm", mutates_args=())
def rmsnorm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return normalise(weight, x, eps)
