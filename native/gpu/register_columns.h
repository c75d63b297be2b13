// Softmax over an axis other than the last, with the whole tile in registers.
#pragma once

#include "gpu/column_batch.h"

namespace xbench::gpu {

template <class T, int N, int V, bool kDropout, Scope kScope>
struct RegisterColumns {
  using Params = SoftmaxParams<T, ColumnShape>;
  using Group = ColumnGroup<N, kScope>;
  static constexpr int kThreadsPerSm = Group::kNarrow || V == kTallPieces ? kMaxThreads
                                       : N == 1 && !kDropout              ? 2 * kMaxThreads
                                                                          : 0;
  static constexpr bool kKeepFloats = kDropout || V * N <= 32;

  XB_DEVICE static void run(const Params& p) {
    Group group(p.shape);
    ColumnBatch<T, N, V, kDropout, kKeepFloats, typename Group::Position> batch(p,
                                                                                group.position(0));
    const uint32_t fetched_offset = kDropout ? fetch_rng_offset(p.dropout) : 0;
    if (!Group::kNarrow)
      prefetch_inputs<Scope::kAny>(p.prefetch_plan, p.x, kDropout ? p.mask : nullptr);
    group.init(p.y);

    Maximum highest[N];
    batch.update_max(highest, [&](auto& maxima) { group.reduce_in_warp(maxima); });
    Sum sums[N];
    batch.add(highest, sums);
    group.reduce_in_warp(sums);
    MaxAndSum totals[N];
    join(highest, sums, totals);
    if constexpr (kScope <= Scope::kWarp) {
      XB_UNROLL
      for (MaxAndSum& total : totals) total = inverted(total);
    } else {
      group.reduce_across_warps(totals);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if (kKeepFloats && kScope != Scope::kFewWarps)
          totals[i].sum *= exp_minus_max(highest[i].value, totals[i].maximum);
      }
    }
    batch.template write<true>(totals, kDropout ? broadcast_rng_offset(fetched_offset) : 0);
  }
};

}  // namespace xbench::gpu
