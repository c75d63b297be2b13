// Where a thread's pieces lie when the reduced axis is not the last.
#pragma once

#include <primitives.h>

#include <cstdint>

namespace xbench::gpu {

// Lanes are numbered through all of rows * inner, so a tile may straddle two rows. Narrow tiles,
// whose reach is known at compile time, spare that division: blockIdx.z is their row.
struct ColumnShape {
  int64_t cols;
  int64_t inner;
  int64_t step;      // elements from one of a thread's pieces to the next
  int stride;        // the same step along the reduced axis
  int8_t lane_bits;  // log2 of the lanes in one tile
  int8_t part_bits;  // log2 of the threads that share a column once the warps are done with it
  int8_t warps;      // these two spare a small problem the wait for blockDim and gridDim
  int8_t cluster;
  int64_t first_lane;
  int64_t lanes;  // in this launch
};

template <class Index>
struct ColumnPlace {
  Index offset;
  int left;  // along the reduced axis, counting this one
  bool valid;

  XB_DEVICE int64_t element() const { return offset; }

  template <class T>
  XB_DEVICE T* in(T* tensor) const {
    return tensor + offset;
  }

  XB_DEVICE ColumnPlace below(const ColumnShape& shape) const {
    return {offset + Index(shape.step), left - shape.stride, left > shape.stride};
  }
};

// Where a lane's piece lies, `down` the reduced axis.
template <int N>
XB_DEVICE ColumnPlace<int64_t> column_place(const ColumnShape& shape, int64_t lane, int64_t down) {
  const uint64_t overall = shape.first_lane + lane;
  const uint64_t lanes_in_row = uint64_t(shape.inner) / N;
  const uint64_t row = overall < lanes_in_row ? 0 : overall / lanes_in_row;
  const int64_t left = lane < shape.lanes && down < shape.cols ? shape.cols - down : 0;
  return {int64_t((row * (shape.cols - 1) + down) * shape.inner + overall * N),
          left < INT32_MAX ? int(left) : INT32_MAX, left > 0};
}

}  // namespace xbench::gpu
