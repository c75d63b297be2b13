"""Loading to float32, and storing with one rounding to nearest."""

import triton
import triton.language as tl


@triton.jit
def widen(values: tl.tensor) -> tl.tensor:
    if INTERPRETED and values.dtype == tl.bfloat16:
        wide = (values.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    else:
        wide = values.to(tl.float32)
    return wide


# The interpreter's bfloat16 casts truncate and mishandle subnormals, so there they are spelled out
# in integers. Compiled kernels use the hardware's.
INTERPRETED = tl.constexpr(not isinstance(widen, triton.JITFunction))


@triton.jit
def narrow(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if INTERPRETED and dtype == tl.bfloat16:
        bits = values.to(tl.uint32, bitcast=True)
        bits = tl.where(values == values, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        rounded = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        rounded = values.to(dtype)
    return rounded


@triton.jit
def load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return widen(tl.load(pointers, inside, 0.0))


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, inside: tl.tensor) -> None:
    tl.store(pointers, narrow(values, pointers.dtype.element_ty), inside)


@triton.jit
def as_index(value: tl.tensor, huge: tl.constexpr) -> tl.tensor:
    """64-bit addressing costs registers and slow divisions, so only huge cases get it."""
    if huge:
        value = value.to(tl.int64)
    return value
