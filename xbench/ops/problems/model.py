"""A KernelBench problem's model at one set of sizes, as a function of its inputs and weights."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from xbench.ops.traced.arguments import OnDevice

# KernelBench's own. A solution whose weights have other names gets them only by this seed.
_SEED = 42


class Weight(NamedTuple):
    path: str
    """As `named_parameters` gives it."""
    tensor: Tensor
    is_buffer: bool


def weights_of(module: nn.Module) -> list[Weight]:
    return [
        *(Weight(path, tensor, False) for path, tensor in module.named_parameters()),
        *(Weight(path, tensor, True) for path, tensor in module.named_buffers()),
    ]


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_SEED)
        yield


@contextmanager
def building_on(device: str) -> Iterator[None]:
    with _seeded(), torch.device(device), OnDevice(device):
        yield


class Model:
    def __init__(self, module: ModuleType, argument_names: Sequence[str]) -> None:
        self._module, self._argument_names = module, argument_names
        self.own_class: type[nn.Module] = module.Model
        self._instance = self.construct(self.own_class)
        self.weights: dict[str, Weight] = {}
        """By input name, with their initial values."""
        for weight in weights_of(self._instance):
            name = re.sub(r"\W|^(?=\d)", "_", weight.path)
            while name in self.weights or name in argument_names:
                name += "_"
            self.weights[name] = weight
        self.attributes = {
            (path, name): value
            for path, owner in self._instance.named_modules()
            for name, value in vars(owner).items()
            if isinstance(value, Tensor)
        }
        """Tensors that are neither parameters nor buffers. A call may replace one, as an RNN's."""

    def construct(self, kind: type[nn.Module]) -> nn.Module:
        """As KernelBench does: under its seed, and left in training mode."""
        with _seeded():
            arguments: Sequence[object] = getattr(self._module, "get_init_inputs", list)()
        with _seeded():
            return kind(*arguments or ())

    def arguments(self) -> dict[str, Any]:
        made = self._module.get_inputs()
        values = made if isinstance(made, list | tuple) else [made]
        names = [*self._argument_names, *(f"input{at}" for at in range(len(values)))]
        # A call may change a buffer, as batch norm's running mean.
        return dict(zip(names, values, strict=False)) | {
            name: weight.tensor.clone() if weight.is_buffer else weight.tensor
            for name, weight in self.weights.items()
        }

    def call(self, **arguments: Any) -> object:
        weights = {weight.path: arguments.pop(name) for name, weight in self.weights.items()}
        try:
            return torch.func.functional_call(self._instance, weights, tuple(arguments.values()))
        finally:
            for (path, name), value in self.attributes.items():
                vars(self._instance.get_submodule(path))[name] = value
