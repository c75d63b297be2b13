// rmsnorm and layernorm, with a residual before and quantisation after.
//
// Each statistic takes one pass over the rows. Rows that fit the unified buffer stay there from
// pass to pass. A wider row is read again in each pass, a piece at a time, and the earlier stages
// are recomputed.
#pragma once

#include "ascendc/tile_copy.h"
#include "ascendc/tile_math.h"

namespace xbench::ascend {

struct NormTensors {
  GM_ADDR x;
  GM_ADDR weight;
  GM_ADDR bias;
  GM_ADDR residual;
  GM_ADDR x_scale;
  GM_ADDR y;
  GM_ADDR residual_out;
  GM_ADDR rstd;
  GM_ADDR y_scale;
};

template <typename T, bool kLayerNorm>
class Norm {
 public:
  __aicore__ inline Norm(AscendC::TPipe& pipe, const NormTensors& tensors, const Tiling& tiling)
      : tensors_(tensors), tiling_(tiling), resident_(tiling.cols <= tiling.local_stride) {
    const int32_t count = tiling.tile_rows * tiling.local_stride;
    copier_.init(pipe, count * sizeof(T));
    reducer_.init(pipe, tiling);
    pipe.InitBuffer(row_out_queue_, kQueueBuffers,
                    aligned(tiling.tile_rows, kBlockFloats) * sizeof(float));
    h_ = reserve_floats(pipe, count);
    scratch_ = reserve_floats(pipe, count);
    weight_ = reserve_floats(pipe, tiling.local_stride);
    if (kLayerNorm) bias_ = reserve_floats(pipe, tiling.local_stride);
    if (smooths()) x_scale_ = reserve_floats(pipe, tiling.local_stride);
    mean_ = reducer_.reserve_statistic(pipe);
    mean_error_ = reducer_.reserve_statistic(pipe);
    rstd_ = reducer_.reserve_statistic(pipe);
    y_scale_ = reducer_.reserve_statistic(pipe);
    temp_ = reducer_.reserve_statistic(pipe);
  }

  __aicore__ inline void run() {
    if (resident_) load_columns(tile_at(tiling_, 0, 0, 0));
    const int64_t step = AscendC::GetBlockNum() * tiling_.tile_rows;
    for (row_ = AscendC::GetBlockIdx() * tiling_.tile_rows; row_ < tiling_.rows; row_ += step) {
      stage_ = kAbsent;
      rows_ = min_of(tiling_.rows - row_, tiling_.tile_rows);
      if (kLayerNorm) find_mean();
      find_rstd();
      if (tiling_.quant != XBENCH_QUANT_NONE) find_y_scale();
      write_y();
    }
  }

 private:
  enum Stage { kAbsent, kLoaded, kCentred, kNormalised };

  __aicore__ inline bool smooths() const { return tiling_.quant == XBENCH_QUANT_SMOOTH; }
  __aicore__ inline int32_t statistic_floats() const { return rows_ * kBlockFloats; }

  __aicore__ inline void load_columns(const Tile& tile) {
    copier_.load_columns<T>(weight_, tensors_.weight, tile);
    if (kLayerNorm) copier_.load_columns<T>(bias_, tensors_.bias, tile);
    if (smooths()) copier_.load_columns<float>(x_scale_, tensors_.x_scale, tile);
  }

  // Loads the tile that starts at `col` into h_, unless it is still there, and computes it up to
  // the stage `wanted`.
  __aicore__ inline Tile prepare_tile(int64_t col, Stage wanted) {
    const Tile tile = tile_at(tiling_, 0, row_, col);
    const Stage had = resident_ ? stage_ : kAbsent;
    if (had < kLoaded) {
      copier_.load<T>(h_, tensors_.x, tile);
      if (tiling_.residual) add_residual(tile, wanted == (kLayerNorm ? kLoaded : kCentred));
    }
    if (kLayerNorm && had < kCentred && wanted >= kCentred) {
      update<Arithmetic::kSub>(h_, per_row(mean_), tile);
    }
    if (had < kNormalised && wanted >= kNormalised) normalise(tile);
    stage_ = wanted;
    return tile;
  }

  __aicore__ inline void add_residual(const Tile& tile, bool first_pass) {
    copier_.load<T>(scratch_, tensors_.residual, tile);
    AscendC::Add(h_, h_, scratch_, tile.span());
    vector_barrier();
    if (first_pass) copier_.store<T>(tensors_.residual_out, h_, tile);
  }

  __aicore__ inline void normalise(const Tile& tile) {
    if (!resident_) load_columns(tile);
    if (kLayerNorm) update<Arithmetic::kSub>(h_, per_row(mean_error_), tile);
    update<Arithmetic::kMul>(h_, per_row(rstd_), tile);
    update<Arithmetic::kMul>(h_, per_column(weight_), tile);
    if (kLayerNorm) update<Arithmetic::kAdd>(h_, per_column(bias_), tile);
    if (smooths()) update<Arithmetic::kMul>(h_, per_column(x_scale_), tile);
  }

