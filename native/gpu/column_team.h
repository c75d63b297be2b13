// The threads that share a tile when the reduced axis is not the last. A tile is a few lanes wide,
// each with N neighbouring columns, so that accesses coalesce along `inner`. The rest of
// threadIdx.x, and blockIdx.x, run down the reduced axis.
#pragma once

#include "gpu/column_place.h"
#include "gpu/plan.h"
#include "gpu/row_team.h"

namespace xbench::gpu {

template <int N, Reach kReach>
class ColumnTeam {
 public:
  static constexpr bool kNarrow = kReach != Reach::kLanes && kReach != Reach::kAny;
  using Partitions = Partition[N];
  using Place = ColumnPlace<std::conditional_t<kNarrow, uint32_t, int64_t>>;

  XB_DEVICE explicit ColumnTeam(const ColumnShape& shape, int taken_shared_bytes = 0)
      : shape_(shape),
        inbox_(reinterpret_cast<Inbox*>(dynamic_shared<char>() + taken_shared_bytes)) {}

  // The thread's piece that lies `down` beyond its first.
  XB_DEVICE Place place(int64_t down) const {
    const int block = kNarrow && kReach != Reach::kCluster ? 0 : blockIdx.x;
    const int own =
        (kNarrow ? block * warps() * warp_width() + threadIdx.x : team_rank()) >> lane_bits();
    if constexpr (!kNarrow) {
      return column_place<N>(shape_, first_lane() + lane_in_tile(), down + own);
    } else {
      const uint32_t tile = kReach == Reach::kWarp ? blockIdx.x * kNarrowTilesInBlock + threadIdx.y
                            : kReach == Reach::kCluster ? blockIdx.y
                                                        : blockIdx.x;
      const uint32_t column = ((tile << lane_bits()) + lane_in_tile()) * N;
      const uint32_t cols = shape_.cols, inner = shape_.inner;
      const int left = column < inner ? int(cols) - own : 0;
      return {(blockIdx.z * cols + own) * inner + column, left, left > 0};
    }
  }

  template <class Statistic, int kCount>
  XB_DEVICE void within_warp(Statistic (&statistics)[kCount]) const {
    if constexpr (!kNarrow) {
      const int end = kReach == Reach::kLanes ? blockDim.x : warp_width();
      XB_ROLLED
      for (int bit = lanes(); bit < end; bit *= 2) {
        XB_UNROLL
        for (Statistic& statistic : statistics) statistic.merge(statistic.from_lane(bit));
      }
    } else {
      XB_UNROLL
      for (Statistic& statistic : statistics) across_bits(statistic, lanes(), warp_width());
    }
  }

  // Call once, after the loads, whose latency hides it.
  XB_DEVICE void open(const void* y) {
    inbox_ = open_shared<kReach>(y);
    if (clustered<kReach>()) cluster_open(dynamic_shared<Inbox>(), 1, blocks() * width());
  }

  // From each warp's figures to the whole tile's. They come back inverted, and against a maximum
  // that with few warps is still the warp's own.
  XB_DEVICE void across_warps(Partitions& totals) const {
    post(totals);
    if constexpr (kReach == Reach::kFewWarps) {
      // A warp has a group of lanes for each of the others, and so needs no second barrier.
      const int warp = lane_in_warp() >> lane_bits();
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        const Partition other = warp < warps() ? posted(column_of(i))[warp] : Partition{};
        Sum total = other.against(totals[i].maximum);
        across_bits(total, lanes(), warp_width());
        totals[i].sum = reciprocal(total.value);
      }
      return;
    }
    if (warp_has_columns()) {
      Partition total = gather(posted(column()), warps());
      if (clustered<kReach>()) total = across_blocks(total);
      write_result(total);
    }
    read_results(totals);
  }

  // Blocks that are no cluster leave their shares in the workspace instead, column by column.
  XB_DEVICE void write_shares(const Partitions& totals, Partition* shares) const {
    post(totals);
    if (!warp_has_columns()) return;
    const Partition total = gather(posted(column()), warps());
    if (has_column() && part() == 0) shares_of_column(shares)[blockIdx.x] = total;
  }

