// rmsnorm and layernorm, with a residual before and quantisation after.
//
// Each statistic takes one pass over the rows. Rows that fit the unified buffer stay there from
// pass to pass. A wider row is read again, a piece at a time, and brought to the same stage.
#pragma once

#include "ascendc/mover.h"
#include "ascendc/sweep.h"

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

template <typename T, bool kCentres>
class Norm {
 public:
  __aicore__ inline Norm(AscendC::TPipe& pipe, const NormTensors& tensors, const Tiling& tiling)
      : tensors_(tensors), tiling_(tiling), resident_(tiling.cols <= tiling.pitch) {
    const int32_t count = tiling.tile_rows * tiling.pitch;
    mover_.init(pipe, count * sizeof(T));
    reducer_.init(pipe, tiling);
    pipe.InitBuffer(row_outbox_, kQueueBuffers,
                    aligned(tiling.tile_rows, kBlockFloats) * sizeof(float));
    h_ = reserve_floats(pipe, count);
    scratch_ = reserve_floats(pipe, count);
    weight_ = reserve_floats(pipe, tiling.pitch);
    if (kCentres) bias_ = reserve_floats(pipe, tiling.pitch);
    if (smooths()) x_scale_ = reserve_floats(pipe, tiling.pitch);
    mean_ = reducer_.reserve_statistic(pipe);
    drift_ = reducer_.reserve_statistic(pipe);
    rstd_ = reducer_.reserve_statistic(pipe);
    y_scale_ = reducer_.reserve_statistic(pipe);
    spare_ = reducer_.reserve_statistic(pipe);
  }

  __aicore__ inline void run() {
    if (resident_) load_columns(tile_at(tiling_, 0, 0, 0));
    const int64_t step = AscendC::GetBlockNum() * tiling_.tile_rows;
    for (row_ = AscendC::GetBlockIdx() * tiling_.tile_rows; row_ < tiling_.rows; row_ += step) {
      stage_ = kAbsent;
      rows_ = at_most(tiling_.rows - row_, tiling_.tile_rows);
      if (kCentres) find_mean();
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
    mover_.load_columns<T>(weight_, tensors_.weight, tile);
    if (kCentres) mover_.load_columns<T>(bias_, tensors_.bias, tile);
    if (smooths()) mover_.load_columns<float>(x_scale_, tensors_.x_scale, tile);
  }

  // Leaves in h_ the tile at this column, at this stage.
  __aicore__ inline Tile bring(int64_t col, Stage wanted) {
    const Tile tile = tile_at(tiling_, 0, row_, col);
    const Stage had = resident_ ? stage_ : kAbsent;
    if (had < kLoaded) {
      mover_.load<T>(h_, tensors_.x, tile);
      if (tiling_.residual) add_residual(tile, wanted == (kCentres ? kLoaded : kCentred));
    }
    if (kCentres && had < kCentred && wanted >= kCentred) {
      update<Arithmetic::kSub>(h_, per_row(mean_), tile);
    }
    if (had < kNormalised && wanted >= kNormalised) normalise(tile);
    stage_ = wanted;
    return tile;
  }

  __aicore__ inline void add_residual(const Tile& tile, bool first_pass) {
    mover_.load<T>(scratch_, tensors_.residual, tile);
    AscendC::Add(h_, h_, scratch_, tile.span());
    settle();
    if (first_pass) mover_.store<T>(tensors_.residual_out, h_, tile);
  }

  __aicore__ inline void normalise(const Tile& tile) {
    if (!resident_) load_columns(tile);
    if (kCentres) update<Arithmetic::kSub>(h_, per_row(drift_), tile);
    update<Arithmetic::kMul>(h_, per_row(rstd_), tile);
    update<Arithmetic::kMul>(h_, per_column(weight_), tile);
    if (kCentres) update<Arithmetic::kAdd>(h_, per_column(bias_), tile);
    if (smooths()) update<Arithmetic::kMul>(h_, per_column(x_scale_), tile);
  }

  __aicore__ inline void find_mean() {
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.pitch) {
      reducer_.reduce<Arithmetic::kAdd>(mean_, h_, bring(col, kLoaded));
    }
    divide(mean_, tiling_.width);
  }

