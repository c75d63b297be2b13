// What a norm's persistent backward needs for unaligned rows. Such a row is a body of aligned
// vectors, with under a vector at each end. Those elements are its edges.
#pragma once

#include "gpu/backward_partials.h"
#include "gpu/backward_piece.h"

namespace xbench::gpu {

// The weights of a vector in a row's body, which they are not aligned with.
template <class T, int N>
struct UnalignedWeights {
  BackwardWeights<T, 1> loaded[N];

  XB_DEVICE void read(const BackwardOperands<T>& p, Column<N> at) {
    XB_UNROLL
    for (int i = 0; i < N; ++i) loaded[i].read(p, {{0, at.col + at.step() + i, 0, at.valid}});
  }

  XB_DEVICE Floats<N> values(const BackwardOperands<T>& p) const {
    Floats<N> weights;
    XB_UNROLL
    for (int i = 0; i < N; ++i) weights.at[i] = loaded[i].values(p).at[0];
    return weights;
  }
};

// The edges of a step's two rows, which have one alignment. The group's first warp takes them, with
// kLanes lanes for each row, so that a thread needs registers for only one element.
template <class T, bool kLayerNorm>
class BackwardEdges {
  static constexpr int N = kVector<T>;
  static constexpr int kLanes = 16;
  static constexpr int kOutputs = 1 + kLayerNorm;
  using Sums = RowSums<kLayerNorm>;
  using Saved = SavedRow<kLayerNorm>;

 public:
  const uint32_t body_start;
  const uint32_t body_end;

  // `row` is any with that alignment, and `rank` is the thread's in its group.
  XB_DEVICE BackwardEdges(const BackwardOperands<T>& p, uint32_t row, uint32_t spacing,
                          uint32_t rank)
      : body_start(-(uint32_t(reinterpret_cast<uintptr_t>(p.grad_y) / sizeof(T)) + row * p.cols) %
                   N),
        body_end(p.cols - (p.cols - body_start) % N),
        p_(p),
        spacing_(spacing),
        rank_(rank) {}

  XB_DEVICE bool in_this_warp() const { return int(rank_) < warp_width(); }

  XB_DEVICE void read_weight() { loaded_.read(p_, column()); }
  XB_DEVICE void wait_for_weight() { weight_ = loaded_.values(p_); }

  XB_DEVICE void read(uint32_t first_row) {
    piece_.read(p_, own_row(first_row), column());
    piece_.read_residual(p_, own_row(first_row), column());
  }

  XB_DEVICE void start(Saved first, Saved second, Sums& first_sums, Sums& second_sums) {
    const Saved saved{in_first() ? first.rstd : second.rstd, in_first() ? first.mean : second.mean};
    Sums own;
    pending_ = piece_.start(saved, column().valid, weight_, own);
    column_sums_.add(widen(piece_.grad_y), pending_.normalised);
    first_sums.merge(Sums::either(in_first(), own, {}));
    second_sums.merge(Sums::either(in_first(), {}, own));
  }

  XB_DEVICE void write(uint32_t first_row, float first_rstd, float second_rstd, Sums first,
                       Sums second) const {
    pending_.write(p_, own_row(first_row), column(), in_first() ? first_rstd : second_rstd,
                   Sums::either(in_first(), first, second));
  }

  // The whole block calls this. Its first group adds the others' sums, which pass through `table`.
  XB_DEVICE void write_partials(const Partials& partials, int groups, float* table) const {
    const bool has_column = in_first() && column().valid;
    const auto cell = [&](int group, int output) {
      return table + (group * kOutputs + output) * kLanes + rank_;
    };
    float sums[kOutputs];
    XB_UNROLL
    for (int output = 0; output < kOutputs; ++output) {
      const float own = column_sums_.of[output].at[0];
      sums[output] = own + shuffle_xor(own, kLanes);
      if (has_column && threadIdx.y > 0) *cell(threadIdx.y, output) = sums[output];
    }
    sync_block();
    XB_UNROLL
    for (int output = 0; output < kOutputs; ++output) {
      if (!has_column || threadIdx.y > 0) continue;
      XB_NO_UNROLL
      for (int group = 1; group < groups; ++group) sums[output] += *cell(group, output);
      *partials.at(output, blockIdx.y, column().col) = sums[output];
    }
    sync_block();
  }

 private:
  XB_DEVICE bool in_first() const { return rank_ < kLanes; }
  XB_DEVICE uint32_t own_row(uint32_t first_row) const {
    return first_row + (in_first() ? 0 : spacing_);
  }

  XB_DEVICE Column<1> column() const {
    const uint32_t index = rank_ % kLanes;
    const uint32_t col = index < body_start ? index : index - body_start + body_end;
    return {{0, col, 0, rank_ < 2 * kLanes && col < p_.cols}};
  }

  const BackwardOperands<T>& p_;
  const uint32_t spacing_;
  const uint32_t rank_;
  BackwardWeights<T, 1> loaded_ = {};
  Floats<1> weight_ = {};
  BackwardPiece<T, 1, kLayerNorm> piece_ = {};
  PendingPiece<1, kLayerNorm> pending_ = {};
  ColumnSums<1, kLayerNorm> column_sums_;
};

}  // namespace xbench::gpu
