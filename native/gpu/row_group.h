// The group of threads that works on one row: part of a warp, a block, or a cluster of blocks.
// threadIdx.x runs along the row. threadIdx.y counts rows, and a block has several rows only when
// each takes a warp or less.
#pragma once

#include "gpu/plan.h"
#include "gpu/statistics.h"

namespace xbench::gpu {

// Which row, or which tile of columns, the calling thread works on, in a grid from make_grid().
XB_DEVICE int64_t group_index() {
  return uint64_t{blockIdx.z * gridDim.y + blockIdx.y} * blockDim.y + threadIdx.y;
}

XB_DEVICE int rank_in_group() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The same two indices for a row in registers. The plan guarantees that there are fewer than 2^32
// such rows.
template <Scope kScope>
XB_DEVICE uint32_t register_row_index(const RowShape& shape) {
  if (kScope <= Scope::kWarp) return (blockIdx.x << shape.block_rows_log2) + threadIdx.y;
  return kScope == Scope::kAny       ? group_index()
         : kScope == Scope::kCluster ? blockIdx.y
                                     : blockIdx.x;
}

template <Scope kScope>
XB_DEVICE int rank_in_row(const RowShape& shape) {
  if (kScope < Scope::kCluster) return threadIdx.x;
  if (kScope == Scope::kAny) return rank_in_group();
  return blockIdx.x * shape.block_warps * warp_width() + threadIdx.x;
}

XB_DEVICE int group_size() { return gridDim.x * blockDim.x; }
XB_DEVICE unsigned lane_in_warp() { return threadIdx.x % warp_width(); }

template <Scope kScope>
XB_DEVICE bool clustered() {
  return kHasClusters && (kScope == Scope::kCluster ||
                          (kScope == Scope::kAny && __builtin_expect(gridDim.x > 1, false)));
}

// Returns the start of shared memory. Call it after the loads, with the output pointer.
template <Scope kScope>
XB_DEVICE Mbarrier* init_shared(const void* y) {
  Mbarrier* start = dynamic_shared<Mbarrier>();
  if (kScope > Scope::kWarp && kScope != Scope::kAny) start = address_in_register(start);
  if (kScope != Scope::kAny) issue_loads(y);
  return start;
}

// Makes up to kRounds reductions. Each round has its own shared memory, which saves a barrier.
template <Scope kScope, int kRounds>
class RowGroup {
  static_assert(kRounds <= kMaxRounds);
  static constexpr int kWarps = max_warps(kScope);

 public:
  // Construct it after the loads, so that their latency hides its cost.
  XB_DEVICE RowGroup(const RowShape& shape, const void* y)
      : shape_(shape), mbarriers_(init_shared<kScope>(y)) {
    // Does not use `mbarriers_`, because the compiler must see that this address is the same in
    // every lane.
    if (clustered<kScope>()) cluster_init(dynamic_shared<Mbarrier>(), kRounds, shape.warps);
  }

  template <class Statistic>
  XB_DEVICE static Statistic reduce_in_warp(Statistic statistic) {
    if constexpr (kScope != Scope::kLanes) {
      warp_reduce(statistic);
    } else {
      lanes_reduce(statistic, blockDim.x);
    }
    return statistic;
  }

  template <class Statistic>
  XB_DEVICE Statistic reduce_across_warps(Statistic statistic, int round) const {
    return reduce_across_warps(statistic, round, [](Statistic each) { return each; });
  }

  // Reduces the warps' partial results to the row's result, after applying `view` to each. Every
  // warp receives the partial result of every other warp, even across a cluster, and merges them
  // itself. That is faster than a second level of reduction or a broadcast.
  template <class Statistic, class View>
  XB_DEVICE auto reduce_across_warps(Statistic statistic, int round, View view) const {
    if (kScope <= Scope::kWarp || (kScope == Scope::kAny && shape_.warps <= 1)) {
      return view(statistic);
    }
    auto* slots = reinterpret_cast<Slot<Statistic>*>(mbarriers_) + kMbarrierSlots +
                  round * (kScope == Scope::kAny ? shape_.slots : kWarps);
    auto* mine = slots + unsigned(rank_in_row<kScope>(shape_)) / warp_width();
    if (clustered<kScope>()) {
      Mbarrier* mbarrier = mbarriers_ + round;
      cluster_send(mine, mbarrier, lane_in_warp(), lane_in_warp() < gridDim.x,
                   Slot<Statistic>{statistic});
      cluster_receive(mbarrier);
    } else {
      if (lane_in_warp() == 0) mine->statistic = statistic;
      sync_block();
    }
    return reduce_partials(slots, view);
  }

 private:
  template <class Statistic>
  struct alignas(kSlotBytes) Slot {
    Statistic statistic;
  };

  // Each of the first few lanes merges four slots. The other lanes repeat the same work, so that
  // every lane has the result.
  template <class Statistic, class View>
  XB_DEVICE auto reduce_partials(const Slot<Statistic>* slots, View view) const {
    const int slot_count = kScope == Scope::kAny ? shape_.slots : kWarps;
    const int reducing_lanes = slot_count < 4 * warp_width() ? slot_count / 4 : warp_width();
    auto all = reduce_four_slots(slots, 4 * int(lane_in_warp() & (reducing_lanes - 1u)), view);
    if constexpr (kScope != Scope::kAny) {
      butterfly_reduce(all, 1, reducing_lanes);
    } else if (reducing_lanes > 1) {
      XB_NO_UNROLL
      for (int first = 4 * warp_width(); kHasClusters && first < shape_.warps;
           first += 4 * warp_width()) {
        all.merge(reduce_four_slots(slots, first + 4 * lane_in_warp(), view));
      }
      lanes_reduce(all, reducing_lanes);
    }
    return all;
  }

  template <class Statistic, class View>
  XB_DEVICE auto reduce_four_slots(const Slot<Statistic>* slots, int first, View view) const {
    uint32_t words[4 * kSlotBytes / 4];
    load_shared(words, slots + first);
    load_shared(words + 4, slots + first + 2);
    decltype(view(Statistic{})) four[4];
    XB_UNROLL
    for (int i = 0; i < 4; ++i) {
      const bool sent = (kScope == Scope::kFewWarps && i < 2) || first + i < shape_.warps;
      const auto seen = view(Statistic::from_words(words + 2 * i));
      if (sent) four[i] = seen;
    }
    return merged(four);
  }

  const RowShape& shape_;
  Mbarrier* mbarriers_;
};

}  // namespace xbench::gpu
