// The threads that share a row: part of a warp, a block, or a cluster of blocks.
// threadIdx.x runs along the row. threadIdx.y counts rows, of which a block has several only when
// each takes a warp or less.
#pragma once

#include "gpu/plan.h"
#include "gpu/statistics.h"

namespace xbench::gpu {

// Which row, or which tile of columns, the calling thread works on, in a grid from make_grid().
XB_DEVICE int64_t team_index() {
  return uint64_t{blockIdx.z * gridDim.y + blockIdx.y} * blockDim.y + threadIdx.y;
}

XB_DEVICE int team_rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The same two, for a row that is held. The plan sees to it that there are under 2^32 of those.
template <Reach kReach>
XB_DEVICE uint32_t held_row(const RowShape& shape) {
  if (kReach <= Reach::kWarp) return (blockIdx.x << shape.sharing_bits) + threadIdx.y;
  return kReach == Reach::kAny ? team_index() : kReach == Reach::kCluster ? blockIdx.y : blockIdx.x;
}

template <Reach kReach>
XB_DEVICE int rank_in_row(const RowShape& shape) {
  if (kReach < Reach::kCluster) return threadIdx.x;
  if (kReach == Reach::kAny) return team_rank();
  return blockIdx.x * shape.block_warps * warp_width() + threadIdx.x;
}

XB_DEVICE int team_size() { return gridDim.x * blockDim.x; }
XB_DEVICE unsigned lane_in_warp() { return threadIdx.x % warp_width(); }

template <Reach kReach>
XB_DEVICE bool clustered() {
  return kHasClusters && (kReach == Reach::kCluster ||
                          (kReach == Reach::kAny && __builtin_expect(gridDim.x > 1, false)));
}

// Call after the loads, with the output.
template <Reach kReach>
XB_DEVICE Inbox* open_shared(const void* y) {
  Inbox* start = dynamic_shared<Inbox>();
  if (kReach > Reach::kWarp && kReach != Reach::kAny) start = pinned(start);
  if (kReach != Reach::kAny) issue_loads(y);
  return start;
}

// Makes up to kRounds reductions. Each round has its own shared memory, which saves a barrier.
template <Reach kReach, int kRounds>
class RowTeam {
  static_assert(kRounds <= kMaxRounds);
  static constexpr int kWarps = most_warps(kReach);

 public:
  // Make it after the loads, whose latency hides this.
  XB_DEVICE RowTeam(const RowShape& shape, const void* y)
      : shape_(shape), inboxes_(open_shared<kReach>(y)) {
    // Not the pinned address: the compiler must see that this is the same in every lane.
    if (clustered<kReach>()) cluster_open(dynamic_shared<Inbox>(), kRounds, shape.warps);
  }

  template <class Statistic>
  XB_DEVICE static Statistic within_warp(Statistic statistic) {
    if constexpr (kReach != Reach::kLanes) {
      across_warp(statistic);
    } else {
      across_lanes(statistic, blockDim.x);
    }
    return statistic;
  }

  template <class Statistic>
  XB_DEVICE Statistic across_warps(Statistic statistic, int round) const {
    return across_warps(statistic, round, [](Statistic each) { return each; });
  }

  // From each warp's figure to the row's, which is merged from what `view` makes of each. Every
  // warp hears from every other, even across a cluster, and adds up for itself: that is quicker
  // than a second level or a broadcast.
  template <class Statistic, class View>
  XB_DEVICE auto across_warps(Statistic statistic, int round, View view) const {
    if (kReach <= Reach::kWarp || (kReach == Reach::kAny && shape_.warps <= 1)) {
      return view(statistic);
    }
    auto* slots = reinterpret_cast<Slot<Statistic>*>(inboxes_) + kInboxSlots +
                  round * (kReach == Reach::kAny ? shape_.slots : kWarps);
    auto* mine = slots + unsigned(rank_in_row<kReach>(shape_)) / warp_width();
    if (clustered<kReach>()) {
      Inbox* inbox = inboxes_ + round;
      cluster_send(mine, inbox, lane_in_warp(), lane_in_warp() < gridDim.x,
                   Slot<Statistic>{statistic});
      cluster_receive(inbox);
    } else {
      if (lane_in_warp() == 0) mine->statistic = statistic;
      sync_block();
    }
    return gather(slots, view);
  }

 private:
  template <class Statistic>
  struct alignas(kSlotBytes) Slot {
    Statistic statistic;
  };

  // Each of the first few lanes takes four slots, and the others do as they do.
  template <class Statistic, class View>
  XB_DEVICE auto gather(const Slot<Statistic>* slots, View view) const {
    const int slot_count = kReach == Reach::kAny ? shape_.slots : kWarps;
    const int gatherers = slot_count < 4 * warp_width() ? slot_count / 4 : warp_width();
    auto all = four_from(slots, 4 * int(lane_in_warp() & (gatherers - 1u)), view);
    if constexpr (kReach != Reach::kAny) {
      across_bits(all, 1, gatherers);
    } else if (gatherers > 1) {
      XB_ROLLED
      for (int first = 4 * warp_width(); kHasClusters && first < shape_.warps;
           first += 4 * warp_width()) {
        all.merge(four_from(slots, first + 4 * lane_in_warp(), view));
      }
      across_lanes(all, gatherers);
    }
    return all;
  }

  template <class Statistic, class View>
  XB_DEVICE auto four_from(const Slot<Statistic>* slots, int first, View view) const {
    uint32_t words[4 * kSlotBytes / 4];
    load_shared(words, slots + first);
    load_shared(words + 4, slots + first + 2);
    decltype(view(Statistic{})) four[4];
    XB_UNROLL
    for (int i = 0; i < 4; ++i) {
      const bool sent = (kReach == Reach::kFewWarps && i < 2) || first + i < shape_.warps;
      const auto seen = view(Statistic::from_words(words + 2 * i));
      if (sent) four[i] = seen;
    }
    return merged(four);
  }

  const RowShape& shape_;
  Inbox* inboxes_;
};

}  // namespace xbench::gpu
