"""Every form of rmsnorm and layernorm, from one kernel. An operand that is None compiles away.

A row that fits a tile is read once. A wider one is spread over programs, and the kernel is launched
in stages which pass each chunk's statistics through `partials`.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from xbench.backends.own.triton_kernels.tiling import Step, Tiling
from xbench.backends.own.triton_kernels.values import as_index, load, narrow, store, widen
from xbench.dtypes import FACTS
from xbench.ops.builtin import quantise
from xbench.ops.interface import Tensors
from xbench.schema.case import Case

_OPERANDS = ("x", "weight", "bias", "residual", "x_scale", "y", "residual_out", "y_scale", "rstd")
_BY_COLUMN = ("weight", "bias", "x_scale")
# Bytes of those that a thread may preload, by `Tiling.large`: a large case needs high occupancy.
_PRELOAD_BYTES = {True: 64, False: 128}
_WHOLE, _MOMENTS, _PEAKS, _FINISH = (tl.constexpr(stage) for stage in range(4))
# A chunk's slots in `partials`.
_MEAN, _SQUARES, _PEAK, _SLOTS = (tl.constexpr(slot) for slot in range(4))
_CHUNKS_AT_ONCE = tl.constexpr(32)
_LARGEST_CODE = tl.constexpr(quantise.largest_code("int8"))
_SMALLEST_SCALE = tl.constexpr(FACTS["float32"].smallest_normal)
# Adding this rounds to the nearest even integer.
_ROUNDER = tl.constexpr(1.5 * 2**23)


@triton.jit
def _moments(
    h: tl.tensor, inside: tl.tensor, count: tl.tensor, centred: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Each row's mean, and its sum of squares about that."""
    if centred:
        rough = tl.sum(h, 1, keep_dims=True) / count
        off = tl.where(inside, h - rough, 0.0)
        # The first sum's rounding is taken out again, so a constant row has exactly no variance.
        total = tl.sum(off, 1, keep_dims=True)
        correction = tl.div_rn(total, count)
        mean = rough + correction
        squares = tl.sum(off * off, 1, keep_dims=True) - total * correction
    else:
        squares = tl.sum(h * h, 1, keep_dims=True)
        mean = tl.zeros_like(squares)
    return mean, squares


