// The threads that share a tile when the reduced axis is not the last. A tile is a few lanes wide,
// each with N neighbouring columns, so that accesses coalesce along `inner`. The rest of
// threadIdx.x, and blockIdx.x, run down the reduced axis.
#pragma once

#include "gpu/plan.h"
#include "gpu/row_team.h"

namespace xbench::gpu {

struct ColumnShape {
  int64_t cols;
  int64_t inner;
  int64_t step;   // from one of a thread's elements to the next
  int64_t lanes;  // in all tiles together: rows * inner / N
  int lane_bits;  // log2 of the lanes in one tile
  int part_bits;  // log2 of the threads that share a column once the warps are done with it
  Partition* partials;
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
};

template <int N>
class ColumnTeam {
 public:
  using Partitions = Partition[N];

  XB_DEVICE explicit ColumnTeam(const ColumnShape& shape) : shape_(shape) {
    const uint64_t lane = (team_index() << shape.lane_bits) + lane_in_tile();
    const uint64_t lanes_in_row = uint64_t(shape.inner) / N;
    const uint64_t row = lane < lanes_in_row ? 0 : lane / lanes_in_row;
    const int first = (blockIdx.x * blockDim.x + threadIdx.x) >> shape.lane_bits;
    start_ = (row * (shape.cols - 1) + first) * shape.inner + lane * N;
    left_ = int64_t(lane) < shape.lanes ? shape.cols - first : 0;
  }

  // How far apart, along the reduced axis, a thread's elements are.
  XB_DEVICE int stride() const { return gridDim.x * blockDim.x >> shape_.lane_bits; }

  // The thread's elements that lie `down` beyond its first.
  XB_DEVICE ColumnPlace place(int64_t down) const {
    const int left = left_ - down < INT32_MAX ? int(left_ > down ? left_ - down : 0) : INT32_MAX;
    return {start_ + down * shape_.inner, left, left > 0};
  }

  XB_DEVICE ColumnPlace below(ColumnPlace at) const {
    return {at.offset + shape_.step, at.left - stride(), at.left > stride()};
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

  // From each warp's figures to the whole tile's, over a block or a cluster.
  XB_DEVICE void across_warps(Partitions& totals) const {
    if (int(blockDim.x) <= warp_width()) return;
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

  // Blocks that are no cluster meet in the workspace instead, between two kernels.
  XB_DEVICE void write_partials(const Partitions& totals) const {
    const Partition total = across_block(totals);
    if (has_column() && part() == 0) partials()[blockIdx.x] = total;
  }

  XB_DEVICE void read_partials(Partitions& totals) const {
    share(gather(partials(), gridDim.x), totals);
  }

 private:
  XB_DEVICE static int warps() { return blockDim.x / warp_width(); }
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
  XB_DEVICE Partition* partials() const {
    return shape_.partials + (team_index() * width() + column()) * gridDim.x;
  }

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
  int64_t start_;
  int64_t left_;
};

}  // namespace xbench::gpu
