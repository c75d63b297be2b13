// Softmax over an axis other than the last. Lanes run along the inner axis, so no reduction crosses
// lanes.
//
// Each [cols, inner] plane is cut into tiles: `inner` into strips, and `cols` into bands. When one
// band holds the whole reduced axis, a tile is finished while it is in the cache. Otherwise the
// tensor is read twice: once for each band's maxima and sums, and once to write the result.
#pragma once

#include "cpu/softmax_io.h"

namespace xbench::cpu {
namespace {

constexpr int64_t kMaxStripWidth = 1024;
constexpr int64_t kMaxSingleBandHeight = 512, kBandHeight = 64;

struct Tile {
  int64_t start, height, width;
  int64_t strip;  // counted over all planes
  int64_t band;
};

// Tiles are numbered in memory order: by strip, then by band, then by plane.
struct Tiling {
  int64_t cols, inner, height, bands, width, strips;

  explicit Tiling(const xbench_args& args) : cols(args.cols), inner(args.inner) {
    height = cols <= kMaxSingleBandHeight ? cols : kBandHeight;
    bands = ceil_div(cols, height);
    // A tile should fit in L1, but very narrow tiles waste memory bandwidth.
    const int64_t widest =
        min_of(kMaxStripWidth, max_of<int64_t>(height > kBandHeight ? 128 : 256, 6144 / height));
    width = min_of(round_up(ceil_div(inner, ceil_div(inner, widest)), 64), round_up(inner, kLanes));
    strips = ceil_div(inner, width);
  }

  // One vector of padding, because load_scores writes past the end, and so that the rows do not all
  // map to the same cache sets.
  int64_t stride() const { return width + kLanes; }

  Tile tile(int64_t index) const {
    const int64_t strip = index % strips, band = index / strips % bands;
    const int64_t plane = index / strips / bands;
    return {(plane * cols + band * height) * inner + strip * width,
            min_of(height, cols - band * height), min_of(width, inner - strip * width),
            plane * strips + strip, band};
  }
};

// Leaves a tile's exponentials in `values`, and the maximum and the sum of each of its columns.
inline void reduce_tile(const Softmax& job, const Tiling& tiling, int64_t index, float* values,
                        float* maxima, float* sums) {
  const Tile tile = tiling.tile(index);
  const int64_t next_start = tiling.tile(index + 1).start, stride = tiling.stride();
  for (int64_t i = 0; i < tile.width; i += kLanes) {
    store(maxima + i, splat(kLowest));
    store(sums + i, Floats{});
  }
  for (int64_t c = 0; c < tile.height; ++c) {
    float* run = values + c * stride;
    job.load_scores(job, tile.start + c * tiling.inner, tile.width, run, true);
    for (int64_t i = 0; i < tile.width; i += kLanes) {
      store(maxima + i, max_lanes(load(run + i), load(maxima + i)));
    }
  }
  for (int64_t c = 0; c < tile.height; ++c) {
    float* run = values + c * stride;
    for_each_exponential(
        tile.width, [&](int64_t i) XBENCH_LAMBDA { return load(run + i) - load(maxima + i); },
        [&](int64_t i, Floats e) XBENCH_LAMBDA {
          store(run + i, e);
          store(sums + i, load(sums + i) + e);
        },
        InputPrefetcher(job, next_start + c * tiling.inner, tile.width));
  }
}

inline void whole_tile(const Softmax& job, const Tiling& tiling, int64_t index, float* values) {
  alignas(64) float maxima[kMaxStripWidth], factors[kMaxStripWidth + kLanes];
  reduce_tile(job, tiling, index, values, maxima, factors);
  const Tile tile = tiling.tile(index);
  for (int64_t i = 0; i < tile.width; i += kLanes) store(factors + i, 1 / load(factors + i));
  store(factors + round_up(tile.width, kLanes), Floats{});
  for (int64_t c = 0; c < tile.height; ++c) {
    job.store_outputs(job, tile.start + c * tiling.inner, tile.width, values + c * tiling.stride(),
                      factors, -1);
  }
}

// `stats` holds the maxima and then the sums of each band of a strip. The first band's are
// overwritten with the whole strip's maxima and the reciprocals of its sums.
inline void merge_bands(float* stats, int64_t bands, int64_t stride, int64_t width) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const float* maxima = stats + i;
    Floats maximum = splat(kLowest), total{}, compensation{};
    for (int64_t b = 0; b < bands; ++b) maximum = max_lanes(load(maxima + 2 * b * stride), maximum);
    for (int64_t b = 0; b < bands; ++b, maxima += 2 * stride) {
      // Kahan summation, because there may be tens of thousands of bands.
      const Floats term =
          load(maxima + stride) * exponential(load(maxima) - maximum) - compensation;
      const Floats next = total + term;
      compensation = (next - total) - term;
      total = next;
    }
    store(stats + i, maximum);
    store(stats + stride + i, 1 / total);
  }
}

inline void finish_tile(const Softmax& job, const Tiling& tiling, int64_t index,
                        const float* maxima) {
  alignas(64) float values[kMaxStripWidth + kLanes];
  const Tile tile = tiling.tile(index);
  const int64_t ahead = tiling.tile(index + 1).start - tile.start;
  for (int64_t c = 0, start = tile.start; c < tile.height; ++c, start += tiling.inner) {
    job.load_scores(job, start, tile.width, values, false);
    for_each_exponential(
        tile.width, [&](int64_t i) XBENCH_LAMBDA { return load(values + i) - load(maxima + i); },
        [&](int64_t i, Floats e) XBENCH_LAMBDA { store(values + i, e); },
        InputPrefetcher(job, start + ahead, tile.width));
    job.store_outputs(job, start, tile.width, values, maxima + tiling.stride(), -1);
  }
}

inline int softmax_columns(const Softmax& job) {
  const Tiling tiling(job.args);
  const int64_t strips = job.args.rows * tiling.strips, tiles = strips * tiling.bands;
  const int64_t stride = tiling.stride(), tile_floats = tiling.height * stride;
  if (tiling.bands == 1) {
    return for_each_unit(tiles, job.threads, tile_floats, [&](int64_t index, float* values) {
      whole_tile(job, tiling, index, values);
    });
  }
  float* all = scratch(Scratch::kShared, tiles * 2 * stride);
  if (!all) return ENOMEM;
  const auto stats = [&](int64_t strip) { return all + strip * tiling.bands * 2 * stride; };
  const int status =
      for_each_unit(tiles, job.threads, tile_floats, [&](int64_t index, float* values) {
        const Tile tile = tiling.tile(index);
        float* maxima = stats(tile.strip) + tile.band * 2 * stride;
        reduce_tile(job, tiling, index, values, maxima, maxima + stride);
      });
  if (status != XBENCH_OK) return status;
  for_each_unit(strips, job.threads, 0, [&](int64_t strip, float*) {
    merge_bands(stats(strip), tiling.bands, stride, tiling.tile(strip % tiling.strips).width);
  });
  return for_each_unit(tiles, job.threads, 0, [&](int64_t index, float*) {
    finish_tile(job, tiling, index, stats(tiling.tile(index).strip));
  });
}

}  // namespace
}  // namespace xbench::cpu