  // Once every block of the tile has written its own.
  XB_DEVICE void read_shares(Partitions& totals, Partition* shares) const {
    if (warp_has_columns()) write_result(gather(shares_of_column(shares), blocks()));
    read_results(totals);
  }

 private:
  static constexpr int kWarps = most_warps(Reach::kBlock);

  XB_DEVICE unsigned blocks() const { return kNarrow ? shape_.cluster : gridDim.x; }
  XB_DEVICE int warps() const { return shape_.warps; }
  XB_DEVICE int lane_bits() const { return kNarrow ? kNarrowLaneBits : shape_.lane_bits; }
  XB_DEVICE int lanes() const { return 1 << lane_bits(); }
  XB_DEVICE int64_t first_lane() const { return team_index() << lane_bits(); }
  XB_DEVICE int lane_in_tile() const { return threadIdx.x & (lanes() - 1); }
  XB_DEVICE int width() const { return N << lane_bits(); }
  XB_DEVICE int column_of(int i) const { return (i << lane_bits()) + lane_in_tile(); }

  // Beyond the warp, threads regroup: a few neighbouring ones to each of the tile's columns.
  XB_DEVICE int part_bits() const { return kNarrow ? kNarrowPartBits : shape_.part_bits; }
  XB_DEVICE int parts() const { return 1 << part_bits(); }
  XB_DEVICE int part() const { return threadIdx.x & (parts() - 1); }
  XB_DEVICE int column() const { return threadIdx.x >> part_bits(); }
  XB_DEVICE bool has_column() const { return column() < width(); }
  XB_DEVICE bool warp_has_columns() const {
    return int(threadIdx.x - lane_in_warp()) < width() * parts();
  }

  // Shared memory, as the plan counts it. The odd pitch spreads it over the banks.
  XB_DEVICE int pitch() const { return (kNarrow ? kWarps : warps()) | 1; }
  XB_DEVICE Partition* results() const { return reinterpret_cast<Partition*>(inbox_ + 1); }
  XB_DEVICE Partition* posted(int column) const { return results() + width() + column * pitch(); }
  XB_DEVICE Partition* mail(int column) const { return posted(width()) + column * blocks(); }

  XB_DEVICE Partition* shares_of_column(Partition* shares) const {
    const int64_t lane = first_lane() + (column() & (lanes() - 1));
    return shares + (lane * N + (column() >> lane_bits())) * blocks();
  }

  XB_DEVICE void write_result(Partition total) const {
    if (has_column() && part() == 0) results()[column()] = inverted(total);
  }

  XB_DEVICE void read_results(Partitions& totals) const {
    sync_block();
    XB_UNROLL
    for (int i = 0; i < N; ++i) totals[i] = results()[column_of(i)];
  }

  XB_DEVICE void post(const Partitions& totals) const {
    if (int(lane_in_warp()) < lanes()) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) posted(column_of(i))[threadIdx.x / warp_width()] = totals[i];
    }
    sync_block();
  }

  // A narrow tile has at most four figures for each part.
  XB_DEVICE Partition gather(const Partition* from, int count) const {
    if (!has_column()) count = 0;
    if constexpr (!kNarrow) {
      Partition total;
      for (int i = part(); i < count; i += parts()) total.merge(from[i]);
      across_lanes(total, parts());
      return total;
    } else {
      Partition four[4];
      XB_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (part() + i * parts() < count) four[i] = from[part() + i * parts()];
      }
      return joined(four, [&](auto& statistic) { across_bits(statistic, 1, parts()); });
    }
  }

  XB_DEVICE Partition across_blocks(Partition own) const {
    Partition* letters = mail(column());
    XB_ROLLED
    for (unsigned rank = part(); rank < blocks(); rank += parts()) {
      cluster_send(letters + blockIdx.x, inbox_, rank, has_column(), own);
    }
    cluster_receive(inbox_);
    return gather(letters, blocks());
  }

  const ColumnShape& shape_;
  Inbox* inbox_;
};

}  // namespace xbench::gpu
