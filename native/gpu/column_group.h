// The group of threads that works on one tile when the reduced axis is not the last. A tile is a
// few lanes wide, and each lane has N neighbouring columns, so that accesses coalesce along
// `inner`. The rest of threadIdx.x, and blockIdx.x, index the reduced axis.
#pragma once

#include "gpu/column_position.h"
#include "gpu/plan.h"
#include "gpu/row_group.h"

namespace xbench::gpu {

template <int N, Scope kScope>
class ColumnGroup {
 public:
  static constexpr bool kNarrow = kScope != Scope::kLanes && kScope != Scope::kAny;
  using MaxAndSums = MaxAndSum[N];
  using Position = ColumnPosition<std::conditional_t<kNarrow, uint32_t, int64_t>>;

  XB_DEVICE explicit ColumnGroup(const ColumnShape& shape, int taken_shared_bytes = 0)
      : shape_(shape),
        mbarrier_(reinterpret_cast<Mbarrier*>(dynamic_shared<char>() + taken_shared_bytes)) {}

  // The position that is `down` elements along the reduced axis from the thread's first piece.
  XB_DEVICE Position position(int64_t down) const {
    const int block = kNarrow && kScope != Scope::kCluster ? 0 : blockIdx.x;
    const int own =
        (kNarrow ? block * warps() * warp_width() + threadIdx.x : rank_in_group()) >> lanes_log2();
    if constexpr (!kNarrow) {
      return column_position<N>(shape_, first_lane() + lane_in_tile(), down + own);
    } else {
      const uint32_t tile = kScope == Scope::kWarp ? blockIdx.x * kNarrowTilesInBlock + threadIdx.y
                            : kScope == Scope::kCluster ? blockIdx.y
                                                        : blockIdx.x;
      const uint32_t column = ((tile << lanes_log2()) + lane_in_tile()) * N;
      const uint32_t cols = shape_.cols, inner = shape_.inner;
      const int left = column < inner ? int(cols) - own : 0;
      return {(blockIdx.z * cols + own) * inner + column, left, left > 0};
    }
  }

  template <class Statistic, int kCount>
  XB_DEVICE void reduce_in_warp(Statistic (&statistics)[kCount]) const {
    if constexpr (!kNarrow) {
      const int end = kScope == Scope::kLanes ? blockDim.x : warp_width();
      XB_NO_UNROLL
      for (int bit = lanes(); bit < end; bit *= 2) {
        XB_UNROLL
        for (Statistic& statistic : statistics) statistic.merge(statistic.from_lane(bit));
      }
    } else {
      XB_UNROLL
      for (Statistic& statistic : statistics) butterfly_reduce(statistic, lanes(), warp_width());
    }
  }

  // Call this once, after the loads, so that their latency hides its cost.
  XB_DEVICE void init(const void* y) {
    mbarrier_ = init_shared<kScope>(y);
    if (clustered<kScope>()) cluster_init(dynamic_shared<Mbarrier>(), 1, blocks() * width());
  }

  // Reduces each warp's maxima and sums to those of the whole tile. On return, `sum` holds the
  // reciprocal of the sum. With Scope::kFewWarps, it is relative to the warp's own maximum and not
  // the tile's.
  XB_DEVICE void reduce_across_warps(MaxAndSums& totals) const {
    write_warp_partials(totals);
    if constexpr (kScope == Scope::kFewWarps) {
      // A warp has enough lanes to read every warp's partial result, so no second barrier is
      // needed.
      const int warp = lane_in_warp() >> lanes_log2();
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        const MaxAndSum other = warp < warps() ? warp_partials(column_of(i))[warp] : MaxAndSum{};
        Sum total = other.sum_relative_to(totals[i].maximum);
        butterfly_reduce(total, lanes(), warp_width());
        totals[i].sum = reciprocal(total.value);
      }
      return;
    }
    if (warp_has_columns()) {
      MaxAndSum total = reduce_partials(warp_partials(column()), warps());
      if (clustered<kScope>()) total = reduce_across_blocks(total);
      write_result(total);
    }
    read_results(totals);
  }

  // Blocks that are not in a cluster write their partial results to the workspace instead, column
  // by column.
  XB_DEVICE void write_partials(const MaxAndSums& totals, MaxAndSum* partials) const {
    write_warp_partials(totals);
    if (!warp_has_columns()) return;
    const MaxAndSum total = reduce_partials(warp_partials(column()), warps());
    if (has_column() && part() == 0) partials_of_column(partials)[blockIdx.x] = total;
  }

