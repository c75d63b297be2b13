"""One thing to measure: an op, a shape, a dtype and the op's parameters."""

import json
import math
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from xbench.schema.errors import unknown

DType = Literal["float16", "bfloat16", "float32"]
DTYPES: tuple[DType, ...] = get_args(DType)
Param = bool | int | float | str

_DTYPE_NAMES: dict[str, DType] = {
    **{name: name for name in DTYPES},
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
}


def parse_dtype(name: object) -> DType:
    """The dtype that a name, an alias or a `torch.dtype` stands for."""
    text = str(name).strip().lower().removeprefix("torch.")
    if text not in _DTYPE_NAMES:
        raise unknown("dtype", str(name), _DTYPE_NAMES)
    return _DTYPE_NAMES[text]


class Record(BaseModel):
    """A part of a Report. Fields from a later release survive loading and saving."""

    model_config = ConfigDict(
        extra="allow", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Case(Record):
    """An operation on one shape and dtype."""

    model_config = ConfigDict(frozen=True)

    op: str
    shape: tuple[NonNegativeInt, ...]
    """The shape of `x`."""
    dtype: DType
    params: dict[str, Param] = {}
    """Every parameter of the op, with defaults filled in."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> str:
        """Equal for equal cases, whatever the order of their parameters."""
        # Tools that rewrite JSON turn 8.0 into 8.
        params = {k: float(v) if type(v) is int else v for k, v in self.params.items()}
        return json.dumps([self.op, self.shape, self.dtype, params], sort_keys=True)

    def __hash__(self) -> int:
        return hash((self.op, self.shape, self.dtype))

    def __str__(self) -> str:
        return f"{self.op} {'×'.join(map(str, self.shape))} {self.dtype}"
