"""Finding a norm among elementwise steps, by what they compute."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

CASTS = ("to", "float", "half", "bfloat16", "double", "type", "type_as", "contiguous", "clone")
_RESHAPES = ("unsqueeze", "expand", "expand_as")
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0, "square": 2.0}


@dataclass(frozen=True)
class Rows:
    """`source`, perhaps cast, and perhaps less each row's mean."""

    source: Tensor
    centred: bool = False

    def same(self, other: object) -> bool:
        return (
            isinstance(other, Rows)
            and (self.source is other.source)
            and self.centred == other.centred
        )


@dataclass(frozen=True)
class _Mean:
    rows: Rows


@dataclass(frozen=True)
class _Squares:
    rows: Rows


@dataclass(frozen=True)
class _Statistic:
    """(scale · Σ rows² + eps) ** power, for each row."""

    rows: Rows
    scale: float
    eps: float = 0.0
    power: float = 1.0

    def times(self, factor: float) -> "_Statistic":
        inside = factor ** (1 / self.power)
        return replace(self, scale=self.scale * inside, eps=self.eps * inside)


@dataclass(frozen=True)
class Norm:
    rows: Rows
    eps: float


def _is_last_axis(x: Tensor, dim: object) -> bool:
    dims = list(dim) if isinstance(dim, tuple | list) else [dim]
    return dims in ([-1], [x.dim() - 1])


class NormSteps:
    def __init__(self) -> None:
        self._known: Any = WeakTensorKeyDictionary()

    def _of(self, value: object) -> Any:
        """A number stands for itself."""
        return self._known.get(value) or Rows(value) if isinstance(value, Tensor) else value

    def step(self, name: str, args: Any, kwargs: Any, result: Tensor) -> Norm | None:
        """`name` is as `mul`, whether a function, a method or an operator was used."""
        found = self._result(name, args, kwargs)
        if isinstance(found, Rows) and result.element_size() < found.source.element_size():
            found = replace(found, source=result) if found.centred else None
        if isinstance(found, Rows) and found.source is result:
            # It would keep itself alive. After x -= mean it stands for its centred rows.
            found = replace(found, source=result.detach()) if found.centred else None
        if found is None or isinstance(found, Norm):
            self._known.pop(result, None)
        else:
            self._known[result] = found
        return found if isinstance(found, Norm) else None

    def _result(self, name: str, args: Any, kwargs: Any) -> object:
        first, second = self._of(args[0]), self._of(args[1]) if len(args) > 1 else None
        if name in CASTS or (name in _RESHAPES and not isinstance(first, Rows)):
            return first
        if name in ("mean", "sum", "var", "std", "norm", "linalg_norm", "linalg_vector_norm"):
            return _reduced(name, first, args, kwargs)
        if name in _POWERS:
            name, second = "pow", _POWERS[name]
        if name in ("mul", "add") and not isinstance(first, _Statistic):
            first, second = (second, first) if isinstance(second, _Statistic) else (first, second)
        match name, first, second:
            case "pow", Rows(), 2:
                return _Squares(first)
            case "mul", Rows(), Rows() if first.same(second):
                return _Squares(first)
            case "sub", Rows(), _Mean(rows) if first.same(rows):
                return replace(first, centred=True)
            case "pow", _Statistic(), int() | float() if second:
                return replace(first, power=first.power * second)
            case "mul" | "div", _Statistic(), int() | float() if second > 0:
                return first.times(second if name == "mul" else 1 / second)
            case "div", int() | float(), _Statistic() if first > 0:
                return replace(second, power=-second.power).times(first)
            case "add", _Statistic(power=1), int() | float():
                return replace(first, eps=first.eps + second)
            case "mul", _Statistic(power=-0.5), Rows():
                return _norm(second, first)
            case "div", Rows(), _Statistic(power=0.5):
                return _norm(first, second)
        return None


def _reduced(name: str, first: object, args: Any, kwargs: Any) -> object:
    is_norm = "norm" in name
    at = 2 if is_norm else 1
    dim = args[at] if len(args) > at else kwargs.get("dim", kwargs.get("axis"))
    if not isinstance(x := args[0], Tensor) or not x.numel() or not _is_last_axis(x, dim):
        return None
    width = x.size(-1)
    if isinstance(first, _Squares) and name in ("mean", "sum"):
        return _Statistic(first.rows, 1 / width if name == "mean" else 1.0)
    if not isinstance(first, Rows):
        return None
    if name == "mean":
        return _Mean(first)
    if is_norm:
        order = args[1] if len(args) > 1 else kwargs.get("p", kwargs.get("ord"))
        return _Statistic(first, 1.0, power=0.5) if order in (None, 2, "fro") else None
    correction = args[2] if len(args) > 2 else kwargs.get("correction", kwargs.get("unbiased", 1))
    if name == "sum" or correction:
        return None
    return _Statistic(replace(first, centred=True), 1 / width, power=1.0 if name == "var" else 0.5)


def _norm(rows: Rows, statistic: _Statistic) -> Norm | None:
    is_mean = math.isclose(statistic.scale * rows.source.size(-1), 1, rel_tol=1e-6)
    return (
        Norm(rows, float(f"{statistic.eps:.9g}")) if is_mean and rows.same(statistic.rows) else None
    )
