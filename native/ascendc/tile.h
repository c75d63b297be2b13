// A piece of a matrix, as one core holds it.
#pragma once

#include "ascendc/tiling.h"
#include "kernel_operator.h"

namespace xbench::ascend {

using Floats = AscendC::LocalTensor<float>;

// Device code has no standard library.
__aicore__ inline int32_t min_of(int64_t value, int32_t limit) {
  return value < limit ? static_cast<int32_t>(value) : limit;
}

__aicore__ inline int32_t aligned(int32_t value, int32_t step) {
  return (value + step - 1) / step * step;
}

struct Tile {
  int64_t row, col;       // of its first element; rows count on from one matrix to the next
  int64_t global_stride;  // elements from one row to the next in global memory
  int32_t rows, cols;
  int32_t local_stride;  // the same in the unified buffer, where the padding has arbitrary values

  __aicore__ inline int32_t span() const { return (rows - 1) * local_stride + cols; }
};

__aicore__ inline Tile tile_at(const Tiling& tiling, int64_t matrix, int64_t row, int64_t col) {
  return {matrix * tiling.rows + row,
          col,
          tiling.cols,
          min_of(tiling.rows - row, tiling.tile_rows),
          min_of(tiling.cols - col, tiling.local_stride),
          tiling.local_stride};
}

// Vector instructions may overlap, so one that uses an earlier result needs this barrier before it.
__aicore__ inline void vector_barrier() { AscendC::PipeBarrier<PIPE_V>(); }

__aicore__ inline Floats reserve_floats(AscendC::TPipe& pipe, int32_t count) {
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer;
  pipe.InitBuffer(buffer, count * sizeof(float));
  return buffer.Get<float>();
}

}  // namespace xbench::ascend
