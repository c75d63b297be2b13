// The threads that share a tile when the reduced axis is not the last. A tile is a few lanes wide,
// each with N neighbouring columns, so that accesses coalesce along `inner`. The rest of
// threadIdx.x, and blockIdx.x, run down the reduced axis.
#pragma once

#include "gpu/plan.h"
#include "gpu/row_team.h"

namespace xbench::gpu {

// Lanes are numbered through all of rows * inner, so a tile may straddle two rows.
struct ColumnShape {
  int64_t cols;
  int64_t inner;
  int64_t step;  // elements from one of a thread's pieces to the next
  int64_t first_lane;
  int64_t lanes;  // in this launch
  int stride;     // the same step along the reduced axis
  int lane_bits;  // log2 of the lanes in one tile
  int part_bits;  // log2 of the threads that share a column once the warps are done with it
};

struct ColumnPlace {
  int64_t offset;
  int left;  // along the reduced axis, counting this one
  bool valid;

  XB_DEVICE int64_t element() const { return offset; }

  template <class T>
  XB_DEVICE T* in(T* tensor) const {
    return tensor + offset;
  }

  XB_DEVICE ColumnPlace below(const ColumnShape& shape) const {
    return {offset + shape.step, left - shape.stride, left > shape.stride};
  }
};

// Where a lane's piece lies, `down` the reduced axis.
template <int N>
XB_DEVICE ColumnPlace column_place(const ColumnShape& shape, int64_t lane, int64_t down) {
  const uint64_t overall = shape.first_lane + lane;
  const uint64_t lanes_in_row = uint64_t(shape.inner) / N;
  const uint64_t row = overall < lanes_in_row ? 0 : overall / lanes_in_row;
  const int64_t left = lane < shape.lanes && down < shape.cols ? shape.cols - down : 0;
  return {int64_t((row * (shape.cols - 1) + down) * shape.inner + overall * N),
          left < INT32_MAX ? int(left) : INT32_MAX, left > 0};
}

template <int N>
class ColumnTeam {
 public:
  using Partitions = Partition[N];

  XB_DEVICE explicit ColumnTeam(const ColumnShape& shape) : shape_(shape) {}

  // The thread's piece that lies `down` beyond its first.
  XB_DEVICE ColumnPlace place(int64_t down) const {
    return column_place<N>(shape_, first_lane() + lane_in_tile(),
                           down + (team_rank() >> shape_.lane_bits));
  }

  template <class Statistic, int kCount>
  XB_DEVICE void within_warp(Statistic (&statistics)[kCount]) const {
    const int end = int(blockDim.x) < warp_width() ? blockDim.x : warp_width();
    XB_ROLLED
    for (int bit = 1 << shape_.lane_bits; bit < end; bit *= 2) {
      XB_UNROLL
      for (Statistic& statistic : statistics) statistic.merge(statistic.from_lane(bit));
    }
  }

  XB_DEVICE void open_cluster() const {
    if (clustered()) cluster_open(inbox(), 1, gridDim.x * width());
  }

  // From each warp's figures to the whole tile's, over a block of several warps or a cluster.
  XB_DEVICE void across_warps(Partitions& totals) const {
    Partition total = across_block(totals);
    if (clustered()) {
      Partition* letters = mail() + column() * gridDim.x;
      cluster_wait_open();
      for (unsigned rank = part(); has_column() && rank < gridDim.x; rank += parts()) {
        cluster_send(letters + blockIdx.x, inbox(), rank, total);
      }
      cluster_receive(inbox());
      total = gather(letters, gridDim.x);
    }
    share(total, totals);
  }

  // Blocks that are no cluster leave their shares in the workspace instead, column by column.
  XB_DEVICE void write_shares(const Partitions& totals, Partition* shares) const {
    const Partition total = across_block(totals);
    const int64_t lane = first_lane() + (column() & ((1 << shape_.lane_bits) - 1));
    const int64_t index = lane * N + (column() >> shape_.lane_bits);
    if (has_column() && part() == 0) shares[index * gridDim.x + blockIdx.x] = total;
  }

 private:
  XB_DEVICE static int warps() { return blockDim.x / warp_width(); }
  XB_DEVICE int64_t first_lane() const { return team_index() << shape_.lane_bits; }
  XB_DEVICE int lane_in_tile() const { return threadIdx.x & ((1 << shape_.lane_bits) - 1); }
  XB_DEVICE int width() const { return N << shape_.lane_bits; }
  XB_DEVICE int column_of(int i) const { return (i << shape_.lane_bits) + lane_in_tile(); }

  // Beyond the warp, threads regroup: a few neighbouring ones to each of the tile's columns.
  XB_DEVICE int parts() const { return 1 << shape_.part_bits; }
  XB_DEVICE int part() const { return threadIdx.x & (parts() - 1); }
  XB_DEVICE int column() const { return threadIdx.x >> shape_.part_bits; }
  XB_DEVICE bool has_column() const { return column() < width(); }

  // Shared memory, as the plan counts it. The odd pitch spreads it over the banks.
  XB_DEVICE static int pitch() { return warps() | 1; }
  XB_DEVICE static Inbox* inbox() { return dynamic_shared<Inbox>(); }
  XB_DEVICE static Partition* results() { return reinterpret_cast<Partition*>(inbox() + 1); }
  XB_DEVICE Partition* by_warp() const { return results() + width(); }
  XB_DEVICE Partition* mail() const { return by_warp() + width() * pitch(); }

  XB_DEVICE Partition gather(const Partition* from, int count) const {
    Partition total;
    for (int i = part(); has_column() && i < count; i += parts()) total.merge(from[i]);
    total.across(parts());
    return total;
  }

  XB_DEVICE Partition across_block(const Partitions& totals) const {
    if (int(threadIdx.x % warp_width()) == lane_in_tile()) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        by_warp()[column_of(i) * pitch() + threadIdx.x / warp_width()] = totals[i];
      }
    }
    sync_block();
    return gather(by_warp() + column() * pitch(), warps());
  }

  XB_DEVICE void share(Partition total, Partitions& totals) const {
    if (has_column() && part() == 0) results()[column()] = total;
    sync_block();
    XB_UNROLL
    for (int i = 0; i < N; ++i) totals[i] = results()[column_of(i)];
  }

  const ColumnShape& shape_;
};

}  // namespace xbench::gpu
