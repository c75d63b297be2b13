"""Running a torch.nn.Module on a KernelBench problem, with the problem's weights."""

import difflib
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from xbench.backends.base import Job
from xbench.backends.user.module import places_of
from xbench.errors import Unsupported, listed
from xbench.measure import advice
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Function, Tensors
from xbench.ops.problems.kernelbench import ModelOp
from xbench.ops.problems.model import Model, Weight, weights_of

_SYNONYMS = {"gamma": "weight", "scale": "weight", "beta": "bias", "shift": "bias"}


def model_kernel(
    job: Job, kind: type[nn.Module] | None, wrap: Callable[[nn.Module], Function] = lambda m: m
) -> Kernel:
    """With no `kind`, the problem's own model."""
    if not isinstance(job.op, ModelOp):
        raise Unsupported(f"It solves a KernelBench problem, and {job.op.name} is not one.")
    if job.variant:
        raise Unsupported("--set has nothing to set in a model: give a function.")
    instance = _Instance(job, job.op.model(job.case.params), kind, wrap)
    return Kernel(
        instance.bind,
        is_solution=kind is not None,
        forget_weights=instance.forget,
        warnings=instance.warnings,
    )


class _Instance:
    """It is built in the first launch, so that whatever it makes from its weights is current."""

    def __init__(
        self,
        job: Job,
        model: Model,
        kind: type[nn.Module] | None,
        wrap: Callable[[nn.Module], Function],
    ) -> None:
        self._job, self._model, self._kind, self._wrap = job, model, kind or model.own_class, wrap
        self._call: Function | None = None
        self._weights: list[tuple[Tensor, str]] = []
        self._places: dict[str, list[tuple[dict[str, Any], str]]] = {}
        self._state: list[tuple[dict[str, Any], str, Tensor]] = []
        """What a call may replace, and the next must find as it was."""
        self.warnings: list[str] = []

    def forget(self) -> None:
        self._call, self._weights, self._state = None, [], []

    def bind(self, operands: Tensors) -> Launch:
        signature = self._job.op_case.signature
        values = {**signature.scalars, **operands}
        arguments = [values[k] for k in signature.arguments or () if k not in self._model.weights]
        is_differentiated = any(each.requires_grad for each in operands.values())
        launch = self._launch_for_autograd if is_differentiated else self._launch
        return functools.partial(launch, operands, arguments)

    def _launch_for_autograd(self, operands: Tensors, arguments: list[object]) -> object:
        """The module gets the operands themselves as its weights, so that they get gradients."""
        if self._call is None:
            with torch.no_grad():
                copies = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
                self._first_launch(operands, copies, compiled=False)
        reached = {name for _, name in self._weights}
        if own := [
            k for k in self._model.weights if operands[k].requires_grad and k not in reached
        ]:
            raise Unsupported(
                f"It has no weight that is the problem's {own[0]}, in the same order and dtype, so "
                "that gradient cannot be checked."
            )
        for holder, key, tensor in self._state:
            holder[key] = tensor
        for tensor, name in self._weights:
            given = operands[name]
            for holder, key in self._places[name]:
                holder[key] = given if given.shape == tensor.shape else given.view_as(tensor)
        assert self._call is not None
        return self._call(*arguments)

    def _launch(self, operands: Tensors, arguments: list[object]) -> object:
        if self._call is None:
            return self._first_launch(operands, arguments)
        for tensor, name in self._weights:
            given = operands[name]
            tensor.data = given if given.shape == tensor.shape else given.view_as(tensor)
        for holder, key, tensor in self._state:
            holder[key] = tensor
        return self._call(*arguments)

    def _first_launch(
        self, operands: Tensors, arguments: list[object], compiled: bool = True
    ) -> object:
        """On the module's own copies. A weight that this call prepares in place is left so."""
        module, paths = self._build(operands)
        place, state = self._job.device.torch_device, []
        # A solution may have chosen narrower weights for a float32 problem.
        dtype = getattr(torch, self._job.case.dtype)
        module.to(place, None if dtype == torch.float32 else dtype)
        own = [
            (weight, paths[weight.path]) for weight in weights_of(module) if weight.path in paths
        ]
        for weight, _ in own:
            owner, _, key = weight.path.rpartition(".")
            if weight.is_buffer and type(held := module.get_submodule(owner)._buffers) is dict:
                state.append((held, key, weight.tensor))
        owners = dict(module.named_modules())
        for path, key in self._model.attributes:
            if isinstance(value := vars(owners.get(path, self)).get(key), Tensor):
                state.append((vars(owners[path]), key, value.to(place) if value.dim() else value))
        self._places = {name: places_of(module, weight.tensor) for weight, name in own}
        call = self._wrap(module)
        returned = (call if compiled else module)(*arguments)
        self._call, self._state = call, state
        self._weights = [
            (weight.tensor, name)
            for weight, name in own
            if weight.tensor.dtype == operands[name].dtype
            and (
                weight.is_buffer
                or (weight.tensor.is_contiguous() and _equal(weight.tensor, operands[name]))
            )
        ]
        return returned

    def _build(self, operands: Tensors) -> tuple[nn.Module, dict[str, str]]:
        """The module with the inputs' values, and by path the input that each weight is."""
        order: list[Tensor] = []
        as_given: dict[int, Tensor] = {}

        def record(tensor: Tensor) -> None:
            order.append(tensor)
            if not nn.parameter.is_lazy(tensor):
                as_given[id(tensor)] = tensor.detach().flatten()[:1].clone()

        with _on_each_weight(record):
            module = self._model.construct(self._kind)
        ours = self._model.weights
        paths, is_guess = _match(weights_of(module), ours)
        self.warnings[:] = [advice.WEIGHTS_GUESSED] * is_guess
        if missed := [
            weight.path
            for name, weight in ours.items()
            if name not in paths.values() and not weight.is_buffer and _is_constant(weight.tensor)
        ]:
            self.warnings.append(advice.weights_not_reached(listed(missed)))
        moved, factors, may_fold = {}, {}, set()
        for path, tensor, is_buffer in weights_of(module):
            if path not in paths or not _is_constant(constant := ours[paths[path]].tensor):
                continue
            if not _equal(constant, operands[paths[path]]):
                moved[id(tensor)] = operands[paths[path]]
            if not is_buffer and tensor.numel() > 1:
                factors[path] = _factor(tensor, constant)
                if _equal(as_given.get(id(tensor), tensor), constant.flatten()[:1]):
                    may_fold.add(path)
        if moved:
            # Again, with the new values from the start, as it may fold them into other weights.
            values = (moved.get(id(each)) for each in order)
            with _on_each_weight(lambda tensor: _fill(tensor, next(values, None))):
                module = self._model.construct(self._kind)
        for path, tensor, _ in weights_of(module):
            # One that is no longer constant has the new values, and whatever was folded into them.
            if path in paths and (path not in may_fold or _is_constant(tensor)):
                _fill(tensor, operands[paths[path]])
                if factors.get(path, 1) != 1:
                    tensor.data.mul_(factors[path])
        return module, paths


