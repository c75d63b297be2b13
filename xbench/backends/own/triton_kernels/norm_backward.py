"""The backward pass of rmsnorm and layernorm. An operand that is None compiles away.

A few programs on each core walk down the rows, and keep their part of the weight's gradient in
registers. A second launch adds those parts in a fixed order. Rows that are wider than a tile have
their means taken by an earlier launch, and are read twice.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from xbench.backends.own.triton_kernels.chip import Chip
from xbench.backends.own.triton_kernels.norm import form_arguments, gain_of
from xbench.backends.own.triton_kernels.tiling import Step, Tiling
from xbench.backends.own.triton_kernels.values import as_index, load, store
from xbench.dtypes import FACTS
from xbench.ops.interface import Tensors
from xbench.schema.case import Case

# Of `_gradients`. Together they fill an NVIDIA SM's registers.
_WARPS_PER_CORE, _REGISTERS = 16, 128
_MAX_TILES_AHEAD = 3
_PARTS_AT_ONCE, _COLUMNS_AT_ONCE = tl.constexpr(256), tl.constexpr(16)


@triton.jit
def _normalised(
    h: tl.tensor, mean: tl.tensor, rstd: tl.tensor, row: tl.tensor, real: tl.tensor
) -> tuple[tl.tensor, ...]:
    inverse = tl.load(rstd + row, real, 0.0)
    if mean is not None:
        h -= tl.load(mean + row, real, 0.0)
    return h * inverse, inverse


@triton.jit(do_not_specialize=["run_vectors", "stride_vectors"])
def _row_means(
    h: tl.tensor,
    weight: tl.tensor,
    grad_y: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    slopes: tl.tensor,
    levels: tl.tensor,
    weight_offset: tl.tensor,
    run_vectors: tl.tensor,
    stride_vectors: tl.tensor,
    block: tl.constexpr,
    vector: tl.constexpr,
    huge: tl.constexpr,
) -> None:
    width, row = as_index(run_vectors, huge) * vector, as_index(tl.program_id(0), huge)
    stride = width if stride_vectors is None else as_index(stride_vectors, huge) * vector
    slope, level = tl.zeros((block,), tl.float32), tl.zeros((block,), tl.float32)
    chunk = tl.zeros_like(width)
    while chunk * block < width:
        column = chunk * block + tl.arange(0, block)
        inside = column < width
        p = load(grad_y + row * width + column, inside)
        p *= gain_of(tl.load(weight + column, inside, 0.0), weight_offset)
        normal, _ = _normalised(load(h + row * stride + column, inside), mean, rstd, row, True)
        slope += p * normal
        level += p
        chunk += 1
    tl.store(slopes + row, tl.sum(slope) / width.to(tl.float32))
    if mean is not None:
        tl.store(levels + row, tl.sum(level) / width.to(tl.float32))


@triton.jit(do_not_specialize=["outer", "run_vectors", "stride_vectors"])
def _gradients(
    h: tl.tensor,
    weight: tl.tensor,
    grad_y: tl.tensor,
    grad_residual_out: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    slopes: tl.tensor,
    levels: tl.tensor,
    grad_x: tl.tensor,
    weight_parts: tl.tensor,
    bias_parts: tl.tensor,
    weight_offset: tl.tensor,
    outer: tl.tensor,
    run_vectors: tl.tensor,
    stride_vectors: tl.tensor,
    height: tl.constexpr,
    block: tl.constexpr,
    vector: tl.constexpr,
    huge: tl.constexpr,
    stages: tl.constexpr,
) -> None:
    width = as_index(run_vectors, huge) * vector
    stride = width if stride_vectors is None else as_index(stride_vectors, huge) * vector
    chunks, program = tl.cdiv(width, block), as_index(tl.program_id(0), huge)
    part, parts, start = program // chunks, tl.num_programs(0) // chunks, program % chunks * block
    column = tl.broadcast_to(start + tl.arange(0, block)[None, :], (height, block))
    gain = gain_of(tl.load(weight + column, column < width, 0.0), weight_offset)
    per_column = tl.div_rn(1.0, width.to(tl.float32))

    weight_sum = tl.zeros((height, block), tl.float32)
    bias_sum = tl.zeros((height, block), tl.float32)
    for tile in tl.range(part, tl.cdiv(outer, height), parts, num_stages=stages):
        row = tile * height + tl.arange(0, height)[:, None]
        real = row < outer
        at, inside = row * width + column, real & (column < width)
        incoming = load(grad_y + at, inside)
        normal, inverse = _normalised(
            load(h + row * stride + column, inside), mean, rstd, row, real
        )
        if grad_residual_out is not None:
            passed = load(grad_residual_out + at, inside)
        weight_sum += incoming * normal
        p = incoming * gain
        if slopes is None:
            slope = tl.sum(p * normal, 1, keep_dims=True) * per_column
        else:
            slope = tl.load(slopes + row, real, 0.0)
        if mean is not None:
            bias_sum += incoming
            if slopes is None:
                p -= tl.sum(p, 1, keep_dims=True) * per_column
            else:
                p -= tl.load(levels + row, real, 0.0)
        gradient = (p - normal * slope) * inverse
        if grad_residual_out is not None:
            gradient += passed
        store(grad_x + at, gradient, inside)

    own = start + tl.arange(0, block)
    tl.store(weight_parts + part * width + own, tl.sum(weight_sum, 0), own < width)
    if mean is not None:
        tl.store(bias_parts + part * width + own, tl.sum(bias_sum, 0), own < width)


@triton.jit(do_not_specialize=["parts", "run_vectors"])
def _add_parts(
    weight_parts: tl.tensor,
    bias_parts: tl.tensor,
    grad_weight: tl.tensor,
    grad_bias: tl.tensor,
    parts: tl.tensor,
    run_vectors: tl.tensor,
    vector: tl.constexpr,
    huge: tl.constexpr,
) -> None:
    width = as_index(run_vectors, huge) * vector
    column = as_index(tl.program_id(0), huge) * _COLUMNS_AT_ONCE + tl.arange(0, _COLUMNS_AT_ONCE)
    weight_sum = tl.zeros((_PARTS_AT_ONCE, _COLUMNS_AT_ONCE), tl.float32)
    bias_sum = tl.zeros((_PARTS_AT_ONCE, _COLUMNS_AT_ONCE), tl.float32)
    first = tl.zeros_like(parts)
    while first < parts:
        part = first + tl.arange(0, _PARTS_AT_ONCE)[:, None]
        at, inside = part * width + column[None, :], (part < parts) & (column[None, :] < width)
        weight_sum += load(weight_parts + at, inside)
        if grad_bias is not None:
            bias_sum += load(bias_parts + at, inside)
        first += _PARTS_AT_ONCE
    store(grad_weight + column, tl.sum(weight_sum, 0), column < width)
    if grad_bias is not None:
        store(grad_bias + column, tl.sum(bias_sum, 0), column < width)


def plan(
    case: Case, tiling: Tiling, device: torch.device, chip: Chip
) -> Callable[[Tensors], list[Step]]:
    rows, width, residual = tiling.rows, tiling.fold.width, bool(case.params["residual"])
    per_core = _WARPS_PER_CORE // tiling.warps
    parts = min(-(-rows // tiling.height), max(chip.cores * per_core // tiling.chunks, 1))
    item_bytes = FACTS[case.dtype].size_bytes
    tile_bytes = tiling.height * tiling.block * item_bytes * (2 + residual)
    ahead = min(chip.staging_bytes // per_core // tile_bytes, _MAX_TILES_AHEAD)

    def scratch(count: int) -> torch.Tensor:
        return torch.empty(max(count, 1), dtype=torch.float32, device=device)

    is_wide, centred = tiling.chunks > 1, case.op.startswith("layernorm")
    shared = {
        **tiling.arguments(),
        **form_arguments(case, tiling),
        "parts": parts,
        # An asynchronous load moves at least 4 bytes.
        "stages": 1 + ahead * (tiling.vector * item_bytes >= 4),
        "weight_parts": scratch(parts * width),
        "bias_parts": scratch(parts * width) if centred else None,
        "slopes": scratch(rows) if is_wide else None,
        "levels": scratch(rows) if is_wide and centred else None,
    }
    warps = {"num_warps": tiling.warps}
    # With more registers, some of a core's programs would wait for the others to end.
    limit = {"maxnreg": _REGISTERS} if chip.staging_bytes else {}
    launches = [
        (_row_means, rows * is_wide, warps),
        (_gradients, parts * tiling.chunks, warps | limit),
        (_add_parts, -(-width // _COLUMNS_AT_ONCE.value), {"num_warps": 8}),
    ]

    def steps(operands: Tensors) -> list[Step]:
        known = {**shared, **operands, "h": operands["residual_out" if residual else "x"]}
        return [
            Step(kernel, programs, {name: known.get(name) for name in kernel.arg_names} | options)
            for kernel, programs, options in launches
            if programs
        ]

    return steps
