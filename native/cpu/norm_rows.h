// What the norms' forward and backward share: finding rows, splitting them, and float32 weights.
#pragma once

#include <type_traits>

#include "cpu/policy.h"

namespace xbench::cpu {
namespace {

constexpr int64_t kMaxPrefetchCols = 1 << 18;
// Sums move to float64 after this many elements, so that their error does not grow with the row.
constexpr int64_t kRun = 512 * kLanes;
// The fewest elements that are worth another thread.
constexpr int64_t kNormElementsPerThread = 8192;

// The caller's arguments, in which row_stride is never 0, and what the launch has decided.
struct NormArgs : xbench_args {
  bool stream = false;
  int64_t rows_ahead = 0;

  NormArgs(const xbench_args& given, int64_t element_bytes) : xbench_args(given) {
    if (row_stride == 0) row_stride = cols;
    // The hardware prefetches dense rows too, but does not follow the gaps between strided ones.
    // Nothing prefetches a thread's first rows, so the longer distance needs many rows.
    const int64_t distance = row_stride != cols && rows >= 1024 ? 8 << 10 : 2 << 10;
    // One row, or that many bytes if rows are too short for a prefetch to arrive in time. None for
    // rows too large to stay in the cache until they are used.
    if (cols > 0 && cols <= kMaxPrefetchCols) rows_ahead = ceil_div(distance, cols * element_bytes);
  }

  int64_t row_to_prefetch(int64_t row) const { return min_of(row + rows_ahead, rows - 1); }
};

// Processes one row's columns: on this thread alone, or in pieces on several threads.
struct RowSplit {
  static constexpr int kMaxPieces = 256;
  int64_t cols;
  int threads;
  int multiple = 64;  // a piece starts at a multiple of this

  // Calls part(begin, end) for each piece, and passes the results to `take` in order.
  template <class Part, class Take>
  XBENCH_INLINE void for_each_piece(const Part& part, const Take& take) const {
    if (threads == 1) return take(part(0, cols));
    const int64_t width = round_up(ceil_div(cols, min_of(2 * threads, kMaxPieces)), multiple);
    const int64_t pieces = ceil_div(cols, width);
    union Slot {
      Slot() {}
      decltype(part(0, 0)) result;
    } slots[kMaxPieces];
    for_each_unit(pieces, threads, 0, [&](int64_t piece, float*) {
      slots[piece].result = part(piece * width, min_of(cols, (piece + 1) * width));
    });
    for (int64_t piece = 0; piece < pieces; ++piece) take(slots[piece].result);
  }

  template <class Part>
  XBENCH_INLINE void for_each_piece(const Part& part) const {
    for_each_piece([&](int64_t begin, int64_t end) { return part(begin, end), true; }, [](bool) {});
  }
};

// Rounding to bfloat16 needs a NaN whose low half is zero, which a caller's float32 may not have.
XBENCH_INLINE Floats with_plain_nan(Floats v) { return v == v ? v : splat(__builtin_nanf("")); }

// The floats that hold a row in scratch memory, where a partial vector is accessed whole.
constexpr int64_t padded(int64_t cols) { return round_up(cols, 16); }

template <class W>
void widen(const void* from, float offset, float* to, int64_t begin, int64_t end) {
  for_each_vector(begin, end, {}, [&](int64_t i, auto count) XBENCH_LAMBDA {
    const Floats v = load(static_cast<const W*>(from) + i, count) + offset;
    store(to + i, sizeof(W) == 4 ? with_plain_nan(v) : v);
  });
}

// Writes offset + a weight or a bias, as float32.
template <class T>
void widen_weights(const NormArgs& args, const void* from, float offset, float* to) {
  const auto convert = args.float32_weights ? widen<float> : widen<T>;
  const RowSplit split{args.cols, threads_for(args.cols, 4 * kNormElementsPerThread, args.threads)};
  split.for_each_piece([&](int64_t begin, int64_t end) { convert(from, offset, to, begin, end); });
}

}  // namespace
}  // namespace xbench::cpu
