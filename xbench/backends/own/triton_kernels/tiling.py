"""Choosing the tile size and warp count from a case's shape. Each program runs one tile."""

import math
from dataclasses import dataclass
from typing import Any

from xbench.ops.rowwise.op import Fold

_VECTOR_BYTES, _SECTOR_BYTES, _CACHE_LINE_BYTES = 16, 32, 128
# What 16 warps, the most that AMD allows, keep in registers beside the weights.
_LARGEST_TILE, _MAX_WARPS = 16384, 16
_SMALLEST_TILE = 1024
_SMALLEST_BACKWARD_TILE, _LARGEST_BACKWARD_TILE = 4096, 8192
_ROW_CHUNK, _STRIDED_CHUNK = 4096, 128
# A smaller case waits on latency rather than bandwidth, so it spreads over more threads.
_LARGE_ELEMENTS = 2**21
_ENOUGH_PROGRAMS = 256
# Leaves room for the masked lanes past the end.
NARROW_INDEX_ELEMENTS = 2**30


@dataclass(frozen=True)
class Step:
    """One kernel launch."""

    kernel: Any
    programs: int
    arguments: dict[str, object]

    def run(self) -> None:
        self.kernel[(self.programs,)](**self.arguments)


@dataclass(frozen=True)
class Tiling:
    """A tile is `block` elements of each of `height` rows."""

    fold: Fold
    height: int
    block: int
    warps: int
    vector: int
    """How many elements can be loaded at once, given where rows start."""
    large: bool
    row_stride: int = 0
    """Of the first input, if it is not dense."""

    @property
    def per_thread(self) -> int:
        return self.height * self.block // (32 * self.warps)

    @property
    def rows(self) -> int:
        return self.fold.outer * self.fold.inner

    @property
    def chunks(self) -> int:
        """The tiles along one row. With more than one, programs share statistics through memory."""
        return -(-self.fold.width // self.block)

    @property
    def programs(self) -> int:
        return -(-self.rows // self.height) * self.chunks

    def arguments(self) -> dict[str, object]:
        """What every kernel takes. Sizes are not constants, so a sweep compiles few kernels."""
        strided = self.fold.inner > 1
        return {
            "outer": self.fold.outer,
            "run_vectors": (self.fold.inner if strided else self.fold.width) // self.vector,
            "height": self.height,
            "block": self.block,
            "vector": self.vector,
            "huge": self.rows * max(self.fold.width, self.row_stride) >= NARROW_INDEX_ELEMENTS,
            "num_warps": self.warps,
        }


def tile(fold: Fold, item_bytes: int, row_stride: int = 0) -> Tiling:
    large = math.prod(fold) >= _LARGE_ELEMENTS
    block = 1 << (fold.width - 1).bit_length()
    if fold.inner == 1:
        block = block if block <= _LARGEST_TILE else _ROW_CHUNK
        height = max(_SMALLEST_TILE // block, 1)
        # One warp reduces without shared memory.
        per_thread = 32 if block <= _SMALLEST_TILE else 16
    else:
        # Neighbouring rows are neighbours in memory, so the height decides how well loads coalesce.
        height, least = _CACHE_LINE_BYTES // item_bytes, _SECTOR_BYTES // item_bytes
        if block * least > _LARGEST_TILE:
            block = _STRIDED_CHUNK
        else:
            few = fold.outer * fold.inner < height * _ENOUGH_PROGRAMS
            height = least if few else min(height, _LARGEST_TILE // block)
        height = max(height, _SMALLEST_TILE // block)
        per_thread = 32
    warps = min(height * block // (32 * (per_thread if large else 8)), _MAX_WARPS)
    run = fold.inner if fold.inner > 1 else fold.width
    vector = math.gcd(run, row_stride, _VECTOR_BYTES // item_bytes)
    return Tiling(fold, height, block, warps, vector, large, row_stride)


def tile_backward(fold: Fold, item_bytes: int, row_stride: int) -> Tiling:
    """A thread also keeps each column's sums, so it has fewer elements."""
    block = 1 << (fold.width - 1).bit_length()
    block = block if block <= _LARGEST_BACKWARD_TILE else _ROW_CHUNK
    height = max(_SMALLEST_BACKWARD_TILE // block, 1)
    vector = math.gcd(fold.width, row_stride, _VECTOR_BYTES // item_bytes)
    return Tiling(fold, height, block, height * block // (32 * 16), vector, True, row_stride)
