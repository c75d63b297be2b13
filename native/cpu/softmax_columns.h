// Softmax over an axis other than the last. Lanes run across the inner axis, so nothing is folded.
//
// Each [cols, inner] plane is cut into strips across, and into bands down. When one band holds the
// whole axis, a tile is finished while it is in the cache. Otherwise the tensor is read twice: once
// for each band's maxima and sums, and once to write.
#pragma once

#include "cpu/softmax_ends.h"

namespace xbench::cpu {
namespace {

constexpr int64_t kMostStrip = 1024;
constexpr int64_t kTallestWhole = 512, kBand = 64;

struct Tile {
  int64_t start, height, width;
  int64_t strip;  // counted over all planes
  int64_t band;
};

// Tiles are numbered across, then down, then by plane: the order of memory.
struct Tiling {
  int64_t cols, inner, height, bands, width, strips;

  explicit Tiling(const xbench_args& args) : cols(args.cols), inner(args.inner) {
    height = cols <= kTallestWhole ? cols : kBand;
    bands = ceil_div(cols, height);
    // A tile should fit L1, but short runs waste memory's bandwidth.
    const int64_t widest =
        lesser(kMostStrip, greater<int64_t>(height > kBand ? 128 : 256, 6144 / height));
    width = lesser(round_up(ceil_div(inner, ceil_div(inner, widest)), 64), round_up(inner, kLanes));
    strips = ceil_div(inner, width);
  }

  // One vector over, for what staging spills, and so that rows do not all share cache sets.
  int64_t pitch() const { return width + kLanes; }

  Tile tile(int64_t index) const {
    const int64_t strip = index % strips, band = index / strips % bands;
    const int64_t plane = index / strips / bands;
    return {(plane * cols + band * height) * inner + strip * width,
            lesser(height, cols - band * height), lesser(width, inner - strip * width),
            plane * strips + strip, band};
  }
};

// Leaves a tile's exponentials in `values`, and the maximum and the sum of each of its columns.
inline void reduce_tile(const Softmax& job, const Tiling& tiling, int64_t index, float* values,
                        float* maxima, float* sums) {
  const Tile tile = tiling.tile(index);
  const int64_t next_start = tiling.tile(index + 1).start, pitch = tiling.pitch();
  for (int64_t i = 0; i < tile.width; i += kLanes) {
    store(maxima + i, splat(kLowest));
    store(sums + i, Floats{});
  }
  for (int64_t c = 0; c < tile.height; ++c) {
    float* run = values + c * pitch;
    job.stage(job, tile.start + c * tiling.inner, tile.width, run, true);
    for (int64_t i = 0; i < tile.width; i += kLanes) {
      store(maxima + i, larger(load(run + i), load(maxima + i)));
    }
  }
  for (int64_t c = 0; c < tile.height; ++c) {
    float* run = values + c * pitch;
    sweep_exponentials(
        tile.width, [&](int64_t i) XBENCH_LAMBDA { return load(run + i) - load(maxima + i); },
        [&](int64_t i, Floats e) XBENCH_LAMBDA {
          store(run + i, e);
          store(sums + i, load(sums + i) + e);
        },
        Lookahead(job, next_start + c * tiling.inner, tile.width));
  }
}

inline void whole_tile(const Softmax& job, const Tiling& tiling, int64_t index, float* values) {
  alignas(64) float maxima[kMostStrip], factors[kMostStrip + kLanes];
  reduce_tile(job, tiling, index, values, maxima, factors);
  const Tile tile = tiling.tile(index);
  for (int64_t i = 0; i < tile.width; i += kLanes) store(factors + i, 1 / load(factors + i));
  store(factors + round_up(tile.width, kLanes), Floats{});
  for (int64_t c = 0; c < tile.height; ++c) {
    job.emit(job, tile.start + c * tiling.inner, tile.width, values + c * tiling.pitch(), factors,
             -1);
  }
}

// `figures` holds maxima, then sums, for each band of a strip. The first band's are replaced by the
// strip's maxima and factors.
inline void merge_bands(float* figures, int64_t bands, int64_t pitch, int64_t width) {
  for (int64_t i = 0; i < width; i += kLanes) {
    const float* maxima = figures + i;
    Floats maximum = splat(kLowest), total{}, lost{};
    for (int64_t b = 0; b < bands; ++b) maximum = larger(load(maxima + 2 * b * pitch), maximum);
    for (int64_t b = 0; b < bands; ++b, maxima += 2 * pitch) {
      // Kahan's sum, as there may be tens of thousands of bands.
      const Floats term = load(maxima + pitch) * exponential(load(maxima) - maximum) - lost;
      const Floats next = total + term;
      lost = (next - total) - term;
      total = next;
    }
    store(figures + i, maximum);
    store(figures + pitch + i, 1 / total);
  }
}

inline void finish_tile(const Softmax& job, const Tiling& tiling, int64_t index,
                        const float* maxima) {
  alignas(64) float values[kMostStrip + kLanes];
  const Tile tile = tiling.tile(index);
  const int64_t ahead = tiling.tile(index + 1).start - tile.start;
  for (int64_t c = 0, start = tile.start; c < tile.height; ++c, start += tiling.inner) {
    job.stage(job, start, tile.width, values, false);
    sweep_exponentials(
        tile.width, [&](int64_t i) XBENCH_LAMBDA { return load(values + i) - load(maxima + i); },
        [&](int64_t i, Floats e) XBENCH_LAMBDA { store(values + i, e); },
        Lookahead(job, start + ahead, tile.width));
    job.emit(job, start, tile.width, values, maxima + tiling.pitch(), -1);
  }
}

inline int softmax_columns(const Softmax& job) {
  const Tiling tiling(job.args);
  const int64_t strips = job.args.rows * tiling.strips, tiles = strips * tiling.bands;
  const int64_t pitch = tiling.pitch(), tile_floats = tiling.height * pitch;
  if (tiling.bands == 1) {
    return for_each_unit(tiles, job.threads, tile_floats, [&](int64_t index, float* values) {
      whole_tile(job, tiling, index, values);
    });
  }
  float* all = scratch(Scratch::kShared, tiles * 2 * pitch);
  if (!all) return ENOMEM;
  const auto figures = [&](int64_t strip) { return all + strip * tiling.bands * 2 * pitch; };
  const int status =
      for_each_unit(tiles, job.threads, tile_floats, [&](int64_t index, float* values) {
        const Tile tile = tiling.tile(index);
        float* maxima = figures(tile.strip) + tile.band * 2 * pitch;
        reduce_tile(job, tiling, index, values, maxima, maxima + pitch);
      });
  if (status != XBENCH_OK) return status;
  for_each_unit(strips, job.threads, 0, [&](int64_t strip, float*) {
    merge_bands(figures(strip), tiling.bands, pitch, tiling.tile(strip % tiling.strips).width);
  });
  return for_each_unit(tiles, job.threads, 0, [&](int64_t index, float*) {
    finish_tile(job, tiling, index, figures(tiling.tile(index).strip));
  });
}

}  // namespace
}  // namespace xbench::cpu
