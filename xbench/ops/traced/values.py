"""The tensors that a traced reference sees, and what is known of how each was made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


@dataclass
class History:
    """Of one storage, so all its views share it."""

    name: int | None
    """Equal for equal contents in every replay. None once a rounding has reached them."""
    computed: bool = False
    """False if each value was only copied from an input."""
    jumps: bool = False
    """A tie, or a rounding before a comparison or a floor, can change it by a whole step."""
    unit: float = 0.0
    """A dtype whose rounding is no coarser than this holds the values exactly."""
    from_narrow: bool = False
    """It comes from an input of 16 bits or fewer, so a matrix unit may get it in 16 bits."""
    from_fp8: bool = False
    is_weight: bool = False
    """A model's, which a solution may scale, and so round again, before a product."""
    is_shared: bool = False
    """A cast's result and its operand have the same memory, so neither may be written."""
    terms: float = 1
    """For the result of a sum or a product, the length of that sum."""
    choice: "Choice | None" = None
    rounding: Callable[[], None] | None = None
    """The last step's, which waits until another step reads the values. So an output is without
    it, and its bound can have the exact size of that rounding in place of an estimate."""

    @classmethod
    def of(cls, name: int | None, operands: Sequence["History"]) -> "History":
        return cls(
            name,
            computed=any(each.computed for each in operands),
            jumps=any(each.jumps for each in operands),
            unit=min((each.unit for each in operands if each.unit), default=0.0),
            from_narrow=any(each.from_narrow for each in operands),
            from_fp8=any(each.from_fp8 for each in operands),
        )

    def settle(self) -> None:
        if self.rounding is not None:
            self.rounding()
            self.rounding = None


class Traced(Tensor):
    """It has the dtype that the reference gave it, and keeps its values in a wider one."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    wide: Tensor
    history: History
    rows: Tensor | None = None
    """For the indices of a Choice: which row of its scores each one is an index into."""

    def __new__(cls, wide: Tensor, dtype: torch.dtype, history: History) -> "Traced":
        self: Traced = Tensor._make_wrapper_subclass(
            cls, wide.shape, wide.stride(), wide.storage_offset(), dtype=dtype, device=wide.device
        )
        self.wide, self.history = wide, history
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(…, size={tuple(self.shape)}, dtype={self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError("it uses a tensor that it kept from an earlier call")

    def take_shape(self) -> None:
        """After `wide` has been reshaped."""
        with torch._C._DisableTorchDispatch():
            self.data = Traced(self.wide, self.dtype, self.history)


class Choice:
    """The scores that an argmax, a top-k or a sort chose among. Equal ones are equally right."""

    def __init__(self, scores: Traced, dim: int | None, ordered: bool) -> None:
        self._scores, self._version, self._dim = scores, scores.wide._version, dim
        self.ordered = ordered

    def scores(self) -> Traced | None:
        """As [rows, candidates]. None if the reference has changed them since."""
        wide, dim = self._scores.wide, self._dim
        if wide._version != self._version:
            return None
        table = wide.reshape(1, -1) if dim is None else wide.movedim(dim, -1).flatten(0, -1)
        table = table if dim is None else table.view(-1, wide.size(dim))
        return Traced(table, self._scores.dtype, self._scores.history)

    def rows_of(self, indices: Tensor) -> Tensor:
        rows = torch.zeros_like(indices)
        if self._dim is None:
            return rows
        shape = list(self._scores.shape)
        shape[self._dim] = 1
        numbers = torch.arange(self._scores.numel() // self._scores.size(self._dim))
        numbers = numbers.to(indices.device).view(shape)
        return rows.copy_(numbers if indices.dim() == len(shape) else numbers.squeeze(self._dim))
