// Softmax over the last axis. Each exponential is computed once, in a tile that stays in L1.
#pragma once

#include "cpu/softmax_ends.h"

namespace xbench::cpu {
namespace {

constexpr int64_t kTile = 2048;
// Rows up to this wide share a tile. One alone would wait on its own chain of latencies.
constexpr int64_t kNarrow = kTile / 4;
constexpr int64_t kMostTileRows = 256;

// These read up to a vector past the end.
XBENCH_INLINE float maximum_of(const float* scores, int64_t count) {
  Floats most[kChains] = {splat(kLowest), splat(kLowest), splat(kLowest), splat(kLowest)};
  sweep_in_chains(0, count, [&](int64_t i, auto lanes, int chain) XBENCH_LAMBDA {
    most[chain] = larger(first_lanes(load(scores + i), lanes, kLowest), most[chain]);
  });
  return fold_chains<larger>(most)[0];
}

XBENCH_INLINE float sum_of(const float* exps, int64_t count) {
  Floats sums[kChains] = {};
  sweep_in_chains(0, count, [&](int64_t i, auto lanes, int chain) XBENCH_LAMBDA {
    sums[chain] += first_lanes(load(exps + i), lanes);
  });
  return fold_chains<plus>(sums)[0];
}

inline void exponentiate_in_place(float* values, int64_t count, float maximum, Lookahead next) {
  sweep_exponentials(
      count, [&](int64_t i) XBENCH_LAMBDA { return load(values + i) - maximum; },
      [&](int64_t i, Floats e) XBENCH_LAMBDA { store(values + i, e); }, next);
}

// Each step goes over all the rows before the next, so that the rows overlap in the processor.
// A row's last vector spills into the next row, so steps write to the tile that they do not read.
inline void narrow_rows(const Softmax& job, int64_t first, int64_t rows) {
  const int64_t cols = job.args.cols, start = first * cols, count = rows * cols;
  alignas(64) float scores[kTile + kLanes], exps[kTile + kLanes];
  float figures[kMostTileRows];
  const auto each_vector = [&](const auto& body) XBENCH_LAMBDA {
    for (int64_t row = 0, at = 0; row < rows; ++row, at += cols) {
      const Floats figure = splat(figures[row]);
      for (int64_t i = at; i < at + cols; i += kLanes) body(i, figure);
    }
  };
  store(scores + count, Floats{});
  store(exps + count, Floats{});
  job.stage(job, start, count, scores, true);
  for (int64_t row = 0; row < rows; ++row) figures[row] = maximum_of(scores + row * cols, cols);
  each_vector([&](int64_t i, Floats maximum) { store(exps + i, load(scores + i) - maximum); });
  exponentiate_in_place(exps, count, 0, {job, start + count, count});
  for (int64_t row = 0; row < rows; ++row) figures[row] = 1 / sum_of(exps + row * cols, cols);
  each_vector([&](int64_t i, Floats factor) { store(scores + i, load(exps + i) * factor); });
  alignas(64) float ones[kLanes];
  store(ones, splat(1));
  job.emit(job, start, count, scores, ones, 0);
}

// A wide row's scratch: each tile's exponentials, then each tile's maximum, then each tile's sum.
struct WideRow {
  // With a gap for what a tile spills.
  static constexpr int64_t kPitch = kTile + 16;
  static int64_t floats(int64_t cols) { return ceil_div(cols, kTile) * (kPitch + 2) + 2 * kLanes; }
};

// A tile's exponentials are taken from its own maximum, and its factor later makes up for that.
inline void wide_row(const Softmax& job, int64_t row, int threads, float* kept) {
  const int64_t cols = job.args.cols, start = row * cols, tiles = ceil_div(cols, kTile);
  float* maxima = kept + tiles * WideRow::kPitch;
  float* sums = maxima + round_up(tiles, kLanes);
  const auto size = [&](int64_t tile) { return lesser(kTile, cols - tile * kTile); };
  parallel_for(tiles, threads, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      float* values = kept + tile * WideRow::kPitch;
      const int64_t at = start + tile * kTile, count = size(tile);
      job.stage(job, at, count, values, true);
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
      job.emit(job, start + tile * kTile, size(tile), kept + tile * WideRow::kPitch, factor, 0);
    }
    if (threads > 1) finish_streaming();
  });
}

inline int softmax_rows(const Softmax& job) {
  const int64_t rows = job.args.rows, cols = job.args.cols;
  if (cols <= kNarrow) {
    int64_t tile_rows = lesser(kTile / cols, kMostTileRows);
    // Tiles then tend to start on a cache line.
    if (tile_rows > 8) tile_rows -= tile_rows % 8;
    return for_each_unit(ceil_div(rows, tile_rows), job.threads, 0, [&](int64_t tile, float*) {
      narrow_rows(job, tile * tile_rows, lesser(tile_rows, rows - tile * tile_rows));
    });
  }
  if (!shares_rows(rows, cols, job.threads)) {
    return for_each_unit(rows, job.threads, WideRow::floats(cols),
                         [&](int64_t row, float* kept) { wide_row(job, row, 1, kept); });
  }
  float* kept = scratch(Scratch::kShared, WideRow::floats(cols));
  if (!kept) return ENOMEM;
  for (int64_t row = 0; row < rows; ++row) wide_row(job, row, job.threads, kept);
  finish_streaming();
  return XBENCH_OK;
}

}  // namespace
}  // namespace xbench::cpu
