// One thread's part of a softmax over an axis other than the last.
#pragma once

#include "gpu/column_group.h"
#include "gpu/logits.h"

namespace xbench::gpu {

// The maximum of each of N columns, computed in their own dtype.
template <class T, int N>
struct PackedMaximum {
  Pack<T, N> pack;

  XB_DEVICE PackedMaximum from_lane(int bit) const {
    PackedMaximum other = *this;
    XB_UNROLL
    for (uint32_t& word : other.pack.word) word = as_bits(shuffle_xor(as_float(word), bit));
    return other;
  }
  XB_DEVICE void merge(const PackedMaximum& other) { update_max(pack, other.pack); }
};

// One thread's V pieces along the reduced axis. A piece is N neighbouring columns, and each column
// has its own statistics.
template <class T, int N, int V, bool kDropout, bool kKeepFloats,
          class Position = ColumnPosition<int64_t>>
class ColumnBatch {
 public:
  using Params = SoftmaxParams<T, ColumnShape>;

  XB_DEVICE ColumnBatch(const Params& params, Position first) : p_(params), first_(first) {
    each([&](auto& piece, auto at) { piece.read(p_, at); });
  }

  // Gets x from read(piece, position, index of the piece) instead of from global memory.
  template <class Read>
  XB_DEVICE ColumnBatch(const Params& params, Position first, Read read)
      : p_(params), first_(first) {
    int number = 0;
    each([&](auto& piece, auto at) { read(piece, at, number++); });
  }

  // Merges the thread's largest scores into `highest`. `reduce_lanes` may merge them with those of
  // other lanes.
  template <class ReduceLanes>
  XB_DEVICE void update_max(Maximum (&highest)[N], ReduceLanes reduce_lanes) {
    const auto take = [&](const Floats<N>& scores) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) highest[i].merge({scores.at[i]});
    };
    if constexpr (kDropout) {
      each([&](auto& piece, auto at) {
        take(piece.floats = piece.scores(p_));
        if constexpr (kKeepFloats) piece.write_scores(p_, at, piece.floats);
      });
      reduce_lanes(highest);
    } else {
      PackedMaximum<T, N> packed[1] = {{pieces_[0].x}};
      XB_UNROLL
      for (int i = 1; i < V; ++i) packed[0].merge({pieces_[i].x});
      reduce_lanes(packed);
      take(widen(packed[0].pack));
    }
  }

  XB_DEVICE void add(const Maximum (&highest)[N], Sum (&sums)[N]) {
    each([&](auto& piece, auto) {
      if constexpr (!kDropout) piece.floats = piece.scores(p_);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        float& v = piece.floats.at[i];
        v = exp_minus_max(v, highest[i].value);
        sums[i].value += v;
      }
    });
  }

  // Each probability is exp(score - maximum) * totals.sum, where totals.sum is already the
  // reciprocal. With kKeepFloats, the piece already holds that exp.
  template <bool kAgain>
  XB_DEVICE void write(const MaxAndSum (&totals)[N], uint32_t rng_offset) {
    each([&](auto& piece, auto at) {
      if constexpr (!kKeepFloats) {
        piece.floats = piece.template scores<kAgain>(p_);
        piece.write_scores(p_, at, piece.floats);
      }
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        float& v = piece.floats.at[i];
        v = (kKeepFloats ? v : exp_minus_max(v, totals[i].maximum)) * totals[i].sum;
      }
      piece.write_probs(p_, at, piece.floats, rng_offset);
    });
  }

 private:
  template <class Visit>
  XB_DEVICE void each(Visit visit) {
    Position at = first_;
    XB_UNROLL
    for (auto& piece : pieces_) {
      visit(piece, at);
      at = at.below(p_.shape);
    }
  }

  const Params& p_;
  Position first_;
  Logits<T, N, kDropout> pieces_[V];
};

template <int N>
XB_DEVICE void join(const Maximum (&highest)[N], const Sum (&sums)[N], MaxAndSum (&totals)[N]) {
  XB_UNROLL
  for (int i = 0; i < N; ++i) totals[i] = {highest[i].value, sums[i].value};
}

// Each column's maximum and sum over the batches so far.
template <int N>
class OnlineSoftmax {
 public:
  template <class Batch>
  XB_DEVICE void add(Batch& batch) {
    with_rescaling([&] { batch.update_max(highest_, [](auto&) {}); });
    batch.add(highest_, sums_);
  }

  XB_DEVICE void reduce_in_warp(const ColumnGroup<N, Scope::kAny>& group, MaxAndSum (&totals)[N]) {
    with_rescaling([&] { group.reduce_in_warp(highest_); });
    group.reduce_in_warp(sums_);
    join(highest_, sums_, totals);
  }

 private:
  template <class UpdateMax>
  XB_DEVICE void with_rescaling(UpdateMax update_max) {
    float before[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) before[i] = highest_[i].value;
    update_max();
    XB_UNROLL
    for (int i = 0; i < N; ++i) sums_[i].value *= exp_minus_max(before[i], highest_[i].value);
  }

  Maximum highest_[N];
  Sum sums_[N];
};

}  // namespace xbench::gpu
