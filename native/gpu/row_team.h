// The threads that share a row: part of a warp, a block, or a cluster of blocks.
// threadIdx.x runs along the row. threadIdx.y counts rows, of which a block has several only when
// each takes a warp or less.
#pragma once

#include "gpu/statistics.h"

namespace xbench::gpu {

// Which row, or which tile of columns, the calling thread works on.
XB_DEVICE int64_t team_index() {
  return (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y;
}

// kRounds is the number of reductions. Each has its own shared memory, which saves a barrier.
template <int kRounds>
class RowTeam {
 public:
  // Call once, before the first reduction and after the loads, whose latency hides it.
  XB_DEVICE static void open() {
    if (clustered()) cluster_open(shared().inbox, kRounds);
  }

  XB_DEVICE static int rank() { return blockIdx.x * blockDim.x + threadIdx.x; }
  XB_DEVICE static int size() { return gridDim.x * blockDim.x; }

  template <class Statistic>
  XB_DEVICE static Statistic within_warp(Statistic statistic) {
    statistic.across(blockDim.x);
    return statistic;
  }

  // From each warp's figure to the row's.
  template <int kRound, class Statistic>
  XB_DEVICE static Statistic across_warps(Statistic statistic) {
    if (int(blockDim.x) <= warp_width()) return statistic;
    Slot* warps = shared().warps[kRound];
    if (lane() == 0) slot<Statistic>(warps, threadIdx.x / warp_width()) = statistic;
    sync_block();
    statistic = gather<Statistic>(warps, blockDim.x / warp_width());
    if (!clustered()) return statistic;

    Slot* blocks = shared().blocks[kRound];
    Inbox* inbox = shared().inbox + kRound;
    if (kRound == 0) cluster_wait_open();
    if (threadIdx.x < gridDim.x) {
      cluster_send(&slot<Statistic>(blocks, blockIdx.x), inbox, threadIdx.x, statistic);
    }
    cluster_receive(inbox, gridDim.x * sizeof(Statistic));
    return gather<Statistic>(blocks, gridDim.x);
  }

  template <int kRound, class Statistic>
  XB_DEVICE static Statistic reduce(Statistic statistic) {
    return across_warps<kRound>(within_warp(statistic));
  }

 private:
  struct alignas(16) Slot {
    float words[4];
  };
  struct Shared {
    Slot warps[kRounds][kMaxWarps];
    Slot blocks[kRounds][kMaxCluster];
    Inbox inbox[kRounds];
  };

  XB_DEVICE static Shared& shared() { return block_shared<Shared>(); }
  XB_DEVICE static bool clustered() { return kHasClusters && gridDim.x > 1; }
  XB_DEVICE static int lane() { return threadIdx.x % warp_width(); }

  template <class Statistic>
  XB_DEVICE static Statistic& slot(Slot* slots, int index) {
    static_assert(sizeof(Statistic) <= sizeof(Slot));
    return *reinterpret_cast<Statistic*>(slots + index);
  }

  // Every warp does this for itself, which is quicker than a broadcast.
  template <class Statistic>
  XB_DEVICE static Statistic gather(Slot* slots, int count) {
    const int lanes = 1 << (32 - leading_zeros(count - 1));
    const int index = lane() & (lanes - 1);
    Statistic statistic;
    if (index < count) statistic = slot<Statistic>(slots, index);
    statistic.across(lanes);
    return statistic;
  }
};

}  // namespace xbench::gpu
