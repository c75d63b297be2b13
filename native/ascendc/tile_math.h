// Elementwise arithmetic between a tile and the statistics of its rows or columns, and the
// reductions that compute those statistics.
//
// Statistics never leave the vector unit. Reading one would stall the scalar unit, which should be
// queueing the next copies.
#pragma once

#include "ascendc/tile.h"

namespace xbench::ascend {

enum class Arithmetic { kAdd, kSub, kMul, kDiv, kMax };

// An operand and its strides: to the next row, to the next strip of 64 columns, and to the next
// block of 8.
struct View {
  Floats data;
  int32_t row_floats, strip_floats;
  uint8_t block_step;

  __aicore__ inline Floats at(int32_t row, int32_t strip) const {
    return data[row * row_floats + strip * strip_floats];
  }
  __aicore__ inline uint8_t repeat_blocks(bool by_rows) const {
    return static_cast<uint8_t>((by_rows ? row_floats : strip_floats) / kBlockFloats);
  }
};

__aicore__ inline View elements(const Floats& data, const Tile& tile) {
  return {data, tile.local_stride, kStripFloats, 1};
}
__aicore__ inline View per_column(const Floats& data) { return {data, 0, kStripFloats, 1}; }
// A row's statistic fills one block.
__aicore__ inline View per_row(const Floats& data) { return {data, kBlockFloats, 0, 0}; }

template <Arithmetic kOp>
__aicore__ inline void issue(const Floats& to, const Floats& a, const Floats& b, uint64_t lanes,
                             uint8_t repeats, const AscendC::BinaryRepeatParams& strides) {
  if constexpr (kOp == Arithmetic::kAdd) AscendC::Add(to, a, b, lanes, repeats, strides);
  if constexpr (kOp == Arithmetic::kSub) AscendC::Sub(to, a, b, lanes, repeats, strides);
  if constexpr (kOp == Arithmetic::kMul) AscendC::Mul(to, a, b, lanes, repeats, strides);
  if constexpr (kOp == Arithmetic::kDiv) AscendC::Div(to, a, b, lanes, repeats, strides);
  if constexpr (kOp == Arithmetic::kMax) AscendC::Max(to, a, b, lanes, repeats, strides);
}

// to = a op b, over a tile and never its padding. To accumulate, `to` must be `b`: the hardware
// carries a result from one repeat to the next only through the second source.
template <Arithmetic kOp>
__aicore__ inline void binary_op(const View& to, const View& a, const View& b, const Tile& tile) {
  const int32_t whole = tile.cols / kStripFloats, rest = tile.cols % kStripFloats;
  const int32_t strips = whole + (rest > 0);
  // An instruction repeats either over the rows or along one row, whichever needs fewer
  // instructions.
  const bool by_rows = strips <= tile.rows && tile.local_stride <= kMaxStrideBlocks * kBlockFloats;
  const AscendC::BinaryRepeatParams strides(to.block_step, a.block_step, b.block_step,
                                            to.repeat_blocks(by_rows), a.repeat_blocks(by_rows),
                                            b.repeat_blocks(by_rows));
  const bool accumulates = to.row_floats == 0 || to.strip_floats == 0;
  if (by_rows) {
    for (int32_t strip = 0; strip < strips; ++strip) {
      issue<kOp>(to.at(0, strip), a.at(0, strip), b.at(0, strip),
                 strip < whole ? kStripFloats : rest, tile.rows, strides);
      if (accumulates) vector_barrier();
    }
  } else {
    for (int32_t row = 0; row < tile.rows; ++row) {
      if (whole > 0) {
        issue<kOp>(to.at(row, 0), a.at(row, 0), b.at(row, 0), kStripFloats, whole, strides);
        if (accumulates) vector_barrier();
      }
      if (rest > 0) {
        issue<kOp>(to.at(row, whole), a.at(row, whole), b.at(row, whole), rest, 1, strides);
        if (accumulates) vector_barrier();
      }
    }
  }
  if (!accumulates) vector_barrier();
}

// values = values op operand.
template <Arithmetic kOp>
__aicore__ inline void update(const Floats& values, const View& operand, const Tile& tile) {
  binary_op<kOp>(elements(values, tile), elements(values, tile), operand, tile);
}

template <Arithmetic kOp>
__aicore__ inline void start_reduction(const Floats& totals, int32_t count) {
  constexpr float kLowest = -3.402823466e+38f;
  const float identity = kOp == Arithmetic::kAdd ? 0.0f : kLowest;
  AscendC::Duplicate(totals, identity, count);
  vector_barrier();
}

// Sums or maxima along rows, which may come in several tiles from left to right.
class RowReducer {
 public:
  __aicore__ inline void init(AscendC::TPipe& pipe, const Tiling& tiling) {
    rows_ = aligned(tiling.tile_rows, kBlockFloats);
    lanes_ = reserve_floats(pipe, rows_ * kStripFloats);
    packed_ = reserve_floats(pipe, rows_);
    partial_ = reserve_statistic(pipe);
  }

