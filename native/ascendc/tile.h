// A piece of a matrix, as one core holds it.
#pragma once

#include "ascendc/tiling.h"
#include "kernel_operator.h"

namespace xbench::ascend {

using Floats = AscendC::LocalTensor<float>;

// Device code has no standard library.
__aicore__ inline int32_t at_most(int64_t value, int32_t most) {
  return value < most ? static_cast<int32_t>(value) : most;
}

__aicore__ inline int32_t aligned(int32_t value, int32_t step) {
  return (value + step - 1) / step * step;
}

struct Tile {
  int64_t row, col;  // of its first element; rows count on from one matrix to the next
  int64_t stride;    // elements from one row to the next in global memory
  int32_t rows, cols;
  int32_t pitch;  // and in the unified buffer, where what lies between two rows is arbitrary

  __aicore__ inline int32_t span() const { return (rows - 1) * pitch + cols; }
};

__aicore__ inline Tile tile_at(const Tiling& tiling, int64_t matrix, int64_t row, int64_t col) {
  return {matrix * tiling.rows + row,
          col,
          tiling.cols,
          at_most(tiling.rows - row, tiling.tile_rows),
          at_most(tiling.cols - col, tiling.pitch),
          tiling.pitch};
}

// Vector instructions overlap unless told to wait for those before them.
__aicore__ inline void settle() { AscendC::PipeBarrier<PIPE_V>(); }

__aicore__ inline Floats reserve_floats(AscendC::TPipe& pipe, int32_t count) {
  AscendC::TBuf<AscendC::TPosition::VECCALC> buffer;
  pipe.InitBuffer(buffer, count * sizeof(float));
  return buffer.Get<float>();
}

}  // namespace xbench::ascend
