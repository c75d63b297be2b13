"""One thing to measure: an op, a shape, a dtype and the op's parameters."""

import json
import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from xbench.dtypes import DType

Param = bool | int | float | str
Defaults = dict[str, dict[str, Param]]

_NORMS = ("rmsnorm", "layernorm", "rmsnorm_backward", "layernorm_backward")
SERVING_FORMS: dict[str, Param] = {
    "quant_dtype": "int8",
    "group": 128,
    "weight_offset": 0.0,
    "weight_dtype": "same",
    "row_stride": 0,
}
ADDED_PARAMETERS: Defaults = dict.fromkeys(_NORMS, SERVING_FORMS)
"""By op, the parameters that it gained after its release, with the values that change nothing."""


class Record(BaseModel):
    """A part of a Report. Fields from a later release survive loading and saving."""

    model_config = ConfigDict(
        extra="allow", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Case(Record):
    """An operation on one shape and dtype.

    In a run with several `--inputs` files it also has the field `inputs`, which names its own.
    """

    model_config = ConfigDict(frozen=True)

    op: str
    shape: tuple[NonNegativeInt, ...]
    """The shape of the first input."""
    dtype: DType
    params: dict[str, Param] = {}
    """Every parameter of the op, with defaults filled in."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def inputs_name(self) -> str | None:
        """`inputs` is not a declared field, so that every other case is saved without it."""
        name = (self.model_extra or {}).get("inputs")
        return name if isinstance(name, str) else None

    @property
    def stated(self) -> dict[str, Param]:
        """`params` without added ones at their defaults, so a case keeps its key and its name."""
        return self._without_added(self.params)

    def _without_added(self, params: dict[str, Param]) -> dict[str, Param]:
        added = ADDED_PARAMETERS.get(self.op, {})
        return {name: value for name, value in params.items() if added.get(name) != value}

    @property
    def key(self) -> str:
        """Equal for equal cases, whatever the order of their parameters."""
        return self.key_with({})

    def key_with(self, defaults: Defaults) -> str:
        """The key, with the defaults of any parameters that the op gained after this was saved."""
        filled = self._without_added({**defaults.get(self.op, {}), **self.params})
        # Tools that rewrite JSON turn 8.0 into 8.
        params = {k: float(v) if type(v) is int else v for k, v in filled.items()}
        inputs = [name] if (name := self.inputs_name) else []
        return json.dumps([self.op, self.shape, self.dtype, params, *inputs], sort_keys=True)

    def __hash__(self) -> int:
        return hash((self.op, self.shape, self.dtype))

    def __str__(self) -> str:
        return f"{self.op} {'×'.join(map(str, self.shape))} {self.dtype}"


def as_flags(values: Mapping[str, object]) -> list[str]:
    """The flags that give these values, to xbench or to a demo."""
    words = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", str(value)]
    return words


def as_list(value: object) -> list[Any]:
    """Wherever a list is taken, one value may stand alone."""
    return list(value) if isinstance(value, list | tuple) else [value]
