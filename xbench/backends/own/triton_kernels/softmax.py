"""softmax and softmax_dropout over any axis, from one kernel.

A row that fits a tile is read once. For a longer one, a first launch leaves each chunk's maximum
and sum in `partials`, and a last one merges those and writes the outputs.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from xbench.backends.own.triton_kernels.dropout import count_launch, dropout_arguments, keep_mask
from xbench.backends.own.triton_kernels.tiling import Step, Tiling
from xbench.backends.own.triton_kernels.values import as_index, load, store
from xbench.ops.interface import Tensors
from xbench.schema.case import Case

_OPERANDS = ("x", "mask", "y", "scores", "probs", "keep")
_WHOLE, _SUMS, _FINISH = (tl.constexpr(stage) for stage in range(3))
_LOWEST = tl.constexpr(float("-inf"))
# Past this many chunks a row, merging them in every program costs more than a launch that does it.
_STRIDED_CHUNKS, _ROW_CHUNKS = 16, 128
_MERGE_HEIGHT, _MERGE_CHUNKS = 8, 128


@triton.jit
def _exps(logits: tl.tensor, top: tl.tensor) -> tl.tensor:
    """A chunk of only −inf must add nothing to its row. A whole such row still ends as 0/0."""
    return tl.exp(logits - tl.where(top == _LOWEST, 0.0, top))


@triton.jit
def _merged(
    partials: tl.tensor, row: tl.tensor, rows: tl.tensor, chunks: tl.tensor, at_once: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The maximum and sum of each of a vector of rows, from those of its chunks."""
    tops = tl.full((at_once, row.shape[0]), _LOWEST, tl.float32)
    totals = tl.zeros_like(tops)
    first = tl.zeros_like(chunks)
    while first < chunks:
        chunk = first + tl.arange(0, at_once)[:, None]
        at = partials + 2 * chunk * rows + row[None, :]
        real = (chunk < chunks) & (row[None, :] < rows)
        chunk_tops = tl.load(at, real, _LOWEST)
        new_tops = tl.maximum(tops, chunk_tops)
        added = tl.load(at + rows, real, 0.0) * _exps(chunk_tops, new_tops)
        tops, totals = new_tops, totals * _exps(tops, new_tops) + added
        first += at_once
    top = tl.max(tops, 0)
    return top, tl.sum(totals * _exps(tops, top[None, :]), 0)


@triton.jit(do_not_specialize=["rows", "chunks"])
def _merge(
    partials: tl.tensor,
    rows: tl.tensor,
    chunks: tl.tensor,
    height: tl.constexpr,
    at_once: tl.constexpr,
    huge: tl.constexpr,
) -> None:
    """Overwrites the first chunk's maximum and sum with those of the whole row."""
    rows = as_index(rows, huge)
    row = as_index(tl.program_id(0), huge) * height + tl.arange(0, height)
    top, total = _merged(partials, row, rows, chunks, at_once)
    tl.debug_barrier()
    tl.store(partials + row, top, row < rows)
    tl.store(partials + rows + row, total, row < rows)