  __aicore__ inline void find_rstd() {
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.pitch) {
      const Tile tile = bring(col, kCentred);
      if (kCentres) reducer_.reduce<Arithmetic::kAdd>(drift_, h_, tile);
      AscendC::Mul(scratch_, h_, h_, tile.span());
      settle();
      reducer_.reduce<Arithmetic::kAdd>(rstd_, scratch_, tile);
    }
    const int32_t count = statistic_floats();
    divide(rstd_, tiling_.width);
    if (kCentres) {
      // The drift is the mean's rounding error, which in a constant row is all that is left, and
      // which a tiny eps would then blow up.
      divide(drift_, tiling_.width);
      AscendC::Mul(spare_, drift_, drift_, count);
      settle();
      AscendC::Sub(rstd_, rstd_, spare_, count);
      settle();
      AscendC::Maxs(rstd_, rstd_, 0.0f, count);
      settle();
    }
    AscendC::Adds(rstd_, rstd_, tiling_.eps, count);
    settle();
    // Rsqrt is good to only about three digits.
    AscendC::Sqrt(rstd_, rstd_, count);
    AscendC::Duplicate(spare_, 1.0f, count);
    settle();
    AscendC::Div(rstd_, spare_, rstd_, count);
    settle();
    if (tiling_.rstd) write_per_row(tensors_.rstd, rstd_);
  }

  __aicore__ inline void find_y_scale() {
    constexpr float kLargestCode = 127, kSmallestNormal = 1.17549435e-38f;
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.pitch) {
      const Tile tile = bring(col, kNormalised);
      AscendC::Abs(scratch_, h_, tile.span());
      settle();
      reducer_.reduce<Arithmetic::kMax>(y_scale_, scratch_, tile);
    }
    divide(y_scale_, kLargestCode);
    const float least = kSmallestNormal;
    AscendC::Maxs(y_scale_, y_scale_, least, statistic_floats());
    settle();
    write_per_row(tensors_.y_scale, y_scale_);
  }

  __aicore__ inline void write_y() {
    for (int64_t col = 0; col < tiling_.cols; col += tiling_.pitch) {
      const Tile tile = bring(col, kNormalised);
      if (tiling_.quant == XBENCH_QUANT_NONE) {
        mover_.store<T>(tensors_.y, h_, tile);
        continue;
      }
      update<Arithmetic::kDiv>(h_, per_row(y_scale_), tile);
      // The only way to int8 is through half, which would round twice unless the codes are whole.
      AscendC::Cast(scratch_, h_, AscendC::RoundMode::CAST_RINT, tile.span());
      settle();
      const AscendC::LocalTensor<half> codes = h_.ReinterpretCast<half>();
      convert(codes, scratch_, tile.span());
      mover_.store<int8_t>(tensors_.y, codes, tile);
    }
  }

  // A product with the reciprocal would not give back the value of a constant row.
  __aicore__ inline void divide(const Floats& statistic, float divisor) {
    AscendC::Duplicate(spare_, divisor, statistic_floats());
    settle();
    AscendC::Div(statistic, statistic, spare_, statistic_floats());
    settle();
  }

  // By a copy: GlobalTensor::SetValue writes whole cache lines, and so other cores' rows.
  __aicore__ inline void write_per_row(GM_ADDR tensor, const Floats& statistic) {
    const Floats packed = row_outbox_.AllocTensor<float>();
    // A sum of one lane from each block gathers them.
    AscendC::WholeReduceSum(packed, statistic, 1, rows_, 1, 1, 1);
    settle();
    send(row_outbox_, packed, tensor, Tile{0, row_, 0, 1, rows_, rows_});
  }

  const NormTensors tensors_;
  const Tiling tiling_;
  const bool resident_;
  Mover mover_;
  RowReducer reducer_;
  Outbox row_outbox_;
  Floats h_, scratch_, weight_, bias_, x_scale_;
  Floats mean_, drift_, rstd_, y_scale_, spare_;  // kNormStatistics of them
  int64_t row_;
  int32_t rows_;
  Stage stage_;
};

}  // namespace xbench::ascend
