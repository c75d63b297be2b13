"""The facts about each dtype, in one table."""

import sys
from typing import Literal, NamedTuple, get_args

from xbench.errors import UsageError, unknown

DType = Literal["float16", "bfloat16", "float32"]
DTYPES: tuple[DType, ...] = get_args(DType)
"""Those that a case can have. Operands can have any dtype in FACTS."""
Precision = Literal["float32", "tf32", "float16", "bfloat16"]
"""How narrow the factors of a float32 matrix product may be."""


class Facts(NamedTuple):
    size_bytes: int
    poison: int
    """As a signed integer, the bits that an output holds before a launch: a signalling NaN, which
    no arithmetic gives, or where the dtype has none, an unlikely value."""
    safetensors_name: str
    dlpack_code: int
    aliases: tuple[str, ...] = ()
    abi_code: int | None = None
    """Its `xbench_dtype` in xbench.h."""
    eps: float = 0.0
    """Zero for a dtype that is not a float. A complex dtype has the facts of its parts."""
    smallest_normal: float = 2.0**-126
    smallest_step: float = 0.0
    """Float32 arithmetic may flush its subnormals, so for it and bfloat16 this is a normal."""
    largest: float = float("inf")
    """Above this, a float rounds to infinity."""

    @property
    def is_continuous(self) -> bool:
        """False for indices, masks and codes, fp8's included."""
        return self.eps > 0 and self.size_bytes > 1


_RANGE32 = 2.0**-126, 2.0**-126, 2.0**128 - 2.0**104
_RANGE64 = 2.0**-1022, 2.0**-1022, sys.float_info.max
_POISON32, _POISON64 = ~0x005A5A5A, ~0x000A5A5A005A5A5A

FACTS = {
    "float16": Facts(
        2, ~0x025A, "F16", 2, ("half", "fp16"), 1, 2.0**-10, 2.0**-14, 2.0**-24, 65504.0
    ),
    "bfloat16": Facts(
        2, ~0x005A, "BF16", 4, ("bf16",), 2, 2.0**-7, 2.0**-126, 2.0**-126, 255 * 2.0**120
    ),
    "float32": Facts(4, _POISON32, "F32", 2, ("float", "fp32"), 0, 2.0**-23, *_RANGE32),
    "float64": Facts(8, _POISON64, "F64", 2, (), None, 2.0**-52, *_RANGE64),
    "complex64": Facts(8, _POISON64, "C64", 5, (), None, 2.0**-23, *_RANGE32),
    "float8_e4m3fn": Facts(1, -1, "F8_E4M3", 10, (), None, 2.0**-3, 2.0**-6, 2.0**-9, 448.0),
    "float8_e5m2": Facts(1, -3, "F8_E5M2", 12, (), None, 2.0**-2, 2.0**-14, 2.0**-16, 57344.0),
    # AMD's two have one NaN, 0x80.
    "float8_e4m3fnuz": Facts(1, -128, "F8_E4M3FNUZ", 11, (), None, 2.0**-3, 2.0**-7, 2.0**-10, 240),
    "float8_e5m2fnuz": Facts(
        1, -128, "F8_E5M2FNUZ", 13, (), None, 2.0**-2, 2.0**-15, 2.0**-17, 57344.0
    ),
    "int8": Facts(1, -128, "I8", 0),
    "int16": Facts(2, ~0x5A5A, "I16", 0),
    "int32": Facts(4, ~0x5A5A5A5A, "I32", 0),
    "int64": Facts(8, ~0x5A5A5A5A5A5A5A5A, "I64", 0),
    "uint8": Facts(1, ~0x5A, "U8", 1),
    "uint16": Facts(2, ~0x5A5A, "U16", 1),
    "uint32": Facts(4, ~0x5A5A5A5A, "U32", 1),
    "uint64": Facts(8, ~0x5A5A5A5A5A5A5A5A, "U64", 1),
    "bool": Facts(1, -1, "BOOL", 6),
}

FP8 = "float8_e4m3fn"
"""What a case's "fp8" means on most devices."""
FP8_FNUZ = "float8_e4m3fnuz"

_BY_NAME: dict[str, DType] = {dtype: dtype for dtype in DTYPES} | {
    alias: dtype for dtype in DTYPES for alias in FACTS[dtype].aliases
}


def fp8_of(architecture: str) -> str:
    """Of an AMD GPU."""
    return FP8_FNUZ if architecture.startswith("gfx94") else FP8


def name_of(dtype: object) -> str:
    """Of a `torch.dtype`."""
    return str(dtype).removeprefix("torch.")


def parse_dtype(name: object) -> DType:
    """The dtype that a name, an alias or a `torch.dtype` stands for."""
    if (text := name_of(str(name).strip().lower())) not in _BY_NAME:
        if text.startswith(("fp8", "float8", "int8")):
            raise UsageError(
                f"unknown dtype {str(name)!r}. Choose from: {', '.join(DTYPES)}. For a norm's "
                "8-bit output, give --quant and --quant-dtype."
            )
        raise unknown("dtype", str(name), _BY_NAME)
    return _BY_NAME[text]
