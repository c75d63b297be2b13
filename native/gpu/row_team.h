// The threads that share a row: part of a warp, a block, or a cluster of blocks.
// threadIdx.x runs along the row. threadIdx.y counts rows, of which a block has several only when
// each takes a warp or less.
#pragma once

#include "gpu/plan.h"
#include "gpu/statistics.h"

namespace xbench::gpu {

// Which row, or which tile of columns, the calling thread works on.
template <class Index = int64_t>
XB_DEVICE Index team_index() {
  return std::make_unsigned_t<Index>{blockIdx.z * gridDim.y + blockIdx.y} * blockDim.y +
         threadIdx.y;
}

XB_DEVICE int team_rank() { return blockIdx.x * blockDim.x + threadIdx.x; }
XB_DEVICE int team_size() { return gridDim.x * blockDim.x; }

// Unlikely, so that a lone block's path is straight code.
XB_DEVICE bool clustered() { return kHasClusters && __builtin_expect(gridDim.x > 1, false); }

// Makes up to kRounds reductions. Each round has its own shared memory, which saves a barrier.
template <int kRounds, bool kWholeWarps>
class RowTeam {
  static_assert(kRounds <= kMaxRounds);

 public:
  // Call once, before the first reduction and after the loads, whose latency hides it.
  XB_DEVICE static void open(const RowShape& shape) {
    if (clustered()) cluster_open(dynamic_shared<Inbox>(), kRounds, shape.warps);
  }

  template <class Statistic>
  XB_DEVICE static Statistic within_warp(Statistic statistic) {
    statistic.across(kWholeWarps ? warp_width() : blockDim.x);
    return statistic;
  }

  // From each warp's figure to the row's. Every warp hears from every other, even across a
  // cluster, and adds up for itself: that is quicker than a second level or a broadcast.
  template <class Statistic>
  XB_DEVICE static Statistic across_warps(const RowShape& shape, Statistic statistic, int round) {
    if (shape.warps <= 1) return statistic;
    auto* slots = dynamic_shared<Slot<Statistic>>() + kInboxSlots + round * shape.slots;
    auto* mine = slots + unsigned(team_rank()) / warp_width();
    if (clustered()) {
      Inbox* inbox = dynamic_shared<Inbox>() + round;
      if (round == 0) cluster_wait_open();
      if (lane() < gridDim.x) cluster_send(mine, inbox, lane(), Slot<Statistic>{statistic});
      cluster_receive(inbox);
    } else {
      if (lane() == 0) mine->statistic = statistic;
      sync_block();
    }
    statistic = four_from(shape, slots, 4 * (lane() & (shape.gatherers - 1)));
    if (shape.gatherers == 1) return statistic;
    if (kHasClusters && __builtin_expect(shape.warps > 4 * warp_width(), false)) {
      XB_ROLLED
      for (int first = 4 * warp_width(); first < shape.warps; first += 4 * warp_width()) {
        statistic.merge(four_from(shape, slots, first + 4 * lane()));
      }
    }
    statistic.across(shape.gatherers);
    return statistic;
  }

 private:
  template <class Statistic>
  struct alignas(kSlotBytes) Slot {
    Statistic statistic;
  };

  XB_DEVICE static unsigned lane() { return threadIdx.x % warp_width(); }

  template <class Statistic>
  XB_DEVICE static Statistic four_from(const RowShape& shape, const Slot<Statistic>* slots,
                                       int first) {
    uint32_t words[4 * kSlotBytes / 4];
    load_shared(words, slots + first);
    load_shared(words + 4, slots + first + 2);
    Statistic four[4];
    XB_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (first + i < shape.warps) four[i] = Statistic::from_words(words + 2 * i);
    }
    return merged(four);
  }
};

}  // namespace xbench::gpu