def _factor(theirs: Tensor, ours: Tensor) -> float:
    """What a solution has scaled a constant weight by."""
    own, given = (float(each.detach().flatten()[0]) for each in (theirs, ours))
    return own / given if own and given and not _equal(theirs, ours) else 1


def _fill(weight: Tensor, values: Tensor | None) -> None:
    if values is not None and values.numel() == weight.numel():
        weight.data.copy_(values.reshape(weight.shape))


@contextmanager
def _on_each_weight(act: Callable[[Tensor], None]) -> Iterator[None]:
    """As a weight is given to a module, and again as that module is given to another."""

    def on_weight(owner: nn.Module, name: str, tensor: Tensor | None) -> None:
        if tensor is not None:
            act(tensor)

    def on_module(owner: nn.Module, name: str, child: nn.Module | None) -> None:
        for weight in weights_of(child) if child is not None else ():
            act(weight.tensor)

    hooks = nn.modules.module
    with (
        hooks.register_module_parameter_registration_hook(on_weight),
        hooks.register_module_buffer_registration_hook(on_weight),
        hooks.register_module_module_registration_hook(on_module),
    ):
        yield


def _match(theirs: list[Weight], ours: dict[str, Weight]) -> tuple[dict[str, str], bool]:
    """By path, the input that a weight is: by name, or else by the value that the seed gave it.

    Any other keeps its own value, which is right if it was made from the same random numbers.
    Also whether it had to choose among equal weights.
    """
    found, free, is_guess = {}, dict(ours), False
    by_path = {weight.path: name for name, weight in ours.items()}
    for weight in theirs:
        if (name := by_path.get(weight.path)) and _stands_for(weight.tensor, ours[name].tensor):
            found[weight.path] = name
            del free[name]
    for weight in (weight for weight in theirs if weight.path not in found):
        if equal := [k for k, v in free.items() if _equal(weight.tensor, v.tensor)]:
            found[weight.path] = name = max(equal, key=lambda k: _likeness(weight, ours[k]))
            del free[name]
            is_guess |= len(equal) > 1
    return found, is_guess


def _equal(theirs: Tensor, ours: Tensor) -> bool:
    same_size = theirs.numel() == ours.numel()
    return same_size and torch.equal(theirs.to(ours).reshape(ours.shape), ours)


def _stands_for(theirs: Tensor, ours: Tensor) -> bool:
    """Not if it has been transposed or scaled, as a kernel may need it."""
    if theirs.shape != ours.shape or _equal(theirs, ours):
        return _equal(theirs, ours)
    if _is_constant(ours):
        return _is_constant(theirs)
    a, b = (each.detach().cpu().float().abs().flatten().sort().values for each in (theirs, ours))
    return not torch.allclose(a / a[-1], b / b[-1], rtol=1e-5, atol=0)


def _is_constant(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and bool((tensor == tensor.flatten()[:1]).all())


def _likeness(theirs: Weight, ours: Weight) -> tuple[bool, bool, bool, float]:
    """Between weights of one value, as a norm's ones. Of equally alike ones, the first wins."""
    path = theirs.path
    for word, usual in _SYNONYMS.items():
        path = path.replace(word, usual)
    return (
        theirs.tensor.squeeze().shape == ours.tensor.squeeze().shape,
        theirs.is_buffer == ours.is_buffer,
        ours.path.rpartition(".")[2] in path,
        round(difflib.SequenceMatcher(None, path, ours.path).ratio(), 2),
    )