  // Call this after every block of the tile has written its partial results.
  XB_DEVICE void read_partials(MaxAndSums& totals, MaxAndSum* partials) const {
    if (warp_has_columns()) write_result(reduce_partials(partials_of_column(partials), blocks()));
    read_results(totals);
  }

 private:
  static constexpr int kWarps = max_warps(Scope::kBlock);

  XB_DEVICE unsigned blocks() const { return kNarrow ? shape_.cluster : gridDim.x; }
  XB_DEVICE int warps() const { return shape_.warps; }
  XB_DEVICE int lanes_log2() const { return kNarrow ? kNarrowLanesLog2 : shape_.lanes_log2; }
  XB_DEVICE int lanes() const { return 1 << lanes_log2(); }
  XB_DEVICE int64_t first_lane() const { return group_index() << lanes_log2(); }
  XB_DEVICE int lane_in_tile() const { return threadIdx.x & (lanes() - 1); }
  XB_DEVICE int width() const { return N << lanes_log2(); }
  XB_DEVICE int column_of(int i) const { return (i << lanes_log2()) + lane_in_tile(); }

  // For the reduction across warps, the threads are assigned anew: parts() neighbouring threads
  // work on each of the tile's columns.
  XB_DEVICE int parts_log2() const { return kNarrow ? kNarrowPartsLog2 : shape_.parts_log2; }
  XB_DEVICE int parts() const { return 1 << parts_log2(); }
  XB_DEVICE int part() const { return threadIdx.x & (parts() - 1); }
  XB_DEVICE int column() const { return threadIdx.x >> parts_log2(); }
  XB_DEVICE bool has_column() const { return column() < width(); }
  XB_DEVICE bool warp_has_columns() const {
    return int(threadIdx.x - lane_in_warp()) < width() * parts();
  }

  // The layout of shared memory, which must match reduction_bytes() in plan_columns.cpp. The odd
  // stride avoids bank conflicts.
  XB_DEVICE int partials_stride() const { return (kNarrow ? kWarps : warps()) | 1; }
  XB_DEVICE MaxAndSum* results() const { return reinterpret_cast<MaxAndSum*>(mbarrier_ + 1); }
  XB_DEVICE MaxAndSum* warp_partials(int column) const {
    return results() + width() + column * partials_stride();
  }
  XB_DEVICE MaxAndSum* block_partials(int column) const {
    return warp_partials(width()) + column * blocks();
  }

  XB_DEVICE MaxAndSum* partials_of_column(MaxAndSum* partials) const {
    const int64_t lane = first_lane() + (column() & (lanes() - 1));
    return partials + (lane * N + (column() >> lanes_log2())) * blocks();
  }

  XB_DEVICE void write_result(MaxAndSum total) const {
    if (has_column() && part() == 0) results()[column()] = inverted(total);
  }

  XB_DEVICE void read_results(MaxAndSums& totals) const {
    sync_block();
    XB_UNROLL
    for (int i = 0; i < N; ++i) totals[i] = results()[column_of(i)];
  }

  XB_DEVICE void write_warp_partials(const MaxAndSums& totals) const {
    if (int(lane_in_warp()) < lanes()) {
      XB_UNROLL
      for (int i = 0; i < N; ++i)
        warp_partials(column_of(i))[threadIdx.x / warp_width()] = totals[i];
    }
    sync_block();
  }

  // In a narrow tile, each thread has at most four partial results to merge.
  XB_DEVICE MaxAndSum reduce_partials(const MaxAndSum* from, int count) const {
    if (!has_column()) count = 0;
    if constexpr (!kNarrow) {
      MaxAndSum total;
      for (int i = part(); i < count; i += parts()) total.merge(from[i]);
      lanes_reduce(total, parts());
      return total;
    } else {
      MaxAndSum four[4];
      XB_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (part() + i * parts() < count) four[i] = from[part() + i * parts()];
      }
      return merge_rescaled(four,
                            [&](auto& statistic) { butterfly_reduce(statistic, 1, parts()); });
    }
  }

  XB_DEVICE MaxAndSum reduce_across_blocks(MaxAndSum own) const {
    MaxAndSum* received_partials = block_partials(column());
    XB_NO_UNROLL
    for (unsigned rank = part(); rank < blocks(); rank += parts()) {
      cluster_send(received_partials + blockIdx.x, mbarrier_, rank, has_column(), own);
    }
    cluster_receive(mbarrier_);
    return reduce_partials(received_partials, blocks());
  }

  const ColumnShape& shape_;
  Mbarrier* mbarrier_;
};

}  // namespace xbench::gpu
