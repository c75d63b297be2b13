// Softmax down an outer axis, with the whole tile in registers.
#pragma once

#include "gpu/column_batch.h"

namespace xbench::gpu {

template <class T, int N, int V, bool kDropout, Reach kReach>
struct HeldColumns {
  using Params = SoftmaxParams<T, ColumnShape>;
  using Team = ColumnTeam<N, kReach>;
  static constexpr int kResident = Team::kNarrow || V == kTallPieces ? kMaxThreads
                                   : N == 1 && !kDropout             ? 2 * kMaxThreads
                                                                     : 0;
  static constexpr bool kKeep = kDropout || V * N <= 32;

  XB_DEVICE static void run(const Params& p) {
    Team team(p.shape);
    ColumnBatch<T, N, V, kDropout, kKeep, typename Team::Place> batch(p, team.place(0));
    const uint32_t drawn = kDropout ? draw_ticket(p.dropout) : 0;
    if (!Team::kNarrow) look_ahead<Reach::kAny>(p.ahead, p.x, kDropout ? p.mask : nullptr);
    team.open(p.y);

    Maximum highest[N];
    batch.raise(highest, [&](auto& maxima) { team.within_warp(maxima); });
    Sum sums[N];
    batch.add(highest, sums);
    team.within_warp(sums);
    Partition totals[N];
    join(highest, sums, totals);
    if constexpr (kReach <= Reach::kWarp) {
      XB_UNROLL
      for (Partition& total : totals) total = inverted(total);
    } else {
      team.across_warps(totals);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if (kKeep && kReach != Reach::kFewWarps)
          totals[i].sum *= exp_below(highest[i].value, totals[i].maximum);
      }
    }
    batch.template write<true>(totals, kDropout ? share_ticket(drawn) : 0);
  }
};

}  // namespace xbench::gpu