  __aicore__ inline Floats reserve_statistic(AscendC::TPipe& pipe) const {
    return reserve_floats(pipe, rows_ * kBlockFloats);
  }

  __aicore__ inline View view(const Floats& statistic) const { return per_row(statistic); }

  template <Arithmetic kOp>
  __aicore__ inline void reduce(const Floats& statistic, const Floats& values, const Tile& tile) {
    if (tile.cols > kStripFloats) {
      const View lanes{lanes_, kStripFloats, 0, 1};
      start_reduction<kOp>(lanes_, tile.rows * kStripFloats);
      binary_op<kOp>(lanes, elements(values, tile), lanes, tile);
      pack<kOp>(lanes_, kStripFloats, tile.rows, kStripFloats);
    } else {
      pack<kOp>(values, tile.cols, tile.rows, tile.local_stride);
    }
    const uint8_t groups = aligned(tile.rows, kBlockFloats) / kBlockFloats;
    AscendC::Brcb(tile.col == 0 ? statistic : partial_, packed_, groups,
                  AscendC::BrcbRepeatParams(1, kBlockFloats));
    vector_barrier();
    if (tile.col == 0) return;
    // A tile that does not start at column 0 always has just one row.
    issue<kOp>(statistic, statistic, partial_, kBlockFloats, 1, AscendC::BinaryRepeatParams());
    vector_barrier();
  }

 private:
  template <Arithmetic kOp>
  __aicore__ inline void pack(const Floats& from, int32_t cols, int32_t rows,
                              int32_t local_stride) {
    if constexpr (kOp == Arithmetic::kAdd) {
      AscendC::WholeReduceSum(packed_, from, cols, rows, 1, 1, local_stride / kBlockFloats);
    } else {
      AscendC::WholeReduceMax(packed_, from, cols, rows, 1, 1, local_stride / kBlockFloats,
                              AscendC::ReduceOrder::ORDER_ONLY_VALUE);
    }
    vector_barrier();
  }

  int32_t rows_;
  Floats lanes_, packed_, partial_;
};

// The same down columns, which may come in several tiles from top to bottom.
class ColumnReducer {
 public:
  __aicore__ inline void init(AscendC::TPipe&, const Tiling& tiling) {
    rows_ = tiling.rows;
    local_stride_ = tiling.local_stride;
  }

  __aicore__ inline Floats reserve_statistic(AscendC::TPipe& pipe) const {
    return reserve_floats(pipe, local_stride_);
  }

  __aicore__ inline View view(const Floats& statistic) const { return per_column(statistic); }

  template <Arithmetic kOp>
  __aicore__ inline void reduce(const Floats& statistic, const Floats& values, const Tile& tile) {
    if (tile.row % rows_ == 0) start_reduction<kOp>(statistic, tile.cols);
    binary_op<kOp>(view(statistic), elements(values, tile), view(statistic), tile);
  }

 private:
  int64_t rows_;
  int32_t local_stride_;
};

}  // namespace xbench::ascend