  __aicore__ inline void find_mean() {
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.local_stride) {
      reducer_.reduce<Arithmetic::kAdd>(mean_, h_, prepare_tile(col, kLoaded));
    }
    divide(mean_, tiling_.width);
  }

  __aicore__ inline void find_rstd() {
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.local_stride) {
      const Tile tile = prepare_tile(col, kCentred);
      if (kLayerNorm) reducer_.reduce<Arithmetic::kAdd>(mean_error_, h_, tile);
      AscendC::Mul(scratch_, h_, h_, tile.span());
      vector_barrier();
      reducer_.reduce<Arithmetic::kAdd>(rstd_, scratch_, tile);
    }
    const int32_t count = statistic_floats();
    divide(rstd_, tiling_.width);
    if (kLayerNorm) {
      // mean_error_ is the rounding error of the mean. In a constant row it is all that remains
      // after centring, and a tiny eps would amplify it, so it is subtracted too.
      divide(mean_error_, tiling_.width);
      AscendC::Mul(temp_, mean_error_, mean_error_, count);
      vector_barrier();
      AscendC::Sub(rstd_, rstd_, temp_, count);
      vector_barrier();
      AscendC::Maxs(rstd_, rstd_, 0.0f, count);
      vector_barrier();
    }
    AscendC::Adds(rstd_, rstd_, tiling_.eps, count);
    vector_barrier();
    // Rsqrt is accurate to only about three digits.
    AscendC::Sqrt(rstd_, rstd_, count);
    AscendC::Duplicate(temp_, 1.0f, count);
    vector_barrier();
    AscendC::Div(rstd_, temp_, rstd_, count);
    vector_barrier();
    if (tiling_.rstd) write_per_row(tensors_.rstd, rstd_);
  }

  __aicore__ inline void find_y_scale() {
    constexpr float kLargestCode = 127, kSmallestNormal = 1.17549435e-38f;
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.local_stride) {
      const Tile tile = prepare_tile(col, kNormalised);
      AscendC::Abs(scratch_, h_, tile.span());
      vector_barrier();
      reducer_.reduce<Arithmetic::kMax>(y_scale_, scratch_, tile);
    }
    divide(y_scale_, kLargestCode);
    const float min_scale = kSmallestNormal;
    AscendC::Maxs(y_scale_, y_scale_, min_scale, statistic_floats());
    vector_barrier();
    write_per_row(tensors_.y_scale, y_scale_);
  }

  __aicore__ inline void write_y() {
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.local_stride) {
      const Tile tile = prepare_tile(col, kNormalised);
      if (tiling_.quant == XBENCH_QUANT_NONE) {
        copier_.store<T>(tensors_.y, h_, tile);
        continue;
      }
      update<Arithmetic::kDiv>(h_, per_row(y_scale_), tile);
      // The cast to int8 must go through half. Rounding to whole numbers first avoids a double
      // rounding.
      AscendC::Cast(scratch_, h_, AscendC::RoundMode::CAST_RINT, tile.span());
      vector_barrier();
      const AscendC::LocalTensor<half> codes = h_.ReinterpretCast<half>();
      convert(codes, scratch_, tile.span());
      copier_.store<int8_t>(tensors_.y, codes, tile);
    }
  }

  // A true division, because multiplying by the reciprocal would not give the exact mean of a
  // constant row.
  __aicore__ inline void divide(const Floats& statistic, float divisor) {
    AscendC::Duplicate(temp_, divisor, statistic_floats());
    vector_barrier();
    AscendC::Div(statistic, statistic, temp_, statistic_floats());
    vector_barrier();
  }

  // Uses a copy, because GlobalTensor::SetValue writes whole cache lines and would overwrite other
  // cores' rows.
  __aicore__ inline void write_per_row(GM_ADDR tensor, const Floats& statistic) {
    const Floats packed = row_out_queue_.AllocTensor<float>();
    // Each row's statistic fills a block. Reducing one lane of each block packs them together.
    AscendC::WholeReduceSum(packed, statistic, 1, rows_, 1, 1, 1);
    vector_barrier();
    copy_out(row_out_queue_, packed, tensor, Tile{0, row_, 0, 1, rows_, rows_});
  }

  const NormTensors tensors_;
  const Tiling tiling_;
  const bool resident_;
  TileCopier copier_;
  RowReducer reducer_;
  OutQueue row_out_queue_;
  Floats h_, scratch_, weight_, bias_, x_scale_;
  Floats mean_, mean_error_, rstd_, y_scale_, temp_;  // kNormStatistics of them
  int64_t row_;
  int32_t rows_;
  Stage stage_;
};

}  // namespace xbench::ascend
