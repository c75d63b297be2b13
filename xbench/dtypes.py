"""The facts about each dtype, in one table."""

from typing import Literal, NamedTuple, get_args

from xbench.errors import unknown

DType = Literal["float16", "bfloat16", "float32"]
DTYPES: tuple[DType, ...] = get_args(DType)
"""Those that a case can have. Operands can have any dtype in FACTS."""


class Facts(NamedTuple):
    size_bytes: int
    poison: int
    """As a signed integer, bits that no correct kernel writes: an invalid code, or a signalling
    NaN, which no arithmetic gives."""
    safetensors_name: str
    aliases: tuple[str, ...] = ()
    abi_code: int | None = None
    """Its `xbench_dtype` in xbench.h."""
    eps: float = 0.0
    """Zero for a dtype that is not a float."""
    smallest_normal: float = 2.0**-126
    smallest_step: float = 0.0
    """Float32 arithmetic may flush its subnormals, so for it and bfloat16 this is a normal."""
    largest: float = float("inf")
    """Above this, a float rounds to infinity."""


FACTS = {
    "float16": Facts(2, ~0x025A, "F16", ("half", "fp16"), 1, 2.0**-10, 2.0**-14, 2.0**-24, 65504.0),
    "bfloat16": Facts(
        2, ~0x005A, "BF16", ("bf16",), 2, 2.0**-7, 2.0**-126, 2.0**-126, 255 * 2.0**120
    ),
    "float32": Facts(
        4,
        ~0x005A5A5A,
        "F32",
        ("float", "fp32"),
        0,
        2.0**-23,
        2.0**-126,
        2.0**-126,
        2.0**128 - 2.0**104,
    ),
    "int8": Facts(1, -128, "I8"),
    "bool": Facts(1, -1, "BOOL"),
}

_BY_NAME: dict[str, DType] = {dtype: dtype for dtype in DTYPES} | {
    alias: dtype for dtype in DTYPES for alias in FACTS[dtype].aliases
}


def name_of(dtype: object) -> str:
    """Of a `torch.dtype`."""
    return str(dtype).removeprefix("torch.")


def parse_dtype(name: object) -> DType:
    """The dtype that a name, an alias or a `torch.dtype` stands for."""
    if (text := name_of(str(name).strip().lower())) not in _BY_NAME:
        raise unknown("dtype", str(name), _BY_NAME)
    return _BY_NAME[text]
