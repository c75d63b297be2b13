// Softmax over the last axis. Each exponential is computed once, in a tile that stays in L1.
#pragma once

#include "cpu/softmax_io.h"

namespace xbench::cpu {
namespace {

constexpr int64_t kTile = 2048;
// Rows up to this width share a tile. A single narrow row would be bound by instruction latency.
constexpr int64_t kNarrow = kTile / 4;
constexpr int64_t kMaxTileRows = 256;

// These two functions read up to one vector past the end.
XBENCH_INLINE float maximum_of(const float* scores, int64_t count) {
  Floats highest[kAccumulators] = {splat(kLowest), splat(kLowest), splat(kLowest), splat(kLowest)};
  accumulate_vectors(0, count, [&](int64_t i, auto lanes, int accumulator) XBENCH_LAMBDA {
    highest[accumulator] =
        max_lanes(first_lanes(load(scores + i), lanes, kLowest), highest[accumulator]);
  });
  return reduce_accumulators<max_lanes>(highest)[0];
}

XBENCH_INLINE float sum_of(const float* exps, int64_t count) {
  Floats sums[kAccumulators] = {};
  accumulate_vectors(0, count, [&](int64_t i, auto lanes, int accumulator) XBENCH_LAMBDA {
    sums[accumulator] += first_lanes(load(exps + i), lanes);
  });
  return reduce_accumulators<plus>(sums)[0];
}

inline void exponentiate_in_place(float* values, int64_t count, float maximum,
                                  InputPrefetcher next) {
  for_each_exponential(
      count, [&](int64_t i) XBENCH_LAMBDA { return load(values + i) - maximum; },
      [&](int64_t i, Floats e) XBENCH_LAMBDA { store(values + i, e); }, next);
}

// Each step runs over all the rows before the next step starts, so that the CPU can overlap the
// rows. A row's last vector runs into the next row, so each per-row step reads one buffer and
// writes the other.
inline void narrow_rows(const Softmax& job, int64_t first, int64_t rows) {
  const int64_t cols = job.args.cols, start = first * cols, count = rows * cols;
  alignas(64) float scores[kTile + kLanes], exps[kTile + kLanes];
  float stats[kMaxTileRows];
  const auto for_each_row_vector = [&](const auto& body) XBENCH_LAMBDA {
    for (int64_t row = 0, at = 0; row < rows; ++row, at += cols) {
      const Floats stat = splat(stats[row]);
      for (int64_t i = at; i < at + cols; i += kLanes) body(i, stat);
    }
  };
  store(scores + count, Floats{});
  store(exps + count, Floats{});
  job.load_scores(job, start, count, scores, true);
  for (int64_t row = 0; row < rows; ++row) stats[row] = maximum_of(scores + row * cols, cols);
  for_each_row_vector(
      [&](int64_t i, Floats maximum) { store(exps + i, load(scores + i) - maximum); });
  exponentiate_in_place(exps, count, 0, {job, start + count, count});
  for (int64_t row = 0; row < rows; ++row) stats[row] = 1 / sum_of(exps + row * cols, cols);
  for_each_row_vector(
      [&](int64_t i, Floats factor) { store(scores + i, load(exps + i) * factor); });
  alignas(64) float ones[kLanes];
  store(ones, splat(1));
  job.store_outputs(job, start, count, scores, ones, 0);
}

// A wide row's scratch: each tile's exponentials, then each tile's maximum, then each tile's sum.
struct WideRow {
  // Padded, because a tile's last vector may be written past its end.
  static constexpr int64_t kStride = kTile + 16;
  static int64_t floats(int64_t cols) { return ceil_div(cols, kTile) * (kStride + 2) + 2 * kLanes; }
};

// Each tile subtracts its own maximum. The tile's factor later corrects for the difference from the
// row's maximum.
inline void wide_row(const Softmax& job, int64_t row, int threads, float* buffer) {
  const int64_t cols = job.args.cols, start = row * cols, tiles = ceil_div(cols, kTile);
  float* maxima = buffer + tiles * WideRow::kStride;
  float* sums = maxima + round_up(tiles, kLanes);
  const auto size = [&](int64_t tile) { return min_of(kTile, cols - tile * kTile); };
  parallel_for(tiles, threads, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      float* values = buffer + tile * WideRow::kStride;
      const int64_t at = start + tile * kTile, count = size(tile);
      job.load_scores(job, at, count, values, true);
      maxima[tile] = maximum_of(values, count);
      exponentiate_in_place(values, count, maxima[tile], {job, at + count, count});
      sums[tile] = sum_of(values, count);
    }
    if (threads > 1) finish_streaming();
  });

  const float maximum = maximum_of(maxima, tiles);
  float* weights = maxima;
  for (int64_t i = 0; i < tiles; i += kLanes) {
    store(weights + i, exponential(load(maxima + i) - maximum));
  }
  double total = 0;
  for (int64_t tile = 0; tile < tiles; ++tile)
    total += static_cast<double>(weights[tile]) * sums[tile];

  parallel_for(tiles, threads, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      alignas(64) float factor[kLanes];
      store(factor, splat(static_cast<float>(weights[tile] / total)));
      job.store_outputs(job, start + tile * kTile, size(tile), buffer + tile * WideRow::kStride,
                        factor, 0);
    }
    if (threads > 1) finish_streaming();
  });
}

inline int softmax_rows(const Softmax& job) {
  const int64_t rows = job.args.rows, cols = job.args.cols;
  if (cols <= kNarrow) {
    int64_t tile_rows = min_of(kTile / cols, kMaxTileRows);
    // Tiles then tend to start on a cache line.
    if (tile_rows > 8) tile_rows -= tile_rows % 8;
    return for_each_unit(ceil_div(rows, tile_rows), job.threads, 0, [&](int64_t tile, float*) {
      narrow_rows(job, tile * tile_rows, min_of(tile_rows, rows - tile * tile_rows));
    });
  }
  if (!splits_rows(rows, cols, job.threads)) {
    return for_each_unit(rows, job.threads, WideRow::floats(cols),
                         [&](int64_t row, float* buffer) { wide_row(job, row, 1, buffer); });
  }
  float* buffer = scratch(Scratch::kShared, WideRow::floats(cols));
  if (!buffer) return ENOMEM;
  for (int64_t row = 0; row < rows; ++row) wide_row(job, row, job.threads, buffer);
  finish_streaming();
  return XBENCH_OK;
}

}  // namespace
}  // namespace xbench::cpu