@triton.jit(do_not_specialize=["key", "threshold", "outer", "run_vectors", "length", "unmerged"])
def _softmax(
    x: tl.tensor,
    mask: tl.tensor,
    y: tl.tensor,
    scores: tl.tensor,
    probs: tl.tensor,
    keep: tl.tensor,
    partials: tl.tensor,
    launches: tl.tensor,
    key: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    reciprocal: tl.tensor,
    outer: tl.tensor,
    run_vectors: tl.tensor,
    length: tl.tensor,
    unmerged: tl.tensor,
    height: tl.constexpr,
    block: tl.constexpr,
    vector: tl.constexpr,
    huge: tl.constexpr,
    axis: tl.constexpr,
    at_once: tl.constexpr,
    stage: tl.constexpr,
) -> None:
    """`axis` is the tile's reduced one. The tile's last axis is always the contiguous one."""
    # As a product, the contiguous run is known to the compiler to be a whole number of vectors.
    run = as_index(run_vectors, huge) * vector
    if axis == 1:
        rows, width = as_index(outer, huge), run
    else:
        rows, width = outer * run, as_index(length, huge)
    program = as_index(tl.program_id(0), huge)
    if stage == _FINISH:
        # What the first launch read last is the most likely to be in the cache.
        program = tl.num_programs(0) - 1 - program
    if stage == _WHOLE:
        group, chunk = program, 0
    elif axis == 1:
        group, chunk = program // tl.cdiv(width, block), program % tl.cdiv(width, block)
    else:
        group, chunk = program % tl.cdiv(rows, height), program // tl.cdiv(rows, height)
    own_rows = group * height + tl.arange(0, height)
    row = tl.expand_dims(own_rows, axis)
    column = chunk * block + tl.expand_dims(tl.arange(0, block), 1 - axis)
    at = row * width + column if axis == 1 else (row // run * width + column) * run + row % run
    inside = (row < rows) & (column < width)

    logits = load(x + at, inside)
    if mask is not None:
        logits = logits * reciprocal + load(mask + at, inside)
        if stage != _SUMS:
            count = tl.load(launches + tl.program_id(0))
            store(scores + at, logits, inside)
    logits = tl.where(column < width, logits, _LOWEST)

    if stage == _FINISH:
        top, total = _merged(partials, own_rows, rows, unmerged, at_once)
        top, total = tl.expand_dims(top, axis), tl.expand_dims(total, axis)
        exps = _exps(logits, top)
    else:
        top = tl.max(logits, axis, keep_dims=True)
        exps = _exps(logits, top)
        total = tl.sum(exps, axis, keep_dims=True)

    if stage == _SUMS:
        tl.store(partials + 2 * chunk * rows + row, top, row < rows)
        tl.store(partials + (2 * chunk + 1) * rows + row, total, row < rows)
    elif mask is None:
        store(y + at, exps * (1.0 / total), inside)
    else:
        normalised = exps * (1.0 / total)
        store(probs + at, normalised, inside)
        kept = keep_mask(key, count, threshold, normalised.shape[0], normalised.shape[1])
        tl.store(keep + at, kept, inside)
        store(y + at, normalised * tl.where(kept, gain, 0.0), inside)
        count_launch(launches, count)


def plan(case: Case, tiling: Tiling, device: torch.device) -> Callable[[Tensors], list[Step]]:
    rows, chunks, strided = tiling.rows, tiling.chunks, tiling.fold.inner > 1
    at_once = _STRIDED_CHUNKS if strided else _ROW_CHUNKS
    partials = None
    if chunks > 1:
        partials = torch.empty(2 * chunks * rows, dtype=torch.float32, device=device)
    shared = {
        **tiling.arguments(),
        **dict.fromkeys(("launches", "key", "threshold", "gain", "reciprocal")),
        "partials": partials,
        "length": tiling.fold.width,
        "unmerged": chunks if chunks <= at_once else 1,
        "axis": 0 if strided else 1,
        "at_once": at_once,
    }
    if "drop" in case.params:
        shared.update(dropout_arguments(float(case.params["drop"]), tiling.programs, device))
        shared["reciprocal"] = 1 / float(case.params["divisor"])
    between = []
    if chunks > at_once:
        sizes = {"rows": rows, "chunks": chunks, "height": _MERGE_HEIGHT, "at_once": _MERGE_CHUNKS}
        merging = {"partials": partials, "huge": shared["huge"], **sizes}
        between.append(Step(_merge, triton.cdiv(rows, _MERGE_HEIGHT), merging))

    def steps(operands: Tensors) -> list[Step]:
        arguments = {**shared, **{name: operands.get(name) for name in _OPERANDS}}

        def step(stage: tl.constexpr) -> Step:
            return Step(_softmax, tiling.programs, {**arguments, "stage": stage.value})

        return [step(_WHOLE)] if chunks == 1 else [step(_SUMS), *between, step(_FINISH)]

    return steps
