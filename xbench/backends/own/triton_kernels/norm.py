"""Every form of rmsnorm and layernorm, from one kernel. An operand that is None compiles away.

A row that fits a tile is read once. A wider one is spread over programs, and the kernel is launched
in stages which pass each chunk's statistics through `partials`.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from xbench.backends.own.triton_kernels.chip import Chip
from xbench.backends.own.triton_kernels.codes import store_codes
from xbench.backends.own.triton_kernels.tiling import Step, Tiling
from xbench.backends.own.triton_kernels.values import as_index, load, narrow, store, widen
from xbench.dtypes import FACTS, FP8, name_of
from xbench.ops.builtin.quantise import largest_code
from xbench.ops.interface import Tensors
from xbench.schema.case import Case

_BY_COLUMN = ("weight", "bias", "x_scale")
_OPERANDS = ("x", *_BY_COLUMN, "residual", "scale", "y", "residual_out", "y_scale", "rstd")
# Bytes of `_BY_COLUMN` that a thread may preload, by `Tiling.large`: a large case needs occupancy.
_PRELOAD_BYTES = {True: 64, False: 128}
_WHOLE, _MOMENTS, _PEAKS, _FINISH = (tl.constexpr(stage) for stage in range(4))
# A chunk's slots in `partials`.
_MEAN, _SQUARES, _PEAK, _SLOTS = (tl.constexpr(slot) for slot in range(4))
_CHUNKS_AT_ONCE = tl.constexpr(32)
_SMALLEST_SCALE = tl.constexpr(FACTS["float32"].smallest_normal)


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
def _last_axis_peak(v: tl.tensor) -> tl.tensor:
    """The largest magnitude. Compared as integers, a NaN is largest, so it propagates."""
    bits = tl.abs(v).to(tl.int32, bitcast=True)
    return tl.max(bits, len(v.shape) - 1, keep_dims=True).to(tl.float32, bitcast=True)


@triton.jit
def _peak(v: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return _last_axis_peak(tl.where(inside, v, 0.0))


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


@triton.jit
def gain_of(weight: tl.tensor, offset: tl.tensor) -> tl.tensor:
    return widen(weight) if offset is None else widen(weight) + offset


@triton.jit
def _not_tiny(scale: tl.tensor) -> tl.tensor:
    return tl.where(scale < _SMALLEST_SCALE, _SMALLEST_SCALE, scale)


@triton.jit(do_not_specialize=["outer", "run_vectors", "stride_vectors"])
def _norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    x_scale: tl.tensor,
    scale: tl.tensor,
    y: tl.tensor,
    residual_out: tl.tensor,
    y_scale: tl.tensor,
    rstd: tl.tensor,
    partials: tl.tensor,
    eps: tl.tensor,
    weight_offset: tl.tensor,
    outer: tl.tensor,
    run_vectors: tl.tensor,
    stride_vectors: tl.tensor,
    height: tl.constexpr,
    block: tl.constexpr,
    vector: tl.constexpr,
    huge: tl.constexpr,
    largest: tl.constexpr,
    group: tl.constexpr,
    preload: tl.constexpr,
    stage: tl.constexpr,
) -> None:
    # As a product, the width is known to the compiler to be a whole number of vectors.
    width = as_index(run_vectors, huge) * vector
    program = as_index(tl.program_id(0), huge)
    if stage == _WHOLE:
        tile, chunk = program, 0
    else:
        if stage != _MOMENTS:
            # What the stage before read last is the most likely to be in the cache.
            program = tl.num_programs(0) - 1 - program
        chunks = tl.cdiv(width, block)
        tile, chunk = program // chunks, program % chunks
        partials += tile * chunks * _SLOTS
        own = partials + chunk * _SLOTS + tl.zeros((1, 1), tl.int32)
    row = tile * height + tl.arange(0, height)[:, None]
    column = tl.broadcast_to(chunk * block + tl.arange(0, block)[None, :], (height, block))
    at, inside = row * width + column, (row < outer) & (column < width)
    x += at if stride_vectors is None else row * (as_index(stride_vectors, huge) * vector) + column

    # No load moves up past a reduction's barrier, so these come first where registers allow.
    if preload and stage != _MOMENTS:
        gain, shift, smoothing = _by_column(weight, bias, x_scale, column, inside)
    if scale is not None:
        given_scale = tl.load(scale)
    if residual is None:
        h = load(x, inside)
    elif stage <= _MOMENTS:
        h = load(x, inside) + load(residual + at, inside)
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
            v = h * inverse * gain_of(gain, weight_offset)
        else:
            v = (h - mean) * inverse * gain_of(gain, weight_offset) + widen(shift)
        if x_scale is not None:
            v *= smoothing
        if stage == _PEAKS:
            tl.store(own + _PEAK, _peak(v, inside))
        elif scale is not None:
            v *= tl.div_rn(1.0, given_scale)
            store_codes(y + at, tl.clamp(v, -largest, largest, tl.PropagateNan.ALL), inside)
        elif y_scale is None:
            store(y + at, v, inside)
        elif group is not None:
            # A group is wholly inside the row or wholly outside.
            grouped = tl.reshape(v, (height, block // group, group))
            scales = _not_tiny(_last_axis_peak(grouped) * (1.0 / largest))
            store_codes(y + at, tl.reshape(grouped * (1.0 / scales), (height, block)), inside)
            groups = width // group
            which = chunk * (block // group) + tl.arange(0, block // group)[None, :]
            scales = tl.reshape(scales, (height, block // group))
            tl.store(y_scale + row * groups + which, scales, (row < outer) & (which < groups))
        else:
            peak = _peak(v, inside) if stage == _WHOLE else _merged_peak(partials, chunks)
            row_scale = _not_tiny(tl.div_rn(peak, largest))
            store_codes(y + at, v * tl.div_rn(1.0, row_scale), inside)
            tl.store(y_scale + row, row_scale, row < outer)
        if rstd is not None and stage != _PEAKS:
            tl.store(rstd + row, inverse, row < outer)


def form_arguments(case: Case, tiling: Tiling) -> dict[str, object]:
    return {
        "weight_offset": float(case.params["weight_offset"]) or None,
        "stride_vectors": tiling.row_stride // tiling.vector or None,
    }


def plan(
    case: Case, tiling: Tiling, device: torch.device, chip: Chip
) -> Callable[[Tensors], list[Step]]:
    stages, partials, quant = [_WHOLE], None, case.params["quant"]
    if tiling.chunks > 1:
        stages = [_MOMENTS, *[_PEAKS] * (quant in ("dynamic", "smooth")), _FINISH]
        partials = torch.empty(tiling.programs * _SLOTS.value, dtype=torch.float32, device=device)
    shared = {**tiling.arguments(), "partials": partials, "eps": float(case.params["eps"])}
    shared |= form_arguments(case, tiling)
    shared["group"] = case.params["group"] if quant == "group" else None

    def steps(operands: Tensors) -> list[Step]:
        arguments = {**shared, **{name: operands.get(name) for name in _OPERANDS}}
        dtype = name_of(operands["y"].dtype)
        arguments["largest"] = None if quant == "none" else largest_code(dtype)
        if dtype == FP8 and not chip.casts_e4m3fn:
            arguments["y"] = operands["y"].view(torch.uint8)
        by_column = sum(operands[name].itemsize for name in _BY_COLUMN if name in operands)
        arguments["preload"] = by_column * tiling.per_thread <= _PRELOAD_BYTES[tiling.large]
        return [Step(_norm, tiling.programs, {**arguments, "stage": s.value}) for s in stages]

    return steps