@triton.jit
def _merged_moments(
    partials: tl.tensor, chunks: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A row's moments from those of its chunks, taken about the first chunk's mean."""
    pivot = tl.load(partials + _MEAN)
    totals = tl.zeros((_CHUNKS_AT_ONCE,), tl.float32)
    squares = tl.zeros((_CHUNKS_AT_ONCE,), tl.float32)
    first = tl.zeros_like(chunks)
    while first < chunks:
        chunk = first + tl.arange(0, _CHUNKS_AT_ONCE)
        real = chunk < chunks
        count = tl.where(real, tl.minimum(width - chunk * block, block), 0).to(tl.float32)
        off = tl.load(partials + chunk * _SLOTS + _MEAN, real, 0.0) - pivot
        totals += count * off
        squares += count * off * off + tl.load(partials + chunk * _SLOTS + _SQUARES, real, 0.0)
        first += _CHUNKS_AT_ONCE
    total = tl.sum(totals)
    correction = total / width.to(tl.float32)
    return pivot + correction, tl.sum(squares) - total * correction


@triton.jit
def _peak(v: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Each row's largest magnitude. Compared as integers, a NaN is largest, so it propagates."""
    bits = tl.where(inside, tl.abs(v), 0.0).to(tl.int32, bitcast=True)
    return tl.max(bits, 1, keep_dims=True).to(tl.float32, bitcast=True)


@triton.jit
def _merged_peak(partials: tl.tensor, chunks: tl.tensor) -> tl.tensor:
    bits = tl.zeros((_CHUNKS_AT_ONCE,), tl.int32)
    first = tl.zeros_like(chunks)
    while first < chunks:
        chunk = first + tl.arange(0, _CHUNKS_AT_ONCE)
        peaks = tl.load(partials + chunk * _SLOTS + _PEAK, chunk < chunks, 0.0)
        bits = tl.maximum(bits, peaks.to(tl.int32, bitcast=True))
        first += _CHUNKS_AT_ONCE
    return tl.max(bits).to(tl.float32, bitcast=True)


@triton.jit
def _by_column(
    weight: tl.tensor, bias: tl.tensor, x_scale: tl.tensor, column: tl.tensor, inside: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Left in their own dtypes, which take fewer registers. An absent one goes unused."""
    gain = tl.load(weight + column, inside)
    shift = gain if bias is None else tl.load(bias + column, inside)
    smoothing = gain if x_scale is None else tl.load(x_scale + column, inside)
    return gain, shift, smoothing


@triton.jit(do_not_specialize=["outer", "run_vectors"])
def _norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    x_scale: tl.tensor,
    y: tl.tensor,
    residual_out: tl.tensor,
    y_scale: tl.tensor,
    rstd: tl.tensor,
    partials: tl.tensor,
    eps: tl.tensor,
    outer: tl.tensor,
    run_vectors: tl.tensor,
    height: tl.constexpr,
    block: tl.constexpr,
    vector: tl.constexpr,
    huge: tl.constexpr,
    preload: tl.constexpr,
    stage: tl.constexpr,
) -> None:
    # As a product, the width is known to the compiler to be a whole number of vectors.
    width = as_index(run_vectors, huge) * vector
    program = as_index(tl.program_id(0), huge)
    if stage == _WHOLE:
        group, chunk = program, 0
    else:
        if stage != _MOMENTS:
            # What the stage before read last is the most likely to be in the cache.
            program = tl.num_programs(0) - 1 - program
        chunks = tl.cdiv(width, block)
        group, chunk = program // chunks, program % chunks
        partials += group * chunks * _SLOTS
        own = partials + chunk * _SLOTS + tl.zeros((1, 1), tl.int32)
    row = group * height + tl.arange(0, height)[:, None]
    column = tl.broadcast_to(chunk * block + tl.arange(0, block)[None, :], (height, block))
    at, inside = row * width + column, (row < outer) & (column < width)

    # No load moves up past a reduction's barrier, so these come first where registers allow.
    if preload and stage != _MOMENTS:
        gain, shift, smoothing = _by_column(weight, bias, x_scale, column, inside)
    if residual is None:
        h = load(x + at, inside)
    elif stage <= _MOMENTS:
        h = load(x + at, inside) + load(residual + at, inside)
        rounded = narrow(h, residual_out.dtype.element_ty)
        tl.store(residual_out + at, rounded, inside)
        if stage == _MOMENTS:
            # Later stages read one tensor instead of two, and the statistics must be of that.
            h = widen(rounded)
    else:
        h = load(residual_out + at, inside)

    if stage <= _MOMENTS:
        count = tl.minimum(width - chunk * block, block).to(tl.float32)
        mean, squares = _moments(h, inside, count, bias is not None)
    else:
        mean, squares = _merged_moments(partials, chunks, width, block)

    if stage == _MOMENTS:
        tl.store(own + _MEAN, mean)
        tl.store(own + _SQUARES, squares)
    else:
        if not preload:
            gain, shift, smoothing = _by_column(weight, bias, x_scale, column, inside)
        variance = tl.where(squares < 0, 0.0, squares) / width.to(tl.float32)
        inverse = tl.rsqrt(variance + eps)
        if bias is None:
            v = h * inverse * widen(gain)
        else:
            v = (h - mean) * inverse * widen(gain) + widen(shift)
        if x_scale is not None:
            v *= smoothing
        if stage == _PEAKS:
            tl.store(own + _PEAK, _peak(v, inside))
        elif y_scale is None:
            store(y + at, v, inside)
        else:
            peak = _peak(v, inside) if stage == _WHOLE else _merged_peak(partials, chunks)
            scale = tl.div_rn(peak, _LARGEST_CODE)
            scale = tl.where(scale < _SMALLEST_SCALE, _SMALLEST_SCALE, scale)
            # Not the sum's low byte: ptxas 12.8 turns a byte store of a float's bits into a cast.
            codes = (v * tl.div_rn(1.0, scale) + _ROUNDER) - _ROUNDER
            tl.store(y + at, codes.to(tl.int8), inside)
            tl.store(y_scale + row, scale, row < outer)
        if rstd is not None and stage != _PEAKS:
            tl.store(rstd + row, inverse, row < outer)


def plan(case: Case, tiling: Tiling, device: torch.device) -> Callable[[Tensors], list[Step]]:
    stages, partials = [_WHOLE], None
    if tiling.chunks > 1:
        stages = [_MOMENTS, *([] if case.params["quant"] == "none" else [_PEAKS]), _FINISH]
        partials = torch.empty(tiling.programs * _SLOTS.value, dtype=torch.float32, device=device)
    shared = {**tiling.arguments(), "partials": partials, "eps": float(case.params["eps"])}

    def steps(operands: Tensors) -> list[Step]:
        arguments = {**shared, **{name: operands.get(name) for name in _OPERANDS}}
        by_column = sum(operands[name].itemsize for name in _BY_COLUMN if name in operands)
        arguments["preload"] = by_column * tiling.per_thread <= _PRELOAD_BYTES[tiling.large]
        return [Step(_norm, tiling.programs, {**arguments, "stage": s.value}) for s in stages]

    return steps
