"""Storing int8 and fp8 codes, rounded to nearest even."""

import triton
import triton.language as tl

# Adding this rounds to the nearest even integer.
_ROUNDER = tl.constexpr(1.5 * 2**23)


@triton.jit
def _nearest(values: tl.tensor) -> tl.tensor:
    # Not the sum's low byte: ptxas 12.8 turns a byte store of a float's bits into a cast.
    return (values + _ROUNDER) - _ROUNDER


@triton.jit
def e4m3fn_bits(values: tl.tensor) -> tl.tensor:
    """For a device that has no such cast. The values are NaN, or smaller than 464."""
    size = tl.abs(values)
    bits = size.to(tl.int32, bitcast=True)
    # 20 bits of the fraction go, and the exponent's bias falls from 127 to 7.
    normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
    code = tl.where(size < 2.0**-6, _nearest(size * 2.0**9).to(tl.int32), normal)
    sign = (values.to(tl.int32, bitcast=True) >> 24) & 0x80
    return (tl.where(values == values, code, 0x7F) | sign).to(tl.uint8)


@triton.jit
def store_codes(pointers: tl.tensor, values: tl.tensor, inside: tl.tensor) -> None:
    """The values are in range. Pointers to uint8 stand for e4m3fn."""
    if pointers.dtype.element_ty == tl.int8:
        codes = _nearest(values).to(tl.int8)
    elif pointers.dtype.element_ty == tl.uint8:
        codes = e4m3fn_bits(values)
    else:
        codes = values.to(pointers.dtype.element_ty)
    tl.store(pointers, codes, inside)
