// The positions of a thread's pieces when the reduced axis is not the last.
#pragma once

#include <primitives.h>

#include <cstdint>

namespace xbench::gpu {

// Lanes are numbered over all of rows * inner, so a tile may cross from one row to the next. Narrow
// tiles, whose scope is known at compile time, avoid the division that this needs: their row is
// blockIdx.z.
struct ColumnShape {
  int64_t cols;
  int64_t inner;
  int64_t step;       // elements from one of a thread's pieces to the next
  int stride;         // the same step along the reduced axis
  int8_t lanes_log2;  // log2 of the lanes in one tile
  int8_t parts_log2;  // log2 of the threads per column in the reduction across warps
  int8_t warps;       // these two save a small problem the latency of reading blockDim and gridDim
  int8_t cluster;
  int64_t first_lane;
  int64_t lanes;  // in this launch
};

template <class Index>
struct ColumnPosition {
  Index offset;
  int left;  // elements left along the reduced axis, including this one
  bool valid;

  XB_DEVICE int64_t element() const { return offset; }

  template <class T>
  XB_DEVICE T* in(T* tensor) const {
    return tensor + offset;
  }

  XB_DEVICE ColumnPosition below(const ColumnShape& shape) const {
    return {offset + Index(shape.step), left - shape.stride, left > shape.stride};
  }
};

// The position of a lane's piece at index `down` of the reduced axis.
template <int N>
XB_DEVICE ColumnPosition<int64_t> column_position(const ColumnShape& shape, int64_t lane,
                                                  int64_t down) {
  const uint64_t overall = shape.first_lane + lane;
  const uint64_t lanes_in_row = uint64_t(shape.inner) / N;
  const uint64_t row = overall < lanes_in_row ? 0 : overall / lanes_in_row;
  const int64_t left = lane < shape.lanes && down < shape.cols ? shape.cols - down : 0;
  return {int64_t((row * (shape.cols - 1) + down) * shape.inner + overall * N),
          left < INT32_MAX ? int(left) : INT32_MAX, left > 0};
}

}  // namespace xbench::gpu
