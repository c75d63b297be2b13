// What one thread holds of a softmax down an outer axis.
#pragma once

#include "gpu/column_team.h"
#include "gpu/logits.h"

namespace xbench::gpu {

// The maximum of each of N columns, without widening them.
template <class T, int N>
struct PackedMaximum {
  Pack<T, N> pack;

  XB_DEVICE PackedMaximum from_lane(int bit) const {
    PackedMaximum other = *this;
    XB_UNROLL
    for (uint32_t& word : other.pack.word) word = as_bits(shuffle_xor(as_float(word), bit));
    return other;
  }
  XB_DEVICE void merge(const PackedMaximum& other) { raise(pack, other.pack); }
};

// V pieces of one thread, one below the other. Each of its N columns has its own statistics.
template <class T, int N, int V, bool kDropout, bool kKeep, class Place = ColumnPlace<int64_t>>
class ColumnBatch {
 public:
  using Params = SoftmaxParams<T, ColumnShape>;

  XB_DEVICE ColumnBatch(const Params& params, Place first) : p_(params), first_(first) {
    each([&](auto& piece, auto at) { piece.read(p_, at); });
  }

  // With x from `read`, which is also told the piece's number.
  template <class Read>
  XB_DEVICE ColumnBatch(const Params& params, Place first, Read read) : p_(params), first_(first) {
    int number = 0;
    each([&](auto& piece, auto at) { read(piece, at, number++); });
  }

  // To the thread's largest score, which `spread` may merge with those of other lanes.
  template <class Spread>
  XB_DEVICE void raise(Maximum (&highest)[N], Spread spread) {
    const auto take = [&](const Floats<N>& scores) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) highest[i].merge({scores.at[i]});
    };
    if constexpr (kDropout) {
      each([&](auto& piece, auto at) {
        take(piece.kept = piece.scores(p_));
        if constexpr (kKeep) piece.write_scores(p_, at, piece.kept);
      });
      spread(highest);
    } else {
      PackedMaximum<T, N> packed[1] = {{pieces_[0].x}};
      XB_UNROLL
      for (int i = 1; i < V; ++i) packed[0].merge({pieces_[i].x});
      spread(packed);
      take(widen(packed[0].pack));
    }
  }

  XB_DEVICE void add(const Maximum (&highest)[N], Sum (&sums)[N]) {
    each([&](auto& piece, auto) {
      if constexpr (!kDropout) piece.kept = piece.scores(p_);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        float& v = piece.kept.at[i];
        v = exp_below(v, highest[i].value);
        sums[i].value += v;
      }
    });
  }

  // Each probability is exp(score - maximum) * sum, from an inverted total. A kept piece already
  // holds that exp.
  template <bool kAgain>
  XB_DEVICE void write(const Partition (&totals)[N], uint32_t ticket) {
    each([&](auto& piece, auto at) {
      if constexpr (!kKeep) {
        piece.kept = piece.template scores<kAgain>(p_);
        piece.write_scores(p_, at, piece.kept);
      }
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        float& v = piece.kept.at[i];
        v = (kKeep ? v : exp_below(v, totals[i].maximum)) * totals[i].sum;
      }
      piece.write_probs(p_, at, piece.kept, ticket);
    });
  }

 private:
  template <class Visit>
  XB_DEVICE void each(Visit visit) {
    Place at = first_;
    XB_UNROLL
    for (auto& piece : pieces_) {
      visit(piece, at);
      at = at.below(p_.shape);
    }
  }

  const Params& p_;
  Place first_;
  Logits<T, N, kDropout> pieces_[V];
};

template <int N>
XB_DEVICE void join(const Maximum (&highest)[N], const Sum (&sums)[N], Partition (&totals)[N]) {
  XB_UNROLL
  for (int i = 0; i < N; ++i) totals[i] = {highest[i].value, sums[i].value};
}

// Each column's maximum and sum over the batches so far.
template <int N>
class RunningPartitions {
 public:
  template <class Batch>
  XB_DEVICE void add(Batch& batch) {
    raising([&] { batch.raise(highest_, [](auto&) {}); });
    batch.add(highest_, sums_);
  }

  XB_DEVICE void within_warp(const ColumnTeam<N, Reach::kAny>& team, Partition (&totals)[N]) {
    raising([&] { team.within_warp(highest_); });
    team.within_warp(sums_);
    join(highest_, sums_, totals);
  }

 private:
  template <class Raise>
  XB_DEVICE void raising(Raise raise) {
    float before[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) before[i] = highest_[i].value;
    raise();
    XB_UNROLL
    for (int i = 0; i < N; ++i) sums_[i].value *= exp_below(before[i], highest_[i].value);
  }

  Maximum highest_[N];
  Sum sums_[N];
};

}  // namespace xbench::gpu
