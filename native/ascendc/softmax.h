// softmax along rows or along columns, in three passes: the maximum, the sum and the division.
//
// What fits the unified buffer stays there from pass to pass, and the rest is read again.
#pragma once

#include "ascendc/tile_copy.h"
#include "ascendc/tile_math.h"

namespace xbench::ascend {

template <typename T, typename Reducer, bool kOverColumns>
class Softmax {
 public:
  __aicore__ inline Softmax(AscendC::TPipe& pipe, GM_ADDR x, GM_ADDR y, const Tiling& tiling)
      : x_(x), y_(y), tiling_(tiling) {
    const int32_t count = tiling.tile_rows * tiling.local_stride;
    copier_.init(pipe, count * sizeof(T));
    reducer_.init(pipe, tiling);
    h_ = reserve_floats(pipe, count);
    largest_ = reducer_.reserve_statistic(pipe);
    total_ = reducer_.reserve_statistic(pipe);
  }

  __aicore__ inline void run() {
    const int64_t extent = kOverColumns ? tiling_.cols : tiling_.rows;
    const int64_t band_size = kOverColumns ? tiling_.local_stride : tiling_.tile_rows;
    const int64_t bands = (extent + band_size - 1) / band_size, step = AscendC::GetBlockNum();
    for (int64_t band = AscendC::GetBlockIdx(); band < tiling_.matrices * bands; band += step) {
      run_band(band / bands, band % bands * band_size);
    }
  }

 private:
  __aicore__ inline void run_band(int64_t matrix, int64_t start) {
    const int64_t length = kOverColumns ? tiling_.rows : tiling_.cols;
    const int64_t step = kOverColumns ? tiling_.tile_rows : tiling_.local_stride;
    const bool resident = length <= step;
    for (int32_t pass = 0; pass < 3; ++pass) {
      for (int64_t at = 0; at < length; at += step) {
        const Tile tile =
            tile_at(tiling_, matrix, kOverColumns ? at : start, kOverColumns ? start : at);
        if (pass == 0 || !resident) copier_.load<T>(h_, x_, tile);
        if (pass == 0) {
          reducer_.template reduce<Arithmetic::kMax>(largest_, h_, tile);
          continue;
        }
        if (pass == 1 || !resident) exponentiate(tile);
        if (pass == 1) {
          reducer_.template reduce<Arithmetic::kAdd>(total_, h_, tile);
          continue;
        }
        update<Arithmetic::kDiv>(h_, reducer_.view(total_), tile);
        copier_.store<T>(y_, h_, tile);
      }
    }
  }

  __aicore__ inline void exponentiate(const Tile& tile) {
    update<Arithmetic::kSub>(h_, reducer_.view(largest_), tile);
    AscendC::Exp(h_, h_, tile.span());
    vector_barrier();
  }

  GM_ADDR x_;
  GM_ADDR y_;
  const Tiling tiling_;
  TileCopier copier_;
  Reducer reducer_;
  Floats h_;
  Floats largest_, total_;  // kSoftmaxStatistics of them
};

}  // namespace xbench::ascend
